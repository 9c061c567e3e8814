"""Reads a safetensors file, one tensor at a time."""

import json
import math

import torch
from torch import Tensor

from .._state.tensors import DTYPES, memory_of

_MAX_HEADER_BYTES = 256 << 20


class TensorFile:
    def __init__(self, path: str) -> None:
        self._file = open(path, "rb", buffering=0)  # noqa: SIM115
        size = int.from_bytes(self._file.read(8), "little")
        if size > _MAX_HEADER_BYTES:
            raise OSError(f"{path} claims a header of {size} bytes")
        header = bytearray(size)
        self._fill(memoryview(header), 8)
        self._entries = json.loads(header)
        self._start = 8 + size
        self.metadata: dict[str, str] = self._entries.pop("__metadata__", {})

    def close(self) -> None:
        self._file.close()

    def names(self) -> list[str]:
        return list(self._entries)

    def shape(self, name: str) -> list[int]:
        return list(self._entries[name]["shape"])

    def empty(self, name: str, shape: list[int]) -> Tensor:
        """Of that tensor's type."""
        return torch.empty(shape, dtype=DTYPES[self._entries[name]["dtype"]], device="cpu")

    def read(self, name: str, into: Tensor | None = None, rows: slice | None = None) -> Tensor:
        entry = self._entries[name]
        dtype, shape, offset = DTYPES[entry["dtype"]], tuple(entry["shape"]), entry["data_offsets"][0]
        if rows is not None:
            offset += rows.start * math.prod(shape[1:]) * dtype.itemsize
            shape = (rows.stop - rows.start, *shape[1:])
        if into is not None and _has_layout(into, dtype, shape):
            target = into
        else:
            target = torch.empty(shape, dtype=dtype, device="cpu")
        if target.numel():
            self._fill(memory_of(target), self._start + offset)
        if into is None:
            return target
        if target is not into:
            return into.copy_(target)
        # Caches that are keyed on a tensor's version have to see this write.
        torch.autograd.graph.increment_version(into)
        return into

    def _fill(self, memory: memoryview, offset: int) -> None:
        self._file.seek(offset)
        while memory:
            count = self._file.readinto(memory)
            if not count:
                raise OSError(f"{self._file.name} ends before its header says")
            memory = memory[count:]


def _has_layout(tensor: Tensor, dtype: torch.dtype, shape: tuple[int, ...]) -> bool:
    is_flat = tensor.is_cpu and tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())
    return is_flat and tensor.dtype == dtype and tensor.shape == shape and not tensor.is_inference()
