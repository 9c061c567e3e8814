"""What the steps have logged since the last report."""

import math
import numbers
from collections import defaultdict
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from .._base.errors import Misuse
from .._state import dtensor

_MAX_NAMES = 4096
_MAX_NAME_LENGTH = 128
# A report is due early at these sizes, which keeps it well inside a frame.
_MAX_STEPS = 10_000
_MAX_VALUES = 200_000

# A tensor is a value that has not been read yet, because that would wait for its GPU.
Value = float | Tensor


class Pages(NamedTuple):
    """Each list has an item for each step. Those of `logged` have one more, for a step that is under way."""

    next_batches: list[int]
    rates: list[float]
    digests: list[int]
    logged: dict[str, list[float | None]]


class Logbook:
    def __init__(self, is_late: bool) -> None:
        """With `is_late`, tensors on the CPU are read as late as those on a GPU."""
        self._is_late = is_late
        self.is_careful = False
        self.alarm_above = math.inf
        # Whether there is a reason to report after this step.
        self.is_due = False
        self.step_has_loss = self.has_unread = False
        # The batches behind after each step that has ended.
        self.next_batches: list[int] = []
        self._rates: list[Value] = []
        self._digests: list[int] = []
        # For each name, its values and the index of the step that logged each.
        self._columns: dict[str, tuple[list[Value], list[int]]] = {}
        self._count = 0
        # All that the step under way has logged under a name that ends in `loss`.
        self.step_losses: list[Value] = []

    def log(self, values: dict[str, Any]) -> None:
        for name, value in values.items():
            if name not in self._columns:
                self._admit(name)
            if type(value) is not float:
                value = self._number(name, value)
            if name == "loss":
                self.step_has_loss = True
                self.step_losses.append(value)
                if type(value) is float and (value > self.alarm_above or not math.isfinite(value)):
                    self.is_due = True
            elif name.endswith("loss"):
                self.step_losses.append(value)
                self.is_due |= type(value) is float and not math.isfinite(value)
            column, indices = self._columns[name]
            column.append(value)
            indices.append(len(self.next_batches))
            self._count += 1
        if self._count > 2 * _MAX_VALUES:
            raise Misuse(f"one step logged over {_MAX_VALUES} values", "add them up, and log the mean")

    def end_step(self, behind: int, rate: Value, digest: int) -> None:
        self.next_batches.append(behind)
        self._rates.append(rate)
        self._digests.append(digest)
        self.step_has_loss, self.step_losses = False, []
        if len(self.next_batches) >= _MAX_STEPS or self._is_full():
            self.is_due = True

    def take(self) -> Pages:
        """Empties the book."""
        # The reading comes first, so that if a device-side assert stops it, the steps are not taken for reported.
        logged = {
            name: _means(read_values(column), indices, len(self.next_batches))
            for name, (column, indices) in self._columns.items()
            if column
        }
        pages = Pages(self.next_batches, read_values(self._rates), self._digests, logged)
        self.next_batches, self._rates, self._digests, self.has_unread = [], [], [], False
        self._columns, self._count, self.is_due = {name: ([], []) for name in self._columns}, 0, False
        return pages

    def has_bad_loss(self) -> bool:
        """In the step under way, as far as it has been read."""
        return any(
            type(one) is float and (one > self.alarm_above or not math.isfinite(one)) for one in self.step_losses[-1:]
        )

    def first_non_finite(self, only_under_way: bool = False) -> str:
        """The name of a loss in the book that is not finite, or ""."""
        first = len(self.next_batches) if only_under_way else 0
        found = [
            (index, name)
            for name, (column, indices) in self._columns.items()
            for value, index in zip(column, indices, strict=True)
            if index >= first and name.endswith("loss") and not math.isfinite(value)
        ]
        return min(found, key=lambda pair: pair[0])[1] if found else ""

    def _is_full(self) -> bool:
        """A report has a place for each name in each step, whether or not that logged it."""
        return max(self._count, len(self._columns) * len(self.next_batches)) >= _MAX_VALUES

    def _admit(self, name: str) -> None:
        if not 0 < len(name) <= _MAX_NAME_LENGTH:
            raise Misuse(f"step.log was given a name of {len(name)} characters", f"use from 1 to {_MAX_NAME_LENGTH}")
        if len(self._columns) >= _MAX_NAMES:
            raise Misuse(f"`{name}` is one more than the {_MAX_NAMES} names that step.log takes", "log fewer names")
        self._columns[name] = ([], [])

    def _number(self, name: str, value: Any) -> Value:
        if isinstance(value, Tensor):
            if value.numel() == 1 and not value.is_complex():
                if self.is_careful or (value.is_cpu and not self._is_late):
                    return float(value.item())
                self.has_unread = True
                # Such as the norm that FSDP2's clipping gives. Its item() would gather it too.
                whole = value.detach().full_tensor() if dtensor.is_sharded(value) else value.detach()  # type: ignore[attr-defined]
                # The script may write to it again before it is read.
                return cast(Tensor, whole.clone())
        elif isinstance(value, numbers.Real):
            return float(value)
        elif getattr(value, "size", None) == 1 and isinstance(value.item(), numbers.Real):
            return float(value.item())
        shape = f" of shape {list(value.shape)}" if hasattr(value, "shape") else ""
        what = f"step.log was given a {type(value).__name__}{shape} as `{name}`"
        raise Misuse(what, "log a real number or a tensor with one element, such as its mean()")


def _means(values: list[float], indices: list[int], steps: int) -> list[float | None]:
    if indices == list(range(steps)):
        return [*values, None]
    by_step: list[list[float]] = [[] for _ in range(steps + 1)]
    for index, value in zip(indices, values, strict=True):
        by_step[index].append(value)
    return [sum(found) / len(found) if found else None for found in by_step]


def read_values(values: list[Any]) -> list[float]:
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
