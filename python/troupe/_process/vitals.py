"""Tells the worker when a process's CPU time means other than it seems to: in a compiler, and in a wait that spins."""

import resource
import threading
import time
from collections.abc import Callable
from types import FrameType

from .._devices import accelerator
from .._private_apis import cpython, probes, pytorch
from .._protocol.control_page import COMPILING, DOING, SPINNING, USUAL

# In hang timeouts. With no device to wait for, one call may well compute for long.
_LONGEST_COMPILE, _LONGEST_CALL_ON_CPU = 20, 4
_LOOKS_IN_A_TIMEOUT = 10
# This thread causes a few page faults itself.
_IDLE_FAULTS = 16


def watch(control: memoryview, hang_timeout_secs: float, warn: Callable[[str], None]) -> None:
    """Call it on the main thread."""
    if probes.allows(probes.Feature.SPINNING, warn):
        clock = time.pthread_getcpuclockid(threading.get_ident())
        looking = threading.Thread(target=_look, args=(control, hang_timeout_secs, clock), name="troupe-vitals")
        looking.daemon = True
        looking.start()


def _look(control: memoryview, timeout: float, main_clock: int) -> None:
    probe, interval = cpython.MainThreadProbe(), min(timeout / _LOOKS_IN_A_TIMEOUT, 10)
    compiling_secs = spinning_secs = 0.0
    faults, cpu_secs = _count_faults(), time.clock_gettime(main_clock)
    while True:
        time.sleep(interval)
        earlier = faults, cpu_secs
        faults, cpu_secs = _count_faults(), time.clock_gettime(main_clock)
        has_moved = probe.has_moved() or faults - earlier[0] > _IDLE_FAULTS
        spinning_secs = 0 if has_moved or cpu_secs - earlier[1] < interval / 50 else spinning_secs + interval
        compiling_secs = compiling_secs + interval if any(map(_is_compiling, cpython.frames_of_threads())) else 0
        if spinning_secs > (0 if accelerator.started() and not compiling_secs else _LONGEST_CALL_ON_CPU * timeout):
            control[DOING] = SPINNING
        else:
            control[DOING] = COMPILING if 0 < compiling_secs < _LONGEST_COMPILE * timeout else USUAL


def _count_faults() -> int:
    """Work takes memory or reads the disk now and then, and a wait does neither."""
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_minflt + usage.ru_majflt + usage.ru_inblock


def _is_compiling(frame: FrameType | None) -> bool:
    while frame is not None and not pytorch.is_compiling(frame.f_code.co_filename):
        frame = frame.f_back
    return frame is not None
