"""Which objects in the state were there from the start."""

import weakref
from collections.abc import Callable
from typing import Any

from torch import Tensor

from .._determinism.generators import numpy


class Originals:
    """The objects that the state held when it was first walked, each under a path that is the same in every process.

    Only these are restored in place, since the script may hold them in variables too. Whatever came later is made anew:
    a tensor that a step left in a dict may be a view of the data set, which a copy into it would spoil.
    """

    def __init__(self) -> None:
        self.is_open = True
        self._paths: dict[int, str] = {}
        self._objects: dict[str, Callable[[], Any]] = {}

    def note(self, value: object, path: str) -> str | None:
        """The path of an original. While this is open, anything becomes one."""
        found = self.path_of(value)
        if found is not None or not self.is_open:
            return found
        while path in self._objects:
            path += "'"
        self.put(path, value)
        return path

    def put(self, path: str, value: object) -> None:
        # A large first value that the script has dropped should not live on.
        is_large = isinstance(value, Tensor) or (numpy and isinstance(value, numpy.ndarray))
        self._objects[path] = weakref.ref(value) if is_large else lambda: value
        self._paths[id(value)] = path

    def path_of(self, value: object) -> str | None:
        path = self._paths.get(id(value))
        return path if path is not None and self._objects[path]() is value else None

    def get(self, path: str | None) -> Any:
        return self._objects[path]() if path in self._objects else None

    def all(self) -> list[Any]:
        return [get() for get in self._objects.values()]
