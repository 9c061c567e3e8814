"""Small hashes that are the same in every process, by which a replay is compared."""

import ctypes
import itertools
from collections.abc import Mapping
from typing import Any
from zlib import crc32

from torch import Tensor

from .generators import numpy

# A step's loss depends on all the rest.
_SAMPLED_BYTES, _SAMPLED_ITEMS, _DEEPEST = 256, 16, 4
_PLAIN = frozenset({bool, int, float, str, bytes})
_SEQUENCES = (list, tuple)
_SAMPLES = [ctypes.c_char * size for size in range(_SAMPLED_BYTES + 1)]


def digest_of(batch: Any, digest: int = 1, depth: int = 0) -> int:
    """Of samples of the numbers and texts in it. Tensors on a GPU are passed over, since reading them would wait."""
    kind = type(batch)
    if kind is Tensor:
        try:
            if not batch.is_cpu:
                return digest
            if not batch.is_contiguous():
                return crc32(ascii(batch[(slice(0, 2),) * batch.dim()].tolist()).encode(), digest)
            size, start = batch.nbytes, batch.data_ptr()
        except RuntimeError:
            # It is sparse or nested.
            return digest
        if size > _SAMPLED_BYTES:
            # From the middle, since an image's edge and a text's padding are often all alike.
            size, start = _SAMPLED_BYTES, start + (size - _SAMPLED_BYTES) // 2
        return crc32(_SAMPLES[size].from_address(start), digest) if size else digest
    if batch is None or depth > _DEEPEST:
        return digest
    if isinstance(batch, _SEQUENCES):
        for item in batch[:_SAMPLED_ITEMS]:
            digest = digest_of(item, digest, depth + 1)
        return digest
    if kind in _PLAIN:
        return crc32(ascii(batch[:_SAMPLED_BYTES] if kind in (str, bytes) else batch).encode(), digest)
    if isinstance(batch, Mapping):
        return digest_of(list(itertools.islice(batch.values(), _SAMPLED_ITEMS)), digest, depth)
    if numpy and isinstance(batch, numpy.ndarray | numpy.generic) and batch.dtype.kind in "biuf":
        return crc32(batch.flat[batch.size // 2 : batch.size // 2 + _SAMPLED_ITEMS].tobytes(), digest)
    return digest
