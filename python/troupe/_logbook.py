"""What the steps have logged since the last report."""

import math
import numbers
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

from ._misuse import refuse

_MAX_NAMES = 64
_MAX_NAME_LENGTH = 128
# A report is due early at these sizes, which keeps it well inside a frame.
_MAX_STEPS = 10_000
_MAX_VALUES = 200_000

# A tensor is a value that has not been read yet, because that would wait for its GPU.
Value = float | Tensor


class Logbook:
    def __init__(self, is_late: bool) -> None:
        """With `is_late`, tensors on the CPU are read as late as those on a GPU."""
        self._is_late = is_late
        self.is_careful = False
        self.alarm_above = math.inf
        # Whether there is a reason to report after this step.
        self.is_due = False
        self.step_has_loss = False
        # The batches behind after each step that has ended.
        self.next_batches: list[int] = []
        self._values: list[tuple[int, str, Value]] = []
        self._names: set[str] = set()

    def log(self, values: dict[str, Any]) -> None:
        for name, value in values.items():
            if name not in self._names:
                self._admit(name)
            if type(value) is not float:
                value = self._number(name, value)
            if name == "loss":
                self.step_has_loss = True
            if type(value) is float and name.endswith("loss"):
                self.is_due |= not math.isfinite(value) or (name == "loss" and value > self.alarm_above)
            self._values.append((len(self.next_batches), name, value))
        if len(self._values) > 2 * _MAX_VALUES:
            refuse(f"one step logged over {_MAX_VALUES} values", "add them up, and log the mean")

    def end_step(self, behind: int) -> None:
        self.next_batches.append(behind)
        self.step_has_loss = False
        if len(self.next_batches) >= _MAX_STEPS or len(self._values) >= _MAX_VALUES:
            self.is_due = True

    def take(self) -> tuple[list[int], dict[str, list[float | None]]]:
        """Empties the book. Each name's list has a mean for each step, and one more for a step that is under way."""
        next_batches, self.next_batches = self.next_batches, []
        values, self._values, self.is_due = self._values, [], False
        steps: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
        for (index, name, _), number in zip(values, _read([value for _, _, value in values]), strict=True):
            steps[name][index].append(number)
        indices = range(len(next_batches) + 1)
        return next_batches, {name: [_mean(found.get(index)) for index in indices] for name, found in steps.items()}

    def first_non_finite(self, only_under_way: bool = False) -> str:
        """The name of a loss in the book that is not finite, or ""."""
        first = len(self.next_batches) if only_under_way else 0
        losses = [(name, value) for index, name, value in self._values if index >= first and name.endswith("loss")]
        return next((name for name, value in losses if not math.isfinite(value)), "")

    def _admit(self, name: str) -> None:
        if not 0 < len(name) <= _MAX_NAME_LENGTH:
            refuse(f"step.log was given a name of {len(name)} characters", f"use from 1 to {_MAX_NAME_LENGTH}")
        if len(self._names) >= _MAX_NAMES:
            refuse(f"`{name}` is one more than the {_MAX_NAMES} names that step.log takes", "log fewer names")
        self._names.add(name)

    def _number(self, name: str, value: Any) -> Value:
        if isinstance(value, Tensor):
            if value.numel() == 1 and not value.is_complex():
                if self.is_careful or (value.is_cpu and not self._is_late):
                    return float(value.item())
                # The script may write to it again before it is read.
                return value.detach().clone()
        elif isinstance(value, numbers.Real):
            return float(value)
        elif getattr(value, "size", None) == 1 and isinstance(value.item(), numbers.Real):
            return float(value.item())
        shape = f" of shape {list(value.shape)}" if hasattr(value, "shape") else ""
        what = f"step.log was given a {type(value).__name__}{shape} as `{name}`"
        return refuse(what, "log a real number or a tensor with one element, such as its mean()")


def _mean(values: list[float] | None) -> float | None:
    return sum(values) / len(values) if values else None


def _read(values: list[Any]) -> list[float]:
    """With one wait for each kind of tensor, however many there are."""
    groups = defaultdict(list)
    for index, value in enumerate(values):
        if type(value) is not float:
            groups[value.device, value.dtype, value.shape].append(index)
    for indices in groups.values():
        stacked = torch.stack([values[index] for index in indices]).flatten().tolist()
        for index, number in zip(indices, stacked, strict=True):
            values[index] = float(number)
    return values
