"""What the user's files keep outside any module: their globals, and the attributes of their classes."""

import copy
import functools
from collections.abc import Iterator
from typing import Any

from .user_code import user_modules

_CONTAINERS = (dict, list, set)
_CACHED_FUNCTION = type(functools.cache(len))


class Globals:
    """As they are when this is made. A container is remembered one level deep."""

    def __init__(self) -> None:
        self._owners = [(name, owner, _variables(owner)) for name, owner in _owners()]
        values = [value for _, _, variables in self._owners for value in variables.values()]
        self._contents = {id(value): (value, copy.copy(value)) for value in values if type(value) in _CONTAINERS}
        functions = [getattr(value, "__func__", value) if type(value) is staticmethod else value for value in values]
        self._caches = [function for function in functions if type(function) is _CACHED_FUNCTION]

    def changed(self) -> list[str]:
        return [
            f"{name}.{key}"
            for name, owner, first in self._owners
            for key, value in _variables(owner).items()
            if key not in first or first[key] is not value or self._holds_other(value)
        ]

    def put_back(self) -> None:
        for _, owner, first in self._owners:
            now = _variables(owner)
            for key in now.keys() - first.keys():
                # An import adds a package's submodule to it only once.
                if not isinstance(now[key], type(copy)):
                    delattr(owner, key)
            for key, value in first.items():
                if key not in now or now[key] is not value:
                    setattr(owner, key, value)
        for container, contents in self._contents.values():
            container.clear()
            container.extend(contents) if isinstance(container, list) else container.update(contents)
        for function in self._caches:
            function.cache_clear()

    def _holds_other(self, value: Any) -> bool:
        return id(value) in self._contents and _identities(value) != _identities(self._contents[id(value)][1])


def _owners() -> Iterator[tuple[str, Any]]:
    for name, module in user_modules().items():
        yield name, module
        for key, value in vars(module).items():
            if isinstance(value, type) and value.__module__ == name:
                yield key, value


def _variables(owner: Any) -> dict[str, Any]:
    return {key: value for key, value in vars(owner).items() if not key.startswith("__")}


def _identities(container: Any) -> list[int]:
    return sorted(map(id, container.values() if isinstance(container, dict) else container))
