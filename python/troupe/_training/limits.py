"""How long the loop runs, and where its regular checkpoints are."""

import dataclasses
import math
import numbers
from dataclasses import dataclass
from typing import Any

from .._base.errors import Misuse

_USUAL_CHECKPOINT_STEPS = 1000
# As `checkpoint_every`, for a loop that cannot be restored.
NEVER = object()


@dataclass(frozen=True)
class Request:
    """The arguments of troupe.steps."""

    data: Any
    state: dict[str, Any]
    max_steps: Any
    max_epochs: Any
    update_frequency: Any
    checkpoint_every: Any
    exact: bool

    def overridden(self, max_steps: int | None, max_epochs: float | None, checkpoint_every: int | None) -> "Request":
        changes: dict[str, Any] = {} if checkpoint_every is None else {"checkpoint_every": checkpoint_every}
        if max_steps is not None or max_epochs is not None:
            changes.update(max_steps=max_steps, max_epochs=max_epochs)
        return dataclasses.replace(self, **changes)

    def without_epochs(self) -> "Request":
        """For a loop that counts its own."""
        if self.max_epochs is not None:
            raise Misuse("train.max_epochs is set, and the script counts its own epochs", "set it in the script")
        return dataclasses.replace(self, data=None)


class Limits:
    def __init__(self, request: Request, length: int | None, steps_before: int = 0) -> None:
        """Its steps are numbered on from those of earlier loops."""
        data, epochs, every = request.data, request.max_epochs, request.checkpoint_every
        self.update_frequency = _whole("update_frequency", request.update_frequency)
        self.max_steps = _whole("max_steps", request.max_steps)
        self.steps_per_epoch = self.steps_for(length)
        # Only for data with no length.
        self.max_passes: int | None = None
        if epochs is not None and not _is_positive(epochs):
            raise Misuse(f"max_epochs is {epochs!r:.40}", "make it a number above 0, or None")
        if data is None and (epochs is not None or every == "epoch"):
            raise Misuse("a loop with no data has no epochs", "give max_steps and checkpoint_every as numbers of steps")
        self._given_steps = self.max_steps = self.max_steps and self.max_steps + steps_before
        self._epochs: float | None = epochs
        if epochs is not None and length is None:
            if epochs != int(epochs):
                raise Misuse(f"max_epochs is {epochs}, but the data has no length", "give whole epochs, or max_steps")
            self.max_passes = int(epochs)
        self._knows_last = self.max_passes is None
        self.count_epochs(self.steps_per_epoch, -steps_before)
        if _is_used_up_by_one_pass(data):
            if epochs is not None and epochs > 1:
                fix = "pass the loader itself, or an object whose __iter__ starts again"
                raise Misuse(f"max_epochs is {epochs}, but the data is an iterator, which has only one pass", fix)
            self.max_passes = 1 if length is None else None
        self.at_epochs = every == "epoch"
        self.checkpoint_every = None
        if not self.at_epochs and every is not NEVER:
            self.checkpoint_every = _whole("checkpoint_every", every, ', "epoch"') or _USUAL_CHECKPOINT_STEPS

    def steps_for(self, length: int | None) -> int | None:
        return None if length is None else -(-length // (self.update_frequency or 1))

    def count_epochs(self, steps_per_epoch: int | None, shift: int) -> None:
        """Epochs go by a step's number plus `shift`, which changes when an epoch has another length than the first."""
        self.steps_per_epoch, self.shift = steps_per_epoch, shift
        if self._epochs is not None and steps_per_epoch is not None:
            steps = max(1, math.ceil(self._epochs * steps_per_epoch - 1e-9) - shift)
            self.max_steps = min(steps, self._given_steps or steps)
        self.last_step = self.max_steps if self._knows_last else None


def _whole(name: str, value: Any, other: str = "") -> int | None:
    if value is None:
        return None
    if not _is_positive(value) or value % 1:
        raise Misuse(f"{name} is {value!r:.40}", f"make it a whole number from 1{other}, or None")
    return int(value)


def _is_positive(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and 0 < float(value) < 2**62


def _is_used_up_by_one_pass(data: object) -> bool:
    """A class of the script's own may start again in __iter__, so only Python's and PyTorch's are known to be."""
    kind = type(data)
    return hasattr(kind, "__next__") and kind.__module__ in ("builtins", "itertools", "torch.utils.data.dataloader")
