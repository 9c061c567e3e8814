"""Lets a process outlive, and end, all that is started below it."""

import contextlib
import ctypes
import os
import signal
import time
from collections.abc import Collection

from . import openmp

_PR_SET_PDEATHSIG, _PR_SET_NAME, _PR_SET_CHILD_SUBREAPER = 1, 15, 36
# A process that is stuck in the kernel must not hold everything up.
_LONGEST_DYING_SECS = 8
_prctl = ctypes.CDLL(None).prctl


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))


def adopt_orphans() -> None:
    """From now on, a process below this one that loses its parent becomes this one's child."""
    _prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))


def name_process(name: str) -> None:
    _prctl(_PR_SET_NAME, name.encode())


class ChildWatch:
    """A descriptor that becomes readable when a child ends. Clusters' kernels have no pidfd."""

    def __init__(self) -> None:
        self._reading, self._writing = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.signal(signal.SIGCHLD, lambda number, frame: None)
        signal.set_wakeup_fd(self._writing, warn_on_full_buffer=False)

    def fileno(self) -> int:
        return self._reading

    def ended(self) -> int | None:
        """A child that has ended, and has yet to be reaped."""
        with contextlib.suppress(BlockingIOError):
            os.read(self._reading, 4096)
        with contextlib.suppress(ChildProcessError):
            if found := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                return found.si_pid
        return None

    def close(self) -> None:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.close(self._reading)
        os.close(self._writing)


def reap(child: int) -> int:
    """Returns its exit status, which is negative for a signal."""
    status = os.waitpid(child, 0)[1]
    openmp.remove_file_of(child)
    return os.waitstatus_to_exitcode(status)


def end_children(spared: Collection[int] = ()) -> None:
    """After adopt_orphans(), that takes in the children's children as well."""
    deadline = time.monotonic() + _LONGEST_DYING_SECS
    while (left := [child for child in _children() if child not in spared]) and time.monotonic() < deadline:
        for child in left:
            os.kill(child, signal.SIGKILL)
        time.sleep(0.001)
        for child in left:
            if os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                reap(child)


def _children() -> list[int]:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return []
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            # After the command's name, which may hold anything, come the state and the parent.
            if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(name))
    return found
