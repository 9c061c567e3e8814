"""The processes that a supervised script starts."""

import os
import signal
import sys
import threading
from typing import Any

from ._job import job
from ._misuse import in_child_process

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
    print(f"error: {in_child_process()}", file=sys.stderr, flush=True)
    os._exit(2)


class _Preparation:
    """Runs when multiprocessing hands it to a spawned child, which is before that imports the script."""

    def __init__(self, code: str) -> None:
        self._code = code

    def __reduce__(self) -> tuple[Any, ...]:
        return exec, (self._code, {})


def prepare_spawned(code_root: str, code_copy: str) -> None:
    """Gives the children of `spawn` and `forkserver` this package, troupe.job and the code snapshot."""
    from multiprocessing import forkserver, spawn

    server = os.path.join(os.path.dirname(__file__), "_server.py")
    code = (
        f"import runpy; runpy.run_path({server!r})['load_package']()\n"
        f"from troupe import _children; _children.enter_spawned({vars(job)!r}, {code_root!r}, {code_copy!r})"
    )
    usual = spawn.get_preparation_data
    spawn.get_preparation_data = lambda name: {**usual(name), "troupe": _Preparation(code)}
    # By default it would import the live script.
    forkserver.set_forkserver_preload(["torch"])


def enter_spawned(fields: dict[str, Any], code_root: str, code_copy: str) -> None:
    from multiprocessing import spawn

    from . import _code

    vars(job).update(fields)
    _code.read_from_copy(code_root, code_copy)
    prepare_spawned(code_root, code_copy)
    spawn._fixup_main_from_path = _code.run_as_spawned_main  # type: ignore[attr-defined]
