"""troupe.steps and troupe.load, which hand over to whoever runs the loop."""

import dis
import os
import sys
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any, Literal, Protocol, TypeVar, overload

from . import _children, _scorers
from ._limits import Request
from ._misuse import refuse
from ._step import Batches, Step

Batch = TypeVar("Batch")
Every = int | Literal["epoch"] | None
Results = dict[str, dict[str, float]]


class Driver(Protocol):
    has_ended: bool

    def loop(self, request: Request, caller: FrameType) -> Iterator[tuple[Step, Any]]: ...

    def left_early(self) -> None: ...

    def load(self, which: str) -> Results | None:
        """Results by job, or None if there is no such checkpoint."""


# A supervised job sets this before it runs the script.
supervisor: Driver | None = None
_latest: Driver | None = None


@overload
def steps(
    data: Iterable[Batch],
    *,
    state: dict[str, Any],
    max_steps: int | None = None,
    max_epochs: float | None = None,
    update_frequency: None = None,
    checkpoint_every: Every = None,
    exact: bool = True,
) -> Iterator[tuple[Step, Batch]]: ...
@overload
def steps(
    data: Iterable[Batch],
    *,
    state: dict[str, Any],
    max_steps: int | None = None,
    max_epochs: float | None = None,
    update_frequency: int,
    checkpoint_every: Every = None,
    exact: bool = True,
) -> Iterator[tuple[Step, Batches[Batch]]]: ...
@overload
def steps(
    data: None = None,
    *,
    state: dict[str, Any],
    max_steps: int | None = None,
    update_frequency: int | None = None,
    checkpoint_every: int | None = None,
    exact: bool = True,
) -> Iterator[tuple[Step, Any]]: ...
def steps(
    data: Any = None,
    *,
    state: dict[str, Any],
    max_steps: int | None = None,
    max_epochs: float | None = None,
    update_frequency: int | None = None,
    checkpoint_every: Every = None,
    exact: bool = True,
) -> Iterator[tuple[Step, Any]]:
    """The training loop: yields `(step, batch)`, and checkpoints, rolls back and restarts between two turns.

    Args:
        data: A DataLoader or any other iterable of batches. With None, `batch` is None, and the script draws its own
            from the global generators, which are seeded before each step.
        state: All that one step hands to the next, by name: modules, optimizers, anything with `state_dict` and
            `load_state_dict`, tensors, arrays, generators, and dicts or lists of these and of plain values. It is
            restored in place.
        max_steps: With `max_epochs` too, the lower holds. With neither, the loop runs until `step.stop()`.
        max_epochs: It may be a fraction if the data has a length.
        update_frequency: Makes `batch` that many batches, to accumulate gradients over.
        checkpoint_every: A number of steps, or "epoch". The default is 1000.
        exact: False says that something cannot be saved, such as a simulator, so replayed steps are not compared.
    """
    request = Request(data, state, max_steps, max_epochs, update_frequency, checkpoint_every, bool(exact))
    return _steps(request, sys._getframe(1))


def _steps(request: Request, caller: FrameType) -> Iterator[tuple[Step, Any]]:
    global _latest
    if supervisor is not None:
        driver = supervisor
    else:
        _children.refuse_loop_if_under_job()
        from ._plain import Plain

        driver = Plain(dict(_scorers.defined))
        _scorers.defined.clear()
    _latest, pid = driver, os.getpid()
    try:
        yield from driver.loop(request, caller)
    except GeneratorExit:
        # An exception in the body closes this too, but not while the script is dropping its iterator.
        if os.getpid() == pid and dis.opname[caller.f_code.co_code[caller.f_lasti]] in ("POP_TOP", "POP_ITER"):
            driver.left_early()
        raise


def load(which: Literal["best", "final"] = "best") -> Results:
    """After the loop, puts that checkpoint's weights in the modules of `state`.

    For "best" it returns that checkpoint's metrics by the evaler's name, and for "final" nothing.
    """
    if which not in ("best", "final"):
        refuse(f"troupe.load was asked for {which!r:.40}", 'ask for "best" or "final"')
    if _latest is None or not _latest.has_ended:
        refuse("troupe.load was called before the loop had ended", "call it in the code after the loop")
    results = _latest.load(which)
    if results is None:
        refuse('troupe.load("best") has nothing to load: no checkpoint was scored', "define a @troupe.evaler")
    return {job.removeprefix("evaler."): dict(metrics) for job, metrics in results.items()}
