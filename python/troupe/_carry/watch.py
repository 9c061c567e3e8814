"""Notices a change in what cannot be saved, such as an iterator."""

import array
import gc
import types
import zlib
from typing import Any

from .._private_apis import cpython, pytorch
from .sorts import Sort, sort_of

_MOST_LINKS = 64


class Watch:
    def __init__(self, value: object) -> None:
        # They are held, so that no other object takes one's address.
        self._value, self._held = value, list[Any]()
        self._first = self._trace(self._held)

    def has_changed(self) -> bool:
        return self._trace([]) != self._first

    def _trace(self, held: list[Any]) -> list[object]:
        trace: list[object] = []
        for link in chain_of(self._value):
            kind = type(link)
            if kind in (bytearray, array.array):
                trace.append(zlib.crc32(link))
            elif issubclass(kind, pytorch.LOADER_ITERATOR):
                trace.append(pytorch.batches_yielded(link))
            elif kind is types.GeneratorType:
                frame = link.gi_frame
                variables = list(frame.f_locals.values()) if frame else []
                held += variables
                trace.append((frame and frame.f_lasti, list(map(id, variables))))
            else:
                trace.append(cpython.own_memory(link))
        return trace


def chain_of(iterator: object) -> list[Any]:
    """It, and the iterators that it reads from."""
    chain = [iterator]
    for link in chain:
        if not issubclass(type(link), pytorch.LOADER_ITERATOR):
            for inner in _referents(link):
                if sort_of(type(inner)) is Sort.WATCHED and len(chain) < _MOST_LINKS:
                    chain += [] if any(inner is one for one in chain) else [inner]
    return chain


def leads_to_loop(iterator: object) -> bool:
    """Whether it is the one that the loop runs over."""
    return any(type(link) is types.GeneratorType and link.gi_running for link in chain_of(iterator))


def _referents(link: object) -> list[Any]:
    found = gc.get_referents(link)
    # `zip` and `map` keep theirs in a tuple, and a generator in its frame.
    holders = [one for one in found if type(one) is types.FrameType or (type(one) is tuple and len(one) < _MOST_LINKS)]
    return found + gc.get_referents(*holders)
