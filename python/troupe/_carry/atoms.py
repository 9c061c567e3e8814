"""Values that never change, and so are saved as they are."""

import datetime
import decimal
import enum
import pathlib
from typing import Any

import torch

from .._determinism.generators import numpy
from .._state.decode import Loader
from .._state.encode import Node, Saver

# `state` can hold these too.
_OF_STATE = frozenset(
    {type(None), bool, int, float, complex, str, bytes, range, torch.dtype, torch.device, torch.Size, pathlib.PosixPath}
)
_TIMES: dict[str, Any] = {kind.__name__: kind for kind in (datetime.datetime, datetime.date, datetime.time)}
_OTHERS = frozenset({*_TIMES.values(), datetime.timedelta, decimal.Decimal, slice})
_FAMILIES = (enum.Enum, *((numpy.generic, numpy.dtype) if numpy else ()))
_BY_VALUE = frozenset({int, str, bytes})


def is_atom(kind: type) -> bool:
    return kind in _OF_STATE or kind in _OTHERS or issubclass(kind, _FAMILIES)


def is_same(one: Any, other: Any) -> bool:
    """Whether it would make no difference which of the two a script held."""
    if one is other:
        return True
    kind = type(one)
    if kind is not type(other):
        return False
    if kind is tuple:
        return len(one) == len(other) and all(map(is_same, one, other))
    # Unlike ==, this tells the two zeros apart, and takes NaN for itself.
    return one == other if kind in _BY_VALUE else kind is float and one.hex() == other.hex()


def save(value: Any, saver: Saver) -> Node:
    kind = type(value)
    if kind in _TIMES.values():
        return {"is": "time", "kind": kind.__name__, "text": value.isoformat()}
    if kind is datetime.timedelta:
        return {"is": "timedelta", "items": [value.days, value.seconds, value.microseconds]}
    if kind is decimal.Decimal:
        return {"is": "decimal", "text": str(value)}
    if kind is slice:
        return {"is": "slice", "parts": saver.save((value.start, value.stop, value.step), "")}
    if numpy and issubclass(kind, numpy.dtype):
        return {"is": "numpy_dtype", "parts": saver.save(numpy.lib.format.dtype_to_descr(value), "")}
    return saver.save(value, "")


def load(node: Node, loader: Loader) -> Any:
    kind = node["is"]
    if kind == "time":
        return _TIMES[node["kind"]].fromisoformat(node["text"])
    if kind == "timedelta":
        return datetime.timedelta(*node["items"])
    if kind == "decimal":
        return decimal.Decimal(node["text"])
    if kind == "slice":
        return slice(*loader.load(node["parts"]))
    if kind == "numpy_dtype":
        return numpy.lib.format.descr_to_dtype(loader.load(node["parts"]))
    return loader.load(node)
