"""The script's variables around its loop."""

from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

from .._base.project_files import is_own, own_modules
from .._private_apis import cpython


@dataclass(frozen=True)
class Scope:
    """A function that the loop runs inside, or a module."""

    frame: FrameType | None
    names: dict[str, Any]

    def variables(self) -> dict[str, Any]:
        found = self.names if self.frame is None else self.frame.f_locals
        return {name: value for name, value in list(found.items()) if name.isidentifier() and name[:2] != "__"}

    def label(self, name: str) -> str:
        if self.frame is not None:
            return f"{name} (a local of {self.frame.f_code.co_name})"
        module = self.names.get("__name__")
        return name if module == "__main__" else f"{name} (a global of {module})"


def own_frames(caller: FrameType) -> list[FrameType]:
    """Innermost first. `caller` called troupe.steps, so its module is the script's even if that is installed."""
    frames = []
    frame: FrameType | None = cpython.caller_frame()
    while frame is not None:
        if frame.f_globals is caller.f_globals or is_own(frame.f_code.co_filename):
            frames.append(frame)
        frame = frame.f_back
    return frames


class Variables:
    def __init__(self, caller: FrameType) -> None:
        self.frames = own_frames(caller)
        self.scopes = [Scope(frame, {}) for frame in self.frames if frame.f_locals is not frame.f_globals]
        namespaces = [frame.f_globals for frame in self.frames]
        namespaces += map(vars, own_modules())
        self.scopes += [Scope(None, names) for names in {id(names): names for names in namespaces}.values()]

    def __iter__(self) -> Iterator[tuple[Scope, str, Any]]:
        for scope in self.scopes:
            for name, value in scope.variables().items():
                yield scope, name, value

    def name_of(self, value: object, otherwise: str) -> str:
        return next((f"`{name}`" for _, name, one in self if one is value), otherwise)
