"""Turns values into nodes of JSON. An object of the baseline is saved as its path, and a new one once."""

import array
import collections
import contextlib
import enum
import functools
import sys
import types
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._determinism.generators import numpy
from .._private_apis import pytorch
from .._state.encode import Node, Saver, Unsaveable, class_name, find_class
from . import arrays, atoms
from .baseline import Baseline, Known, is_output, part_in_c
from .contents import fields_of, items_of
from .sorts import Sort, base_of, is_own_function, sort_of

_AS_THEY_ARE = frozenset({type(None), bool, int})
_PACKED = {float: ("d", torch.float64), int: ("q", torch.int64)}
_LEAST_PACKED, _DEEPEST_TUPLE = 32, 64
# What counts as much as one object.
_ITEMS_AN_OBJECT, _LETTERS_AN_OBJECT = 8, 128


class Uncarriable(Exception):
    """`culprit` is None where the fault is the size."""

    def __init__(self, culprit: object, why: str, is_harmless: bool = False) -> None:
        super().__init__(why)
        self.culprit, self.why, self.is_harmless = culprit, why, is_harmless


@dataclass
class Room:
    objects: float
    size: float

    def take(self, objects: float, size: float = 0) -> None:
        self.objects, self.size = self.objects - objects, self.size - size
        if min(self.objects, self.size) < 0:
            raise Uncarriable(None, "has grown past what troupe carries by itself")


class Encoder:
    def __init__(self, baseline: Baseline, saver: Saver, adopt: Callable[[Uncarriable], Known | None]) -> None:
        """`adopt` may take what cannot be carried into the baseline."""
        self._baseline, self._saver, self._adopt = baseline, saver, adopt
        self.room = Room(0, 0)
        # What the names of the next tensors start with.
        self.name = ""
        # The objects of the baseline that new values refer to.
        self.reached: list[Known] = []
        self._new: list[Any] = []
        self._numbers: dict[int, int] = {}
        self._described = 0

    @contextlib.contextmanager
    def whole_or_not_at_all(self) -> Iterator[None]:
        count, room = len(self._new), vars(self.room).copy()
        try:
            with self._saver.tentatively():
                yield
        except (Uncarriable, Unsaveable) as fault:
            for value in self._new[count:]:
                del self._numbers[id(value)]
            del self._new[count:]
            self._described = count
            vars(self.room).update(room)
            raise (
                fault if isinstance(fault, Uncarriable) else Uncarriable(None, "is of a kind that cannot be saved")
            ) from None

    def take_new(self) -> dict[str, Node]:
        """Describes the new objects that have been referred to since the last call, by their numbers."""
        nodes = {}
        while self._described < len(self._new):
            number, self._described = self._described, self._described + 1
            nodes[str(number)] = self._describe(self._new[number])
        return nodes

    def value(self, value: Any, depth: int = 0) -> Node:
        kind = type(value)
        if kind is int and value in self._baseline.known:
            return {"is": "id", "of": self._reference(self._baseline.known[value])}
        if kind in _AS_THEY_ARE:
            return value
        sort = sort_of(kind)
        if isinstance(value, enum.Enum) and value.name in kind.__members__:
            return {"is": "member", "class": self.value(kind), "name": value.name}
        if sort is Sort.ATOM:
            if kind in (str, bytes):
                self.room.take(len(value) / _LETTERS_AN_OBJECT)
            return atoms.save(value, self._saver)
        if (known := self._baseline.known.get(id(value))) is not None:
            return self._reference(known)
        if id(value) in self._numbers:
            return {"is": "new", "number": self._numbers[id(value)]}
        self.room.take(1)
        try:
            return self._unknown(value, sort, depth)
        except Uncarriable as fault:
            if fault.culprit is not value or (known := self._adopt(fault)) is None:
                raise
            return self._reference(known)

    def sequence(self, items: list[Any], first: list[Any] | None = None) -> Node:
        """Those that were among the `first` items are saved as their places there."""
        if len(items) < _LEAST_PACKED:
            return {"items": [self.value(item) for item in items]}
        kinds = set(map(type, items))
        if len(kinds) == 1 and kinds <= _PACKED.keys() and items[0] not in self._baseline.known:
            with contextlib.suppress(OverflowError):
                return {"packed": self._packed(items, *_PACKED[kinds.pop()])}
        if first:
            places = dict(zip(map(id, first), range(len(first)), strict=True))
            picks = [places.get(id(item), -1) for item in items]
            rest = [item for item, pick in zip(items, picks, strict=True) if pick < 0]
            return {"picks": self._packed(picks, *_PACKED[int]), "rest": self.sequence(rest)}
        self.room.take(len(items) / _ITEMS_AN_OBJECT)
        return {"items": [self.value(item) for item in items]}

    def elements(self, value: Any) -> Node:
        """Of a tensor or an array, under a name that is not checked for NaN."""
        size = arrays.place_of(value)[1] if arrays.has_elements(value) else 0
        if not isinstance(value, Tensor):
            self.room.take(0, size)
            return self._saver.array(value, self.name, "state")
        self.room.take(0, 0 if size and self._saver.name_of(value) else size)
        return self._saver.tensor(value.detach(), self.name, "state")

    def random_state(self, generator: Any) -> Node:
        return self._saver.generator(generator, self.name, "state")

    def _reference(self, known: Known) -> Node:
        self.reached.append(known)
        return {"is": "known", "path": known.path(), **({"is_output": True} if is_output(known.value) else {})}

    def _unknown(self, value: Any, sort: Sort, depth: int) -> Node:
        kind = type(value)
        if id(value) in self._baseline.rules.closed or is_output(value):
            raise Uncarriable(value, f"holds a {kind.__name__}", is_harmless=True)
        if depth > _DEEPEST_TUPLE:
            raise Uncarriable(None, "is nested too deeply")
        if self._saver.has_saved(value):
            return {"is": "of_state", "node": self._saver.save(value, "")}
        if sort is Sort.TUPLE:
            items = [self.value(item, depth + 1) for item in items_of(value)[1]]
            self.room.take(len(items) / _ITEMS_AN_OBJECT)
            return {"is": "tuple", "class": None if kind is tuple else self.value(kind), "parts": items}
        if sort is Sort.CLASS and value.__module__ in self._baseline.modules and find_class(class_name(value)) is value:
            return {"is": "class", "name": class_name(value)}
        if sort is Sort.FUNCTION and is_own_function(value) and value.__closure__ is None:
            defaults = self.value((value.__defaults__, value.__kwdefaults__), depth + 1)
            return {"is": "function", "code": code_key(value.__code__, value.__globals__), "defaults": defaults}
        if (place := library_place_of(value)) is not None:
            return {"is": "library", "place": place}
        if sort is Sort.METHOD and value.__func__ is getattr(type(value.__self__), value.__name__, None):
            return {"is": "method", "of": self.value(value.__self__, depth + 1), "name": value.__name__}
        if kind is functools.partial:
            return {"is": "partial", "parts": self.value((value.func, value.args, *value.keywords.items()), depth + 1)}
        if sort is Sort.WEAK and kind.__module__ == "weakref" and value() is not None:
            return {"is": "weak", "of": self.value(value(), depth + 1)}
        self._check_can_be_made(value, sort)
        self._numbers[id(value)] = len(self._new)
        self._new.append(value)
        return {"is": "new", "number": self._numbers[id(value)]}

    def _check_can_be_made(self, value: Any, sort: Sort) -> None:
        kind = type(value)
        is_plain = sort in (Sort.INSTANCE, Sort.CONTAINER) and not hasattr(kind, "__del__")
        if is_plain and (held := part_in_c(value, fields_of(value) or {})) is not None:
            raise Uncarriable(value, f"holds a {kind.__name__}, which has a part in C", is_output(held))
        if issubclass(kind, torch.optim.Optimizer) or not (
            is_plain
            or sort in (Sort.TENSOR, Sort.GENERATOR)
            or (numpy and kind is numpy.ndarray and not value.dtype.hasobject)
        ):
            what = f"class {value.__name__}" if sort is Sort.CLASS else kind.__name__
            raise Uncarriable(value, f"has come to hold a {what}, which cannot be saved")

    def _describe(self, value: Any) -> Node:
        kind = type(value)
        sort = sort_of(kind)
        if sort is Sort.GENERATOR:
            return {"generator": self.random_state(value)}
        if sort in (Sort.TENSOR, Sort.ARRAY):
            node = self._view(value) or {"elements": self.elements(value)}
            if (
                sort is Sort.TENSOR
                and (kind is not Tensor or value.requires_grad)
                and "mesh" not in node.get("elements", ())
            ):
                settings = pytorch.settings_of(value) if value.is_leaf else {}
                node |= {"class": self.value(kind), "fields": self._fields(settings)}
            return node
        # As with the usual `self.__dict__ = self`.
        is_own_table = bool(kind.__dictoffset__) and object.__getattribute__(value, "__dict__") is value
        node = {"class": self.value(kind), "fields": None if is_own_table else self._fields(fields_of(value) or {})}
        if sort is Sort.CONTAINER:
            keys, items = items_of(value)
            node |= {"keys": None if keys is None else self.sequence(keys), "items": self.sequence(items)}
            if base_of(kind) is collections.deque:
                node["maxlen"] = value.maxlen
            if base_of(kind) is collections.defaultdict:
                node["factory"] = self.value(value.default_factory)
        return node

    def _fields(self, fields: dict[str, Any]) -> Node:
        return {name: self.value(one) for name, one in fields.items() if type(name) is str}

    def _view(self, value: Any) -> Node:
        """A write to it has to reach the array that it is a view of."""
        whole = self._whole_of(value)
        if whole is None or whole.value.dtype != value.dtype:
            return None
        if isinstance(value, Tensor):
            offset, strides = value.storage_offset() - whole.value.storage_offset(), value.stride()
        else:
            offset, strides = arrays.place_of(value)[0] - arrays.place_of(whole.value)[0], value.strides
        return {"view": self._reference(whole), "offset": offset, "shape": [*value.shape], "strides": [*strides]}

    def _whole_of(self, value: Any) -> Known | None:
        if isinstance(value, Tensor):
            return self._by_storage.get(pytorch.storage_identity(value)) if _is_flat(value) else None
        whole = self._baseline.known.get(id(value.base))
        is_usable = whole is not None and whole.sort is Sort.ARRAY and whole.value.flags.c_contiguous
        return whole if is_usable else None

    @functools.cached_property
    def _by_storage(self) -> dict[int, Known]:
        # One that has other memory now would not have it in a new process.
        tensors = [one for one in self._baseline.known.values() if one.sort is Sort.TENSOR and _is_flat(one.value)]
        steady = [one for one in tensors if one.address == one.value.data_ptr()]
        return {pytorch.storage_identity(one.value): one for one in sorted(steady, key=lambda one: one.value.numel())}

    def _packed(self, numbers: list[Any], code: str, dtype: torch.dtype) -> Node:
        return self.elements(torch.frombuffer(array.array(code, numbers), dtype=dtype))


def library_place_of(function: Any) -> list[str] | None:
    """Only for one that just computes, such as a loss, so that a checkpoint can name no function that acts."""
    is_in_c = sort_of(type(function)) is Sort.CONSTANT
    name = getattr(function, "__name__", "") if is_in_c or type(function) is types.FunctionType else ""
    for module in ("torch.nn.functional", *(("torch", "math", "numpy") if is_in_c else ())):
        if name and vars(sys.modules.get(module, types)).get(name) is function:
            return [module, name]
    return None


def code_key(code: types.CodeType, namespace: dict[str, Any]) -> list[Any]:
    constants = [one for one in code.co_consts if type(one) in (int, float, str)]
    return [namespace["__name__"], code.co_name, zlib.crc32(code.co_code + repr((code.co_names, constants)).encode())]


def _is_flat(tensor: Tensor) -> bool:
    return type(tensor) in (Tensor, torch.nn.Parameter) and arrays.has_elements(tensor)
