"""Watches every operation of a step, and follows each value that is not finite back to where it first appeared."""

import functools
import linecache
import math
import os
import re
from collections.abc import Callable
from types import FrameType
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from .._base.project_files import PACKAGE
from .._private_apis import cpython
from .._protocol.frames import Origin
from .values import fault_in, tensors_in

_MACHINERY = (f"{PACKAGE}/", f"{os.path.dirname(torch.__file__)}/", "<")
# A loss goes to one of these.
_LAST_USES = frozenset({"backward", "item", "__float__"})
_SYMBOLS = {"truediv": "div", "rtruediv": "div", "rdiv": "div", "getitem": "indexing", "setitem": "assignment"}


class _Site(NamedTuple):
    module: str
    file: str
    line: int
    function: str


class _Taint(NamedTuple):
    origin: Origin
    # An infinity that the code asks for, as a mask does, is no fault until it turns into NaN.
    may_be_meant: bool


class Observation(TorchFunctionMode):
    """`names` has the modules' by id."""

    def __init__(self, names: dict[int, str], is_paused: Callable[[], bool]) -> None:
        super().__init__()
        self._names, self._is_paused, self._pid = names, is_paused, os.getpid()
        self._taints: Any = WeakIdKeyDictionary()
        self._first: Origin | None = None
        self._of_loss: Origin | None = None
        self._of_gradient: Origin | None = None

    def origin(self, has_bad_loss: bool) -> Origin | None:
        found = [self._of_loss, self._first] if has_bad_loss else [self._of_gradient, self._first]
        known = [one for one in found if one is not None]
        return next((one for one in known if one["kind"] != "elsewhere"), known[0] if known else None)

    def note_bad_gradient(self, name: str, value: str) -> None:
        """Of a parameter, as its optimizer finds it."""
        if self._of_gradient is None and self._first is None:
            self._of_gradient = {"kind": "gradient", "value": value, "operation": name, "module": "", "place": None}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        # A loader's workers inherit the mode.
        if self._is_paused() or os.getpid() != self._pid or "empty" in name:
            return func(*args, **kwargs)
        if name in _LAST_USES and self._of_loss is None:
            taints = [self._taints.get(one) for one in tensors_in(args[:1])]
            self._of_loss = next((one.origin for one in taints if one is not None), None)
        result = func(*args, **kwargs)
        writes_in_place = result is None and (name == "__setitem__" or (name.endswith("_") and not name.endswith("__")))
        for output in tensors_in(args[:1] if writes_in_place else result):
            self._look_at(output, name, [*args, *kwargs.values()])
        return result

    def _look_at(self, output: Tensor, name: str, arguments: list[Any]) -> None:
        if output.grad_fn is not None:
            self._watch_gradients(output.grad_fn)
        if not (value := fault_in(output)):
            self._taints.pop(output, None)
            return
        # An attribute, such as `grad`, is only handed over.
        inputs = [output] if name == "__get__" else [one for one in tensors_in(arguments) if one is not output]
        taints = [self._taints.get(one) or self._from_elsewhere(one, name) for one in inputs]
        found = [one for one in [*taints, self._taints.get(output)] if one is not None]
        taint = min(found, key=lambda one: one.may_be_meant, default=None)
        if taint is None or (taint.may_be_meant and value == "NaN"):
            is_asked_for = any(isinstance(one, float) and not math.isfinite(one) for one in arguments)
            taint = _Taint(_origin("output", value, name, self._site()), is_asked_for and value != "NaN")
            if self._first is None and not taint.may_be_meant:
                self._first = taint.origin
        self._taints[output] = taint

    def _from_elsewhere(self, tensor: Tensor, name: str) -> _Taint | None:
        value = fault_in(tensor)
        return _Taint(_origin("elsewhere", value, name, self._site()), value != "NaN") if value else None

    def _watch_gradients(self, last: Any) -> None:
        """One call may have added several nodes to the graph."""
        waiting, site = [last], None
        while waiting:
            node = waiting.pop()
            if node is None or not node.next_functions or "troupe" in node.metadata:
                continue
            node.metadata["troupe"], site = True, site or self._site()
            node.register_hook(functools.partial(self._after_gradient, node.name(), site))
            waiting += [earlier for earlier, _ in node.next_functions]

    def _after_gradient(self, node: str, site: _Site, made: Any, given: Any) -> None:
        if self._of_gradient is None and (value := next(filter(None, map(fault_in, tensors_in(made))), "")):
            self._of_gradient = _origin("gradient", value, re.sub(r"Backward\d*$", "", node).lower(), site)

    def _site(self) -> _Site:
        """The innermost module that is running, and the innermost line that is not PyTorch's own."""
        module, place = "", None
        frame: FrameType | None = cpython.caller_frame()
        while frame is not None and not (module and place):
            code = frame.f_code
            if place is None and not code.co_filename.startswith(_MACHINERY):
                place = code.co_filename, frame.f_lineno, code.co_name
            if not module and code.co_name == "forward" and isinstance(owner := frame.f_locals.get("self"), nn.Module):
                module = self._names.get(id(owner), type(owner).__name__)
            frame = frame.f_back
        return _Site(module, *(place or ("", 0, "")))


def _origin(kind: Literal["output", "gradient", "elsewhere"], value: str, name: str, site: _Site) -> Origin:
    operation = name.strip("_").removeprefix("foreach_")
    text = linecache.getline(site.file, site.line).strip()[:200]
    return {
        "kind": kind,
        "value": value,
        "operation": _SYMBOLS.get(operation, operation),
        "module": site.module,
        "place": {"file": site.file, "line": site.line, "function": site.function, "text": text} if site.file else None,
    }
