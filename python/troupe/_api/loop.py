"""troupe.steps and troupe.load, which hand over to the session."""

from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any, Literal, TypeVar, overload

from .._private_apis import bytecode, cpython
from .._session.session import current
from .._training.limits import Request
from .._training.step import Batches, Step

Batch = TypeVar("Batch")
Value = TypeVar("Value")
Every = int | Literal["epoch"] | None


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
        state: The modules, which are exported under these names, the optimizers and their schedulers. troupe carries
            whatever else the steps change by itself, so anything more is needed here only if it is very large.
        max_steps: With `max_epochs` too, the lower holds. With neither, the loop runs until `step.stop()`.
        max_epochs: It may be a fraction if the data has a length.
        update_frequency: The number of gradient accumulation steps. `batch` is then that many batches.
        checkpoint_every: A number of steps, or "epoch". The default is 1000.
        exact: False accepts that a restart or a rollback changes the result, as with a simulator that cannot be saved.
    """
    request = Request(data, state, max_steps, max_epochs, update_frequency, checkpoint_every, bool(exact))
    return _steps(request, cpython.caller_frame(1))


def _steps(request: Request, caller: FrameType) -> Iterator[tuple[Step, Any]]:
    session = current().for_new_loop()
    session.begin(request, caller)
    try:
        while turn := session.boundary():
            yield turn
            # Or the batch's memory would be held while the next is made.
            del turn
    except BaseException as error:
        session.abandon(by_break=isinstance(error, GeneratorExit) and bytecode.is_dropping_iterator(caller))
        raise


def cycle(data: Iterable[Batch]) -> Iterator[Batch]:
    """Gives the batches of a second loader without end, in a new order each time round. Its position is restored.

    Call it above the loop, and take batches with `next` inside it.
    """
    return current().add_cycle(data)


def ignore(what: Value) -> Value:
    """Keeps an object, or the variables of this name, out of checkpoints. Restores leave it alone. Returns it."""
    ignored = current().declared.ignored
    if isinstance(what, str):
        ignored.names.add(what)
    else:
        ignored.add(what)
    return what


def load(which: Literal["best", "final"] = "best") -> dict[str, dict[str, float]]:
    """After the loop, puts that checkpoint's weights in the modules of `state`.

    For "best" it returns that checkpoint's metrics by the evaler's name, and for "final" nothing.
    """
    return current().load(which)
