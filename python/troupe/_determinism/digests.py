"""Small hashes that are the same in every process, by which a replay is compared."""

import ctypes
import itertools
from collections.abc import Mapping
from typing import Any
from zlib import crc32

import torch
from torch import Tensor

from .generators import numpy

# A step's loss depends on all the rest.
_SAMPLED_BYTES, _SAMPLED_ITEMS, _DEEPEST = 256, 16, 4
_PLAIN = frozenset({bool, int, float, str, bytes})
_read = ctypes.string_at


def digest_of(batch: Any, digest: int = 1, depth: int = 0) -> int:
    """Of samples of the numbers and texts in it. Tensors on a GPU are passed over, since reading them would wait."""
    kind = type(batch)
    if kind is Tensor:
        if not batch.is_cpu or batch.layout is not torch.strided or batch.is_nested:
            return digest
        if not batch.is_contiguous():
            return crc32(ascii(batch[(slice(0, 2),) * batch.dim()].tolist()).encode(), digest)
        size = batch.nbytes
        # From the middle, since an image's edge and a text's padding are often all alike.
        skipped = max(0, size - _SAMPLED_BYTES) // 2
        return crc32(_read(batch.data_ptr() + skipped, min(size, _SAMPLED_BYTES)), digest)
    if kind in _PLAIN:
        return crc32(ascii(batch[:_SAMPLED_BYTES] if kind in (str, bytes) else batch).encode(), digest)
    if depth < _DEEPEST and isinstance(batch, list | tuple | Mapping):
        for item in itertools.islice(batch.values() if isinstance(batch, Mapping) else batch, _SAMPLED_ITEMS):
            digest = digest_of(item, digest, depth + 1)
    elif numpy and isinstance(batch, numpy.ndarray | numpy.generic) and batch.dtype.kind in "biuf":
        return crc32(batch.flat[batch.size // 2 : batch.size // 2 + _SAMPLED_ITEMS].tobytes(), digest)
    return digest
