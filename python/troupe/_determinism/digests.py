"""Small hashes that are the same in every process, by which a replay is compared."""

import ctypes
import itertools
from collections.abc import Mapping
from typing import Any
from zlib import crc32

from torch import Tensor

from .generators import numpy

# Reading all of a large batch would cost more than a step can spare, and its loss depends on the rest.
_WHOLE_BYTES, _FEWEST_WORDS, _MOST_WORDS, _SAMPLED_ITEMS, _DEEPEST = 8192, 256, 8192, 16, 4
_PLAIN = frozenset({bool, int, float, str, bytes})
_SEQUENCES = (list, tuple)
# Long enough for any tensor. Reading its memory directly takes a tenth of the time that PyTorch's operations do.
_Words = ctypes.c_uint64 * (1 << 40)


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
        if size <= _WHOLE_BYTES:
            return crc32(ctypes.string_at(start, size), digest) if size else digest
        # A few words of every row. An odd stride moves them about, since an image's edge is often all alike.
        stride = size // 8 // min(max(4 * batch.shape[0], _FEWEST_WORDS), _MOST_WORDS) | 1
        return crc32(memoryview(_Words.from_address(start))[: size // 8 : stride].tobytes(), digest)
    if batch is None or depth > _DEEPEST:
        return digest
    if isinstance(batch, _SEQUENCES):
        for item in batch[:_SAMPLED_ITEMS]:
            digest = digest_of(item, digest, depth + 1)
        return digest
    if kind in _PLAIN:
        return crc32(ascii(batch[:_WHOLE_BYTES] if kind in (str, bytes) else batch).encode(), digest)
    if isinstance(batch, Mapping):
        return digest_of(list(itertools.islice(batch.values(), _SAMPLED_ITEMS)), digest, depth)
    if numpy and isinstance(batch, numpy.ndarray | numpy.generic) and batch.dtype.kind in "biuf":
        return crc32(batch.flat[batch.size // 2 : batch.size // 2 + _SAMPLED_ITEMS].tobytes(), digest)
    return digest
