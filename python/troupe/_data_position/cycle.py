"""A second loader, which a step reads as it likes."""

from typing import Any, Generic, TypeVar

from .._base.errors import Misuse
from .._determinism.generators import global_generators
from .._determinism.seeds import undisturbed
from .feed import END, Feed

Batch = TypeVar("Batch", covariant=True)


class Cycle(Generic[Batch]):
    """What troupe.cycle gives."""

    def __init__(self, data: Any) -> None:
        self.data = data
        self.feed: Feed | None = None

    def __iter__(self) -> "Cycle[Batch]":
        return self

    def __next__(self) -> Batch:
        if self.feed is None:
            raise Misuse("troupe.cycle is read before the loop has begun", "read it inside the loop")
        with undisturbed(global_generators()):
            self.feed.move(0)
            batch: Batch = self.feed.take()
        if batch is END:
            raise Misuse("the data of troupe.cycle has only one pass", "give it the loader itself, not an iterator")
        return batch
