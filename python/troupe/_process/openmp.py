"""What troupe asks of LLVM's and Intel's OpenMP. GNU's, which PyTorch from PyPI has, can be told nothing."""

import contextlib
import ctypes
import functools
import os
from collections.abc import Callable

# The worker sets KMP_BLOCKTIME to this, unless the user has a policy of their own.
_SPIN_MILLIS = 1


def let_threads_spin(may_spin: bool) -> None:
    """For the threads that work for the calling one."""
    if os.environ.get("KMP_BLOCKTIME") == str(_SPIN_MILLIS) and (set_blocktime := _blocktime_setter()):
        set_blocktime(_SPIN_MILLIS if may_spin else 0)


@functools.cache
def _blocktime_setter() -> Callable[[int], object] | None:
    return getattr(ctypes.CDLL(None), "kmp_set_blocktime", None)


def leave_no_files() -> None:
    """Call once PyTorch is imported.

    Each process, forks too, gets a file in /dev/shm that only a full exit removes. It serves only to detect a second
    OpenMP library in the same process.
    """
    _remove_own_file()
    os.register_at_fork(after_in_child=_remove_own_file)


def _remove_own_file() -> None:
    remove_file_of(os.getpid())


def remove_file_of(process: int) -> None:
    with contextlib.suppress(OSError):
        os.unlink(f"/dev/shm/__KMP_REGISTERED_LIB_{process}_{os.getuid()}")
