"""Turns what encoder.py wrote back into values."""

import collections
import functools
import sys
import types
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from .._determinism import generators
from .._determinism.generators import numpy
from .._private_apis import cpython
from .._state.decode import Loader
from .._state.encode import Node, find_class
from . import atoms
from .baseline import Baseline
from .contents import write_fields, write_items
from .encoder import code_key, library_place_of
from .sorts import Sort, base_of, is_own_function, is_own_module, sort_of


class Missing(Exception):
    """A value refers to something that this process does not have."""

    def __init__(self, is_output: bool = False) -> None:
        self.is_output = is_output


class Decoder:
    def __init__(self, baseline: Baseline, loader: Loader) -> None:
        self._baseline, self._loader = baseline, loader
        self._new: dict[int, Any] = {}

    def make_new(self, nodes: dict[str, Node]) -> None:
        """All are made before any is filled, since they may refer to each other."""
        try:
            made = [(self._new.setdefault(int(number), self._make(node)), node) for number, node in nodes.items()]
            for value, node in made:
                if node.get("fields"):
                    write_fields(value, {name: self.value(one) for name, one in node["fields"].items()})
            # Only now, since a key's hash may depend on its fields.
            for value, node in made:
                if "items" in node:
                    write_items(value, node["keys"] and self.sequence(node["keys"]), self.sequence(node["items"]))
                if "factory" in node:
                    value.default_factory = self.value(node["factory"])
        except Missing:
            for number in nodes:
                self._new.pop(int(number), None)
            raise

    def value(self, node: Node) -> Any:
        if not isinstance(node, dict):
            return node
        kind = node["is"]
        if kind == "known":
            if (known := self._baseline.find(node["path"])) is None:
                raise Missing(node.get("is_output", False))
            return known.value
        if kind == "new":
            if node["number"] not in self._new:
                raise Missing
            return self._new[node["number"]]
        if kind == "id":
            return id(self.value(node["of"]))
        if kind == "member":
            return self._found(getattr(self.value(node["class"]), "__members__", {}).get(node["name"]))
        if kind == "library":
            function = getattr(sys.modules.get(node["place"][0]), node["place"][1], None)
            return self._found(function if library_place_of(function) else None)
        if kind == "of_state":
            return self._loader.load(node["node"])
        if kind == "class":
            return self._found(found if isinstance(found := find_class(node["name"]), type) else None)
        if kind == "tuple":
            return self._tuple(self.value(node["class"]) or tuple, [self.value(one) for one in node["parts"]])
        if kind == "function":
            return self._function(node)
        if kind == "method":
            owner = self.value(node["of"])
            return types.MethodType(getattr(type(owner), node["name"]), owner)
        if kind == "partial":
            function, arguments, *options = self.value(node["parts"])
            return functools.partial(function, *arguments, **dict(options))
        return weakref.ref(self.value(node["of"])) if kind == "weak" else atoms.load(node, self._loader)

    def sequence(self, node: Node, first: list[Any] | None = None) -> list[Any]:
        if "packed" in node:
            return list(self._loader.load(node["packed"]).tolist())
        if "items" in node:
            return [self.value(one) for one in node["items"]]
        picks, rest = self._loader.load(node["picks"]).tolist(), iter(self.sequence(node["rest"]))
        if first is None or max(picks) >= len(first):
            raise Missing
        return [next(rest) if pick < 0 else first[pick] for pick in picks]

    @staticmethod
    def _found(value: Any) -> Any:
        if value is None:
            raise Missing
        return value

    def _make(self, node: Node) -> Any:
        if "generator" in node:
            return self._loader.load(node["generator"])
        kind: Any = self.value(node.get("class"))
        if "view" in node or "elements" in node:
            value = self._view(node) if "view" in node else self._loader.load(node["elements"])
            if kind in (None, Tensor):
                return value
            return nn.Parameter(value, requires_grad=False) if kind is nn.Parameter else value.as_subclass(kind)
        if sort_of(kind) not in (Sort.INSTANCE, Sort.CONTAINER) or hasattr(kind, "__del__"):
            raise Missing
        base: Any = base_of(kind)
        value = base.__new__(kind)
        if node["fields"] is None:
            object.__setattr__(value, "__dict__", value)
        if base is collections.deque:
            base.__init__(value, maxlen=node["maxlen"])
        return value

    def _view(self, node: Node) -> Any:
        whole, shape, strides = self.value(node["view"]), node["shape"], node["strides"]
        try:
            if isinstance(whole, Tensor):
                return whole.detach().as_strided(shape, strides, whole.storage_offset() + node["offset"])
            return numpy.ndarray(shape, whole.dtype, whole, node["offset"], strides)
        except (RuntimeError, TypeError, ValueError):
            raise Missing from None

    @staticmethod
    def _tuple(kind: Any, items: list[Any]) -> Any:
        if sort_of(kind) is not Sort.TUPLE:
            raise Missing
        base: Any = base_of(kind)
        return base.__new__(kind, items) if cpython.is_written_in_python(kind) else kind(items)

    def _function(self, node: Node) -> Any:
        """Only from code that the script has, so a checkpoint brings none of its own."""
        for code, namespace in self._codes():
            if code.co_name == node["code"][1] and not code.co_freevars and code_key(code, namespace) == node["code"]:
                function = types.FunctionType(code, namespace)
                function.__defaults__, function.__kwdefaults__ = self.value(node["defaults"])
                return function
        raise Missing

    def _codes(self) -> Iterator[tuple[types.CodeType, dict[str, Any]]]:
        functions = [one.value for one in self._baseline.known.values() if one.sort is Sort.FUNCTION]
        pending = [(one.__code__, one.__globals__) for one in functions if is_own_function(one)]
        frame: types.FrameType | None = cpython.caller_frame()
        while frame is not None:
            pending.append((frame.f_code, frame.f_globals))
            frame = frame.f_back
        for code, namespace in pending:
            if is_own_module(namespace.get("__name__")):
                yield code, namespace
                pending += [(one, namespace) for one in code.co_consts if type(one) is types.CodeType]


def restore_elements(array: Any, node: Node, loader: Loader) -> None:
    if isinstance(array, Tensor) != (node["is"] == "tensor"):
        raise Missing
    if not isinstance(array, Tensor):
        saved = loader.load(node)
        if saved.size != array.size:
            raise Missing
        array[...] = saved.reshape(array.shape)
        return
    dtype = getattr(torch, node["dtype"])
    if list(array.shape) != node["shape"] or not (
        array.dtype == dtype or (dtype.is_floating_point and array.is_floating_point())
    ):
        array.data = torch.empty(node["shape"], dtype=dtype, device=array.device)
    loader.fill(node, array)


def restore_random_state(generator: Any, node: Node, loader: Loader) -> None:
    if not generators.is_generator(generator):
        raise Missing
    loader.generator(node, generator)
