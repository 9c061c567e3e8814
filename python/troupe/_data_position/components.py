"""The samplers, data sets and wrapped loaders that make up some data, and their generators."""

import hashlib
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, Sampler

from .._base.blame import acts_for_script
from .._determinism.generators import is_generator, is_global, reseed, state_of
from .._determinism.seeds import Stream
from .._private_apis import pytorch

_LINKS = {"sampler", "batch_sampler", "dataset", "datasets", "collate_fn", "transform", "transforms", "iterable"}
_LINKS |= {"target_transform", "loader", "dataloader", "data_loader", "base_dataloader"}
_MAX_PARTS = 1000
_MAX_DEPTH = 8


class Parts:
    def __init__(self, data: object, name: str = "data") -> None:
        self.objects: list[Any] = []
        # By a path that is the same in every process.
        self.generators: dict[str, Any] = {}
        self._seen: set[int] = set()
        self._visit(data, name, 0)

    @acts_for_script
    def set_epoch(self, epoch: int) -> None:
        for part in self.objects:
            if callable(getattr(type(part), "set_epoch", None)):
                part.set_epoch(epoch)

    def first_seeds(self) -> dict[str, int]:
        return {path: _first_seed(generator) for path, generator in self.generators.items()}

    def reseed(self, first_seeds: dict[str, int], purpose: object, number: int) -> None:
        for path, generator in self.generators.items():
            # One that a loader worker made for itself has no first seed, and takes the script's.
            reseed(generator, Stream(first_seeds.get(path, first_seeds[""]), path, purpose).at(number))

    def end_persistent_workers(self) -> None:
        """New ones are seeded for their pass, where the old would go on from a state that no checkpoint holds."""
        for part in self.objects:
            if isinstance(part, DataLoader) and vars(part).get("persistent_workers"):
                pytorch.end_persistent_workers(part)

    def _visit(self, part: object, path: str, depth: int) -> None:
        if id(part) in self._seen or depth > _MAX_DEPTH or len(self.objects) >= _MAX_PARTS:
            return
        self._seen.add(id(part))
        self.objects.append(part)
        for name, value in list(getattr(part, "__dict__", {}).items()):
            if is_generator(value):
                if id(value) not in self._seen and not is_global(value):
                    self._seen.add(id(value))
                    self.generators[f"{path}.{name}"] = value
            elif name.lstrip("_") in _LINKS and isinstance(value, list | tuple):
                for index, item in enumerate(value[:_MAX_PARTS]):
                    if hasattr(item, "__dict__"):
                        self._visit(item, f"{path}.{name}.{index}", depth + 1)
            elif isinstance(value, DataLoader | Sampler | Dataset) or (
                name.lstrip("_") in _LINKS and value is not None
            ):
                self._visit(value, f"{path}.{name}", depth + 1)


def _first_seed(generator: Any) -> int:
    if isinstance(generator, torch.Generator):
        return generator.initial_seed()
    # The others do not remember theirs.
    return int.from_bytes(hashlib.sha256(repr(state_of(generator)).encode()).digest()[:7], "little")
