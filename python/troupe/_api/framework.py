"""troupe.Session and troupe.recorded, by which a framework's own loop is supervised."""

from __future__ import annotations

import contextlib
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from .._base.errors import Misuse
from .._private_apis import cpython
from .._protocol.control_page import LOADING
from .._session.session import current
from .._training.limits import Request

if TYPE_CHECKING:
    from .._data_position.recorded import Recorded
    from .._training.recorded import RecordedTraining, Turn

Batch = TypeVar("Batch")
_MOST_METRICS = 1000


def recorded(data: Iterable[Batch], *, parts: list[Any] | None = None, apart: Iterable[object] = ()) -> Recorded[Batch]:
    """Wraps a loader, which gives the batches that it would have given. Its place in an epoch can be restored.

    Args:
        data: `iter` of the result begins an epoch of it. After a restore, `next` goes on in the saved epoch.
        parts: The loaders inside `data`, if that only wraps them.
        apart: Objects that the data refers to and that are no part of it, such as a trainer.
    """
    from .._data_position.recorded import Recorded

    return Recorded(data, parts=parts, apart=apart)


class Session:
    """One run of a framework's loop, which calls `boundary` before each step and after the last.

    Args:
        name: The framework's, for messages.
        state: As for `troupe.steps`.
        data: What `troupe.recorded` has made of the training data.
        carried: More objects whose attributes are saved, such as the trainer. The script's variables always are.
        last_step: How many steps there will probably be.
        monitor: The validation's metric that says what is best, or None if there is no validation.
        goal: Which way is better.
        threads: How many the script would have had under plain `python`, if that is known.
        validate: Makes validation an evaler, which calls this beside training. `report({})` then asks for it.
        backward: Makes the forward and the backward pass for a batch, and returns its loss. With it, an autopsy can
            find the rows that are to blame for a bad step.
    """

    def __init__(
        self,
        name: str,
        state: dict[str, Any],
        data: Recorded[Any],
        *,
        carried: Iterable[object] = (),
        last_step: int | None = None,
        monitor: str | None = None,
        goal: Literal["min", "max"] = "min",
        threads: int | None = None,
        validate: Callable[[], Mapping[str, Any]] | None = None,
        backward: Callable[[Any], Any] | None = None,
    ) -> None:
        from .._training.recorded import TRAINING_LOSS, VALIDATION, Framework

        if goal not in ("min", "max"):
            raise Misuse(f"troupe.Session was given goal={goal!r:.40}", 'make it "min" or "max"')
        job = VALIDATION if monitor else TRAINING_LOSS
        objective = {"job": job, "metric": monitor or "loss", "maximise": bool(monitor) and goal == "max"}
        self._framework = Framework(name, last_step, objective, list(carried), threads, "", validate, backward)  # type: ignore[arg-type]
        self._request = Request(data, state, None, None, None, None, True)
        self._session = current().for_new_loop()
        self._session.declared.ignored.add(self)
        self._training: Any = None

    @property
    def step(self) -> int:
        """The number of the step under way in the whole run, or of the next. After a restore, that is lower."""
        return int(self._training.number) + 1 if self._training else 0

    @property
    def checkpoints(self) -> list[int]:
        """The steps of the latest checkpoints that a rollback may go to."""
        return [self._training.phase.steps_before, *self._training.regular_checkpoints] if self._training else []

    def leave_out(self, holder: object, *attributes: str) -> None:
        """Keeps those attributes out of checkpoints, as for what a new process makes again. Call it before the loop."""
        self._session.declared.ignored.add_fields(holder, attributes)

    def boundary(self, note: Any = None, *, epoch: int = 1, is_last: bool = False) -> Turn:
        """Ends the step under way and begins the next. Checkpoints are taken and restored in here.

        `note` is plain values that say where the loop stands, `epoch` is that of the step which ends, and `is_last`
        says that no step is left. In the result, `restored` says whether the state is now a checkpoint's, `note` is
        the place to go on from, and `is_over` says whether to leave the loop.
        """
        if self._training is None:
            self._training = self._session.begin(self._request, cpython.caller_frame(1), self._framework)
        training: RecordedTraining = self._training
        training.note, training.epoch_under_way, training.is_stopped = note, epoch, is_last
        turn: Turn | None = self._session.boundary()
        return turn or training.last_turn()

    def log(self, values: Mapping[str, Any]) -> None:
        """As `step.log`. What is no single number is passed over."""
        if self._training is not None and self._training.is_in_step:
            self._training.log({name[:128]: value for name, value in values.items() if name and _is_number(value)})

    def report(self, metrics: Mapping[str, Any]) -> None:
        """A validation's results. The next boundary takes a checkpoint for them, so the weights must stay till then."""
        if self._training is not None and self._training.is_in_step:
            found = [(str(name)[:128], float(value)) for name, value in metrics.items() if name and _is_number(value)]
            self._training.has_validated = True
            self._training.results.update(found[: _MOST_METRICS - len(self._training.results)])

    @contextlib.contextmanager
    def busy(self) -> Iterator[None]:
        """For long work inside a step, such as validation, which is then no hang for as long as it computes."""
        control = self._training.control if self._training else {LOADING: 0}
        before, control[LOADING] = control[LOADING], 1
        try:
            yield
        finally:
            control[LOADING] = before


def _is_number(value: Any) -> bool:
    return tuple(value.shape) in ((), (1,)) if hasattr(value, "item") else isinstance(value, numbers.Real)
