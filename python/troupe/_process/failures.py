"""Says why a script ended before its time."""

import os
import re
import shutil
import traceback
from types import TracebackType

from .._base.blame import is_own_bug
from .._base.errors import Bug, DeviceIsFull, Failure, Misuse
from .._base.project_files import PACKAGE, is_own
from .._devices import accelerator

_NO_SHARED_MEMORY = re.compile(
    r"(insufficient|out of) shared memory|unable to (write to|resize) file </torch_|unable to allocate shared"
    r"|shared memory segment /dev/shm/nccl"
)


def as_failure(error: BaseException, context: str = "") -> Failure:
    """`context` goes after the script's own traceback."""
    if isinstance(error, Failure):
        return error
    if is_own_bug(error):
        return Bug("".join(traceback.format_exception(error)).rstrip())
    if accelerator.is_full(error):
        return DeviceIsFull(_describe(error))
    return _shared_memory_mistake(error) or Failure(_describe(error) + context)


def _describe(error: BaseException) -> str:
    """A traceback that starts in the user's file."""
    summary = traceback.TracebackException.from_exception(error)
    link: traceback.TracebackException | None = summary
    while link is not None:
        frames = [frame for frame in link.stack if not _is_machinery(frame.filename)]
        link.stack[:] = frames or link.stack
        link = link.__cause__ or link.__context__
    return "".join(summary.format()).rstrip()


def cause_of_exit(error: SystemExit) -> BaseException | None:
    """Hydra, for one, turns an exception into sys.exit(1)."""
    cause = error.__context__
    return cause if isinstance(cause, Exception) and error.code not in (None, 0) else None


def _shared_memory_mistake(error: BaseException) -> Misuse | None:
    if not _NO_SHARED_MEMORY.search(f"{error} {error.__cause__}"):
        return None
    size = f", which has {shutil.disk_usage('/dev/shm').total >> 20} MiB" if os.path.isdir("/dev/shm") else ""
    fix = "make /dev/shm larger (docker run --shm-size=8g), or lower num_workers, prefetch_factor or the batch size"
    return Misuse(
        f"there is too little shared memory: loader workers and NCCL pass their data through /dev/shm{size}", fix
    )


def exit_mistake(error: SystemExit, where: str) -> Misuse:
    call = f"the script called sys.exit({'' if error.code is None else repr(error.code)[:2000]}) {where}"
    fix = "call step.stop() to end training" if "inside" in where else "see what it printed, and check its arguments"
    return Misuse(call + _place(error.__traceback__), fix)


def no_loop_mistake() -> Misuse:
    what = "the script ended without reaching a loop over troupe.steps, a Trainer's, or any backward pass"
    return Misuse(what, "write the training loop as `for step, batch in troupe.steps(loader, state={...}):`")


def _place(trace: TracebackType | None) -> str:
    frames = [frame for frame in traceback.extract_tb(trace) if is_own(frame.filename)]
    return f", at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""


def _is_machinery(path: str) -> bool:
    return path.startswith((f"{PACKAGE}/", "<frozen importlib"))
