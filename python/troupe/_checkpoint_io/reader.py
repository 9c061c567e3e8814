"""Reads a checkpoint: the step's own file, and the parts that it lists."""

import json
import os
from typing import Any, NamedTuple

from torch import Tensor

from .._base.errors import does_not_fit
from .._script_files.intercept import direct
from .._state import dtensor
from .tensor_file import TensorFile


class LacksOptimizers(Exception):
    """The worker has neither fetched nor verified the part that has the tensor."""


class _Block(NamedTuple):
    file: TensorFile
    start: list[int]
    whole: list[int]


class CheckpointFiles:
    """As one replica sees it. Of more replicas than saved it, each takes the place of one of those."""

    def __init__(self, path: str, rank: int, lacks_optimizers: bool = False) -> None:
        self._folder = os.path.dirname(path)
        self._files: dict[str, TensorFile] = {}
        self._unsharded: dict[str, TensorFile] = {}
        self._blocks: dict[str, dict[tuple[int, ...], _Block]] = {}
        metadata = self._open(path).metadata
        self._parts: list[list[str]] = json.loads(metadata.get("parts", "[[]]"))
        self._absent = set(json.loads(metadata.get("optimizer_parts", "[]")) if lacks_optimizers else ())
        self._parts = [[part for part in parts if part not in self._absent] for parts in self._parts]
        # A replica's own come last, since it has saved only what differs from rank 0's.
        for part in self._parts[0] + self._parts[rank % len(self._parts)]:
            metadata = metadata | self._open_part(part).metadata
        self.tree: Any = json.loads(metadata["state"])

    def close(self) -> None:
        for file in self._files.values():
            file.close()

    def read(self, name: str, into: Tensor | None = None) -> Tensor:
        if self._absent and name.startswith("optimizer."):
            raise LacksOptimizers
        if name in self._unsharded and not dtensor.is_sharded(into):
            return self._unsharded[name].read(name, into)
        blocks = self._blocks_of(name)
        if into is None:
            into = blocks[0].file.empty(name, blocks[0].whole)
        target = dtensor.local(into)
        start = dtensor.start_of(into) if dtensor.is_sharded(into) else [0] * into.dim()
        if start is None:
            raise does_not_fit(f"`{name}` is sharded in a way that troupe cannot load")
        if sum(_overlap(name, block, start, target)[0] for block in blocks) < target.numel():
            self._open_others(name)
            blocks = self._blocks_of(name)
        if sum(_copy(name, block, start, target) for block in blocks) != target.numel():
            raise does_not_fit(f"the shards of `{name}` do not make up a tensor of shape {list(into.shape)}")
        return into

    def _blocks_of(self, name: str) -> list[_Block]:
        if (file := self._unsharded.get(name)) is not None:
            return [_Block(file, [0] * len(file.shape(name)), file.shape(name))]
        return list(self._blocks[name].values())

    def _open_others(self, name: str) -> None:
        """For their shards alone."""
        own = self._unsharded
        self._unsharded = {}
        try:
            for parts in self._parts:
                for part in parts:
                    self._open_part(part)
        except FileNotFoundError:
            # A node has fetched only what a replica needs that is sharded as before.
            raise does_not_fit(f"`{name}` was sharded in another way") from None
        finally:
            self._unsharded = own

    def _open_part(self, part: str) -> TensorFile:
        path = os.path.join(self._folder, f"part-{part}.safetensors")
        return self._files.get(path) or self._open(path)

    def _open(self, path: str) -> TensorFile:
        # It is none of the script's inputs.
        with direct:
            file = self._files[path] = TensorFile(path)
        shards = json.loads(file.metadata.get("shards", "{}"))
        for name in file.names():
            if (shard := shards.get(name)) is None:
                self._unsharded[name] = file
            elif 0 not in file.shape(name) or name not in self._blocks:
                # One that several replicas hold counts once.
                block = _Block(file, shard["start"], shard["whole"])
                self._blocks.setdefault(name, {})[tuple(block.start)] = block
        return file


def _overlap(name: str, block: _Block, start: list[int], target: Tensor) -> tuple[int, list[range]]:
    """How many elements a stored block and a target at `start` share, and their places in the whole."""
    count, spans = 1, []
    for at, size, begin, length in zip(block.start, block.file.shape(name), start, target.shape, strict=True):
        spans.append(range(max(at, begin), min(at + size, begin + length)))
        count *= len(spans[-1])
    return count, spans


def _copy(name: str, block: _Block, start: list[int], target: Tensor) -> int:
    count, spans = _overlap(name, block, start, target)
    if not spans:
        block.file.read(name, target)
    elif count:
        here = tuple(slice(span.start - at, span.stop - at) for span, at in zip(spans, start, strict=True))
        rows, *rest = (slice(span.start - at, span.stop - at) for span, at in zip(spans, block.start, strict=True))
        if [len(span) for span in spans[1:]] == block.file.shape(name)[1:]:
            block.file.read(name, target[here], rows)
        else:
            target[here].copy_(block.file.read(name, None, rows)[(slice(None), *rest)])
    return count
