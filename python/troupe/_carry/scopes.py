"""The script's variables around its loop, and PyTorch's global switches, which behave as variables do."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterable
from types import FrameType
from typing import Any

import torch

from .._base.project_files import is_own, own_modules
from .._private_apis import bytecode, cpython, probes
from .sorts import Sort, sort_of


class Scope:
    """Some variables. `key` is the same in every process."""

    key: str

    def read(self) -> dict[str, Any]:
        raise NotImplementedError

    def write(self, values: dict[str, Any], gone: Iterable[str]) -> None:
        raise NotImplementedError

    def label(self, path: str) -> str:
        """For what is reached from one of them."""
        return path


class Variables(Scope):
    """Those of a module, or of a function that the loop runs inside."""

    def __init__(self, namespace: dict[str, Any] | FrameType, key: str, only: str | None = None) -> None:
        self._namespace = namespace
        self._place = key
        self.key = key if only is None else f"{key}:{only}"
        self._only = only
        self.left_out: Collection[str] = ()

    def everything(self) -> dict[str, Any]:
        found = self._namespace.f_locals if isinstance(self._namespace, FrameType) else self._namespace
        if self._only is not None:
            return {self._only: found[self._only]} if self._only in found else {}
        return {name: value for name, value in list(found.items()) if name[:2] != "__" and name.isidentifier()}

    def read(self) -> dict[str, Any]:
        return {name: value for name, value in self.everything().items() if name not in self.left_out}

    def write(self, values: dict[str, Any], gone: Iterable[str]) -> None:
        values = {name: value for name, value in values.items() if name not in self.left_out}
        if isinstance(self._namespace, FrameType):
            # A function's variable cannot be unbound from outside.
            return cpython.write_locals(self._namespace, values)
        self._namespace.update(values)
        for name in gone:
            self._namespace.pop(name, None)
        return None

    def label(self, path: str) -> str:
        if isinstance(self._namespace, FrameType):
            return f"{path} in {self._namespace.f_code.co_name}()"
        return path if self._place == "__main__" else f"{self._place}.{path}"


class Given(Scope):
    """What the script has given to troupe."""

    key = "given"

    def __init__(self, values: dict[str, Any]) -> None:
        self._values = values

    def read(self) -> dict[str, Any]:
        return dict(self._values)


Switch = tuple[Callable[[], Any], Callable[[Any], Any]]


def _flag(owner: object, name: str) -> Switch:
    return functools.partial(getattr, owner, name), functools.partial(setattr, owner, name)


def _of_device(get: Callable[..., Any], put: Callable[..., Any], device: str) -> Switch:
    return functools.partial(get, device), functools.partial(put, device)


_SWITCHES: dict[str, Switch] = {
    "grad": (torch.is_grad_enabled, torch.set_grad_enabled),
    "dtype": (torch.get_default_dtype, torch.set_default_dtype),
    "matmul_precision": (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    "mkldnn": _flag(torch.backends.mkldnn, "enabled"),
    "flash_attention": (torch.backends.cuda.flash_sdp_enabled, torch.backends.cuda.enable_flash_sdp),
    "math_attention": (torch.backends.cuda.math_sdp_enabled, torch.backends.cuda.enable_math_sdp),
    "efficient_attention": (
        torch.backends.cuda.mem_efficient_sdp_enabled,
        torch.backends.cuda.enable_mem_efficient_sdp,
    ),
    **{f"cudnn_{name}": _flag(torch.backends.cudnn, name) for name in ("enabled", "benchmark", "allow_tf32")},
    **{
        f"autocast_{on}": _of_device(torch.is_autocast_enabled, torch.set_autocast_enabled, on)
        for on in ("cpu", "cuda")
    },
    **{
        f"autocast_dtype_{on}": _of_device(torch.get_autocast_dtype, torch.set_autocast_dtype, on)
        for on in ("cpu", "cuda")
    },
}


class Switches(Scope):
    key = "torch"

    def read(self) -> dict[str, Any]:
        values = {}
        for name, (get, _) in _SWITCHES.items():
            # PyTorch refuses to read TF32's old switches once the script has set its new ones.
            with contextlib.suppress(RuntimeError):
                values[name] = get()
        return values

    def write(self, values: dict[str, Any], gone: Iterable[str]) -> None:
        for name, value in values.items():
            _SWITCHES[name][1](value)

    def label(self, path: str) -> str:
        return f"PyTorch's switch {path}"


def scopes_around(caller: FrameType, warn: Callable[[str], None], has_loop: bool = True) -> list[Variables]:
    """Innermost first. `caller` called troupe.steps, so its module is the script's even if that is installed."""
    frames = []
    frame: FrameType | None = cpython.caller_frame()
    while frame is not None:
        if frame.f_globals is caller.f_globals or is_own(frame.f_code.co_filename):
            frames.append(frame)
        frame = frame.f_back
    functions = [frame for frame in frames if frame.f_locals is not frame.f_globals]
    scopes = {id(frame): Variables(frame, f"{frame.f_code.co_name}() {depth}") for depth, frame in enumerate(functions)}
    for namespace in [frame.f_globals for frame in frames] + [vars(module) for module in own_modules()]:
        scopes.setdefault(id(namespace), Variables(namespace, str(namespace.get("__name__"))))
    if has_loop and probes.allows(probes.Feature.LIVENESS, warn):
        for frame in frames:
            _leave_out_dead(scopes[id(frame if frame in functions else frame.f_globals)], frame)
    return list(scopes.values())


def _leave_out_dead(scope: Variables, frame: FrameType) -> None:
    if (uses := bytecode.uses_from_loop(frame)) is None:
        return
    # An object that the script never names again may still be at work, as a hook is.
    idle = {name for name, value in scope.everything().items() if sort_of(type(value)) in _ONLY_DATA}
    scope.left_out = (uses.written | idle) - uses.live


_ONLY_DATA = (Sort.TENSOR, Sort.ARRAY, Sort.CONTAINER, Sort.TUPLE, Sort.WATCHED)
