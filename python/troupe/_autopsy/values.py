"""Finds values that are not finite."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from .._state.dtensor import local


def spelled(number: float) -> str:
    """Empty if it is finite."""
    return "" if math.isfinite(number) else "NaN" if math.isnan(number) else str(number)


def fault_in(tensor: Tensor) -> str:
    """Of "NaN", "inf" and "-inf", the first that it holds. Empty also for one that cannot be read, as inside `vmap`."""
    if not tensor.is_floating_point() or not tensor.numel():
        return ""
    with contextlib.suppress(Exception):
        low, high = torch.aminmax(local(tensor.detach()))
        return spelled(float(high)) or spelled(float(low))
    return ""


def norm_of(tensor: Tensor) -> float:
    with contextlib.suppress(Exception):
        return float(torch.linalg.vector_norm(local(tensor.detach()).float()))
    return 0.0


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)
