"""Replaces methods and functions, for good or for a while."""

import functools
from collections.abc import Callable
from typing import Any

_ABSENT = object()


def wrap(holder: Any, name: str, wrapper: Callable[..., Any]) -> Callable[[], None]:
    """`wrapper` gets the plain function, and then the arguments. Returns what undoes that."""
    plain, own = getattr(holder, name), vars(holder).get(name, _ABSENT)

    @functools.wraps(plain)
    def wrapped(*arguments: Any, **options: Any) -> Any:
        return wrapper(plain, *arguments, **options)

    setattr(holder, name, wrapped)
    return lambda: delattr(holder, name) if own is _ABSENT else setattr(holder, name, own)
