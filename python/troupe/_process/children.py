"""The processes that a supervised script starts."""

import contextlib
import os
import signal
import sys
import threading

from .._base.errors import in_child_process
from .._base.leaving import leave
from .._private_apis import cpython

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# A path to the job's end of a pipe, for a descendant that has inherited no descriptor.
_ALARM = "TROUPE_CHILD_ALARM"
_forking = threading.local()


def shield_from_stop_signals() -> None:
    """A batch system signals every process, and this one must live to save. What it starts must not be deaf to them.

    A handler does both, where SIG_IGN would outlast exec.
    """
    for number in STOP_SIGNALS:
        signal.signal(number, _ignore)
        signal.siginterrupt(number, False)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    os.register_at_fork(before=_hold_signals, after_in_parent=_release_signals, after_in_child=_reset_signals)
    cpython.in_each_multiprocessing_fork(hear_only_the_job)


def hear_only_the_job() -> None:
    """For a child of multiprocessing, such as a loader's worker, whose death would cost the trainer its save."""
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    threading.Thread(target=_pass_on_own_signals, name="troupe-signals", daemon=True).start()


def _pass_on_own_signals() -> None:
    while True:
        heard = signal.sigwaitinfo(STOP_SIGNALS)
        with contextlib.suppress(OSError):
            if heard.si_pid and os.getpgid(heard.si_pid) == os.getpgrp():
                # PyTorch's own handler ends a worker quietly, but only if it sees that the parent has asked.
                if sys.modules.get("torch") and sys.modules["torch"].utils.data.get_worker_info() is not None:
                    leave(0, flush=False)
                signal.pthread_sigmask(signal.SIG_UNBLOCK, [heard.si_signo])
                signal.raise_signal(heard.si_signo)
                signal.pthread_sigmask(signal.SIG_BLOCK, [heard.si_signo])


def _ignore(number: int, frame: object) -> None:
    pass


def _hold_signals() -> None:
    # Or one that is sent right after the fork would meet the handler that ignores it.
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)


def _release_signals() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _reset_signals() -> None:
    for number in STOP_SIGNALS:
        if signal.getsignal(number) is _ignore:
            signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
    _release_signals()


class Alarm:
    """Lets a fresh interpreter below the job say that it has met the loop."""

    def __init__(self) -> None:
        self._reading, writing = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
        os.environ[_ALARM] = f"/proc/{os.getpid()}/fd/{writing}"

    def has_rung(self) -> bool:
        try:
            return bool(os.read(self._reading, 1))
        except OSError:
            return False


def refuse_loop_if_under_job() -> None:
    try:
        alarm = os.open(os.environ[_ALARM], os.O_WRONLY | os.O_NONBLOCK)
    except (KeyError, OSError):
        return
    os.write(alarm, b"!")
    print(f"error: {in_child_process()}", file=sys.stderr)
    leave(2)
