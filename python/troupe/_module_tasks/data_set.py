"""A `data.NAME.python`."""

import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset, default_collate

from .seeding import seed_all
from .user_code import callable_in
from .values import moved, text_of


class DataSet:
    def __init__(self, function: str) -> None:
        file, _, name = function.rpartition(":")
        make = callable_in(file, name)
        # The same in every job and trial, and another for each function, so that two random data sets differ.
        seed_all(zlib.crc32(name.encode()))
        self.items = make()
        if isinstance(self.items, IterableDataset) or not hasattr(self.items, "__len__"):
            raise TypeError(f"{function} must return a map-style dataset, with __len__ and __getitem__")
        self.collate = getattr(self.items, "collate_fn", default_collate)

    def rows(self) -> int:
        return len(self.items)

    def gather(self, rows: list[int], device: str) -> tuple[Any, Any, list[Any], Any]:
        """The inputs, the targets, the items that they were collated from, and the targets before they were moved."""
        many = getattr(self.items, "__getitems__", None)
        items = many(rows) if many else [self.items[row] for row in rows]
        collated = self.collate(items)
        parts = collated if isinstance(collated, list | tuple) else [collated]
        if len(parts) > 2:
            raise TypeError(f"an item has {len(parts)} parts; make it (inputs, targets), where each may be a tuple")
        inputs, targets = parts[0], parts[1] if len(parts) == 2 else None
        if device == "cpu":
            return inputs, targets, items, targets
        return moved(inputs, device), moved(targets, device), items, targets

    @staticmethod
    def references(items: list[Any]) -> list[bytes]:
        return [text_of(item[-1]) if isinstance(item, list | tuple) and len(item) > 1 else b"" for item in items]

    @staticmethod
    def content(items: list[Any]) -> bytes:
        def raw(value: Any) -> Iterator[bytes]:
            if isinstance(value, torch.Tensor):
                yield value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes()
            elif isinstance(value, np.ndarray | np.generic):
                yield value.tobytes()
            elif isinstance(value, Mapping | list | tuple):
                for item in value.values() if isinstance(value, Mapping) else value:
                    yield from raw(item)
            elif isinstance(value, str | int | float):
                yield repr(value).encode()

        return b"".join(raw(items))
