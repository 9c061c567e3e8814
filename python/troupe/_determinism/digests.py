"""Small hashes that are the same in every process, by which a replay is compared."""

import ctypes
import itertools
from collections.abc import Mapping
from typing import Any
from zlib import crc32

import torch
from torch import Tensor

from .generators import numpy

# Reading all of a large batch would cost more than a step can spare, and its loss depends on the rest.
_SAMPLED_BYTES, _SUMMED_BYTES, _SAMPLED_ITEMS, _DEEPEST = 1024, 64 << 10, 16, 4
_PLAIN = frozenset({bool, int, float, str, bytes})
_SEQUENCES = (list, tuple)
_Sample = ctypes.c_char * _SAMPLED_BYTES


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
        if size <= _SAMPLED_BYTES:
            return crc32(ctypes.string_at(start, size), digest) if size else digest
        # From the middle, since an image's edge and a text's padding are often all alike. A sum knows no order.
        digest = crc32(_Sample.from_address(start + (size - _SAMPLED_BYTES) // 2), digest)
        return (digest + _sum_of_rows(batch, size)) & 0xFFFFFFFF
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


def _sum_of_rows(batch: Tensor, size: int) -> int:
    """Of its bits as whole numbers, which add up alike in any order. Each row of a large one has its share."""
    if batch.is_quantized or batch.is_conj() or batch.is_neg():
        return 0
    rows, kind = len(batch), torch.int64
    if (size // rows | batch.storage_offset() * batch.element_size()) % kind.itemsize:
        kind = torch.uint8
    words, share = batch.detach().view(rows, -1).view(kind), max(1, _SUMMED_BYTES // rows // kind.itemsize)
    if (width := words.shape[1]) > share:
        words = words.narrow(1, (width - share) // 2, share)
    total = int(words.sum())
    return total ^ (total >> 32)
