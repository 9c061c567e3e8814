"""A batch as rows, whatever it is made of."""

import collections
import copy
import dataclasses
import itertools
from collections.abc import Callable, MutableMapping
from typing import Any

import torch
from torch import Tensor

from .._determinism.generators import numpy
from .values import fault_in

_DEEPEST = 8


class KeptBatch:
    """A copy, since the step may change its batch in place. `indices` are those of its rows, or None."""

    def __init__(self, batch: Any, indices: Any) -> None:
        # Nothing is taken for a list of rows until their number is known.
        self.size = -1
        self._parts: dict[str, Any] = {}
        self._batch = self._mapped(batch, lambda name, part: self._parts.setdefault(name, _copied(part)))
        lengths = [len(part) for part in self._parts.values() if getattr(part, "ndim", 0)]
        indices = indices.tolist() if hasattr(indices, "tolist") else indices
        self.indices = list(indices) if isinstance(indices, list | tuple) else []
        self.size = len(self.indices) or next((size for size, _ in collections.Counter(lengths).most_common()), 1)
        if indices is not None and not self.indices:
            # The loader hands out the data set's own items.
            self.indices, self.size = [indices], 1

    def faults(self) -> dict[str, dict[int, str]]:
        """For each part that has values that are not finite, those rows and what they hold."""
        found = {}
        for name, part in self._parts.items():
            tensor = _as_tensor(part)
            if tensor is not None and fault_in(tensor):
                rows = tensor if self._has_rows(part) else [tensor] if self.size == 1 else []
                found[name] = {row: fault for row, values in enumerate(rows) if (fault := fault_in(values))}
        return found

    def with_only(self, rows: list[int]) -> Any:
        """It keeps its shapes, since scripts count on those: these rows take the others' places."""
        chosen = list(itertools.islice(itertools.cycle(rows), self.size))

        def refilled(name: str, part: Any) -> Any:
            if not self._has_rows(part):
                return _copied(part)
            if isinstance(part, list | tuple):
                return type(part)(copy.deepcopy(part[row]) for row in chosen)
            return part[chosen]

        return self._mapped(self._batch, refilled)

    def whole(self) -> Any:
        return self.with_only(list(range(self.size)))

    def plain(self) -> Any:
        """In dicts, lists and tensors on the CPU, which `torch.load` reads without running code."""
        return _plain(self._batch, 0)

    def _has_rows(self, part: Any) -> bool:
        return (isinstance(part, list | tuple) or getattr(part, "ndim", 0) > 0) and len(part) == self.size

    def _mapped(self, value: Any, change: Callable[[str, Any], Any], path: tuple[str, ...] = ()) -> Any:
        def inner(key: object, item: Any) -> Any:
            return self._mapped(item, change, (*path, f"input {key}" if isinstance(key, int) else f"`{key}`"))

        if len(path) < _DEEPEST and isinstance(value, MutableMapping):
            made = copy.copy(value)
            made.update({key: inner(key, item) for key, item in value.items()})
            return made
        if len(path) < _DEEPEST and dataclasses.is_dataclass(value) and hasattr(value, "__dict__"):
            twin = copy.copy(value)
            vars(twin).update({key: inner(key, item) for key, item in vars(value).items()})
            return twin
        if len(path) < _DEEPEST and isinstance(value, list | tuple) and not (path and self._lists_rows(value)):
            items = list(itertools.starmap(inner, enumerate(value)))
            return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
        return change(", ".join(path) or "the batch", value)

    def _lists_rows(self, items: list[Any] | tuple[Any, ...]) -> bool:
        """As texts do, and images of several sizes. Two views of a batch of two do not."""
        return type(items) in (list, tuple) and self._has_rows(items) and not all(map(self._is_stacked, items))

    def _is_stacked(self, item: Any) -> bool:
        return isinstance(item, Tensor) and self._has_rows(item)


def _copied(part: Any) -> Any:
    return part.detach().clone() if isinstance(part, Tensor) else copy.copy(part)


def _as_tensor(part: Any) -> Tensor | None:
    if numpy and isinstance(part, numpy.ndarray) and part.dtype.kind in "biuf":
        return torch.tensor(part)
    return part if isinstance(part, Tensor) else None


def _plain(value: Any, depth: int) -> Any:
    if (tensor := _as_tensor(value)) is not None:
        return tensor.cpu()
    if dataclasses.is_dataclass(value) and hasattr(value, "__dict__"):
        value = vars(value)
    if depth < _DEEPEST and isinstance(value, MutableMapping):
        return {str(key): _plain(item, depth + 1) for key, item in value.items()}
    if depth < _DEEPEST and isinstance(value, list | tuple):
        return [_plain(item, depth + 1) for item in value]
    return value if value is None or type(value) in (bool, int, float, str) else repr(value)
