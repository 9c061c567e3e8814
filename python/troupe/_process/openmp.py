"""LLVM's and Intel's OpenMP put a file in /dev/shm for each process, forks too, and only a full exit removes it."""

import contextlib
import os


def leave_no_files() -> None:
    """Call once PyTorch is imported. The file serves only to detect a second OpenMP library in the same process."""
    _remove_own_file()
    os.register_at_fork(after_in_child=_remove_own_file)


def _remove_own_file() -> None:
    remove_file_of(os.getpid())


def remove_file_of(process: int) -> None:
    with contextlib.suppress(OSError):
        os.unlink(f"/dev/shm/__KMP_REGISTERED_LIB_{process}_{os.getuid()}")
