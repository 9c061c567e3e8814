"""Batches, outputs and numbers in the forms that users give them."""

import copy
import dataclasses
import json
from collections.abc import Mapping, MutableMapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

Weighted = tuple[Tensor, float]

# The target that PyTorch's losses pass over.
PADDING = -100


def moved(value: Any, device: str) -> Any:
    """The same kind of thing, with its tensors on `device`."""
    if callable(getattr(value, "to", None)):
        return value.to(device)
    if isinstance(value, MutableMapping):
        # A copy keeps the class and its attributes, whatever its constructor takes.
        result = copy.copy(value)
        for key, item in value.items():
            result[key] = moved(item, device)
        return result
    if isinstance(value, Mapping):
        return {key: moved(item, device) for key, item in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*(moved(item, device) for item in value))
    if isinstance(value, list | tuple):
        return type(value)(moved(item, device) for item in value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(fields, field.name, moved(getattr(value, field.name), device))
        return fields
    return value


def joined(batches: list[Any]) -> Any:
    """One value for all the rows. Sequences of several lengths are padded: whole numbers with -100, others with 0."""
    first = batches[0]
    if isinstance(first, Tensor):
        return torch.cat(_padded([torch.atleast_1d(batch) for batch in batches]))
    if isinstance(first, Mapping):
        return {key: joined([batch[key] for batch in batches]) for key in first}
    if isinstance(first, list | tuple) and first and not isinstance(first[0], str | int | float):
        parts = [joined(list(part)) for part in zip(*batches, strict=True)]
        return type(first)(*parts) if hasattr(first, "_fields") else type(first)(parts)
    if isinstance(first, list | tuple):
        return [row for batch in batches for row in batch]
    return None if first is None else batches


def _padded(tensors: list[Tensor]) -> list[Tensor]:
    widest = [max(sizes) for sizes in zip(*(tensor.shape[1:] for tensor in tensors), strict=True)]
    filler = PADDING if tensors[0].is_signed() and not tensors[0].is_floating_point() else 0
    padded = []
    for tensor in tensors:
        wide = tensor
        if list(tensor.shape[1:]) != widest:
            wide = tensor.new_full((len(tensor), *widest), filler)
            wide[tuple(map(slice, tensor.shape))] = tensor
        padded.append(wide)
    return padded


def weighted(name: str, value: Any, usual_weight: float) -> Weighted:
    mean, weight = value if isinstance(value, tuple) and len(value) == 2 else (value, usual_weight)
    if isinstance(mean, int | float | np.number | np.bool_):
        mean = torch.tensor(float(mean), dtype=torch.float64)
    if not isinstance(mean, Tensor) or mean.numel() != 1:
        found = f"a tensor of shape {list(mean.shape)}" if isinstance(mean, Tensor) else repr(mean)[:80]
        raise TypeError(f"`{name}` must be one number, the batch's mean, or a pair (mean, weight); it is {found}")
    return mean, float(weight)


def text_of(value: Any) -> bytes:
    """Half of a surrogate pair has no UTF-8, so it is written as its escape."""
    text = value if isinstance(value, str) else json.dumps(value, default=_plain)
    return text.encode(errors="backslashreplace")


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else repr(value)
