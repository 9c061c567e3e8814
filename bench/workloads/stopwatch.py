"""Times the same stretch of steps in two processes that run at once, so that the machine's drift hits both alike."""

import os
import time
from pathlib import Path

import news

_FIRST_STEP = 20
_folder, _side = Path(os.environ.get("STOPWATCH_FOLDER", "")), os.environ.get("STOPWATCH_SIDE")
_starts: list[float] = []


def note(step: int, last: int) -> None:
    news.note(step)
    if _side is None:
        return
    if step == _FIRST_STEP:
        _await_own_core()
        _meet("ready", "")
        _starts.append(time.perf_counter())
    elif step == last:
        _meet("done", str(time.perf_counter() - _starts[0]))


def _await_own_core() -> None:
    """Start-up goes on beside the first steps, while troupe's fork server imports the framework for later restarts."""
    for _ in range(60):
        start, used = time.perf_counter(), time.thread_time()
        while time.perf_counter() < start + 0.5:
            pass
        if time.thread_time() - used > 0.48:
            return


def _meet(point: str, text: str) -> None:
    """It spins, so that the other side is never alone on the machine."""
    (_folder / f"{_side}.{point}").write_text(text)
    deadline = time.monotonic() + 300
    while len(list(_folder.glob(f"*.{point}"))) < 2 and time.monotonic() < deadline:
        pass
