"""Tells whether a tensor's or an array's elements have changed, and takes them back."""

import bisect
import ctypes
import zlib
from typing import Any

import torch
from torch import Tensor

from .._determinism.generators import numpy
from .._script_files.intercept import direct
from .._state.dtensor import local
from .._state.tensors import is_dense, memory_of, overlaps_itself

MOST_COPIED, _MOST_COPIED_IN_ALL = 1 << 20, 64 << 20
# Words that lie this far apart are added up. It is a prime, so that no rows that change places keep their sums.
_WIDTH, _HEIGHT = 1021, 512
_SAMPLES = 8


def has_elements(array: Any) -> bool:
    """Whether they lie in memory that a step could write to."""
    if isinstance(array, Tensor):
        block = local(array)
        return is_dense(block) and not overlaps_itself(block)
    return bool(array.flags.writeable) and not array.dtype.hasobject and not isinstance(array, numpy.memmap)


def place_of(array: Any) -> tuple[int, int]:
    """The address of its first element, and its size."""
    if isinstance(array, Tensor):
        block = local(array)
        return block.data_ptr(), block.nbytes
    return array.__array_interface__["data"][0], array.nbytes


def checksum(array: Any) -> int:
    """As fast as memory is read, and on the device that has the elements."""
    if place_of(array)[1] < 8 * _WIDTH * 8:
        return zlib.crc32(_copy_of(array))
    flat = _bytes_of(array)
    start = -flat.storage_offset() % 8
    blocks = max(0, len(flat) - start) // (8 * _WIDTH * _HEIGHT)
    rows = (max(0, len(flat) - start) // (8 * _WIDTH)) % _HEIGHT
    middle, end = start + 8 * _WIDTH * _HEIGHT * blocks, start + 8 * _WIDTH * (_HEIGHT * blocks + rows)
    pieces = [flat[:start], flat[end:]]
    if blocks:
        pieces.append(flat[start:middle].view(torch.int64).view(blocks, _HEIGHT, _WIDTH).sum(1))
    if rows:
        pieces.append(flat[middle:end].view(torch.int64).view(rows, _WIDTH).sum(0))
    total = 0
    for piece in pieces:
        on_host = piece.cpu()
        total = zlib.crc32(memory_of(on_host), total) if piece.numel() else total
    return total


def samples_of(array: Any) -> list[float]:
    """A few elements, to tell whether another process has made about the same. Empty if they are no numbers."""
    if isinstance(array, Tensor):
        if array.is_complex() or local(array) is not array or not array.is_cpu or not array.numel():
            return []
        places = torch.arange(_SAMPLES, device="cpu") * (array.numel() - 1) // (_SAMPLES - 1)
        return (
            array.detach()[torch.unravel_index(places, array.shape or (1,))[: array.dim()]].double().flatten().tolist()
        )
    if array.dtype.kind not in "biuf" or not array.size:
        return []
    return [float(array.flat[index * (array.size - 1) // (_SAMPLES - 1)]) for index in range(_SAMPLES)]


class FirstElements:
    """Those that an array had. It keeps a copy of a small one, and of a large one a checksum."""

    def __init__(self, array: Any, is_copied: bool) -> None:
        self._array = array
        self._form = _form_of(array)
        self._copy = _copy_of(array) if is_copied else None
        self._checksum = None if is_copied else checksum(array)
        # As it was last found.
        self.has_changed = False
        # Whether it is worth a copy before a checkpoint overwrites it.
        self.is_needed_again = False

    @property
    def is_small(self) -> bool:
        return self._checksum is None

    @property
    def can_go_back(self) -> bool:
        return self._copy is not None

    def look(self) -> bool:
        array = self._array
        if _form_of(array) != self._form:
            self.has_changed = True
        elif self._checksum is not None:
            self.has_changed = checksum(array) != self._checksum
        else:
            self.has_changed = _copy_of(array) != self._copy
        return self.has_changed

    def before_overwriting(self) -> None:
        if self.is_needed_again and self._copy is None and not self.has_changed:
            self._copy = _copy_of(self._array)
        self.has_changed = True

    def go_back(self) -> None:
        array, (shape, dtype, _) = self._array, self._form
        assert self._copy is not None
        if not isinstance(array, Tensor):
            array[...] = numpy.resize(numpy.frombuffer(self._copy, dtype), array.shape)
        else:
            block = local(array)
            if _form_of(array) != self._form:
                block.data = torch.empty(shape, dtype=dtype, device=self._form[2])
            if self._copy:
                with torch.inference_mode(block.is_inference()), torch.no_grad():
                    block.detach().copy_(torch.frombuffer(bytearray(self._copy), dtype=dtype).view(shape))
        self.has_changed = False


class ArrayShelf:
    """One record for each array, however many walks come upon it."""

    def __init__(self) -> None:
        self._records: dict[int, FirstElements | None] = {}
        self._room = _MOST_COPIED_IN_ALL
        self._file_edges: list[int] | None = None

    def record(self, array: Any) -> FirstElements | None:
        """None for one that is not looked at. The caller keeps the array alive."""
        if id(array) not in self._records:
            self._records[id(array)] = self._make(array) if has_elements(array) else None
        return self._records[id(array)]

    def _make(self, array: Any) -> FirstElements | None:
        address, size = place_of(array)
        is_copied = size <= min(MOST_COPIED, self._room)
        self._room -= size * is_copied
        return FirstElements(array, is_copied) if is_copied or not self._is_in_file(address) else None

    def _is_in_file(self, address: int) -> bool:
        """Reading a memory map could take hours."""
        if self._file_edges is None:
            with direct, open("/proc/self/maps", "rb") as maps:
                rows = [line.split(maxsplit=5) for line in maps]
            mapped = (
                row[0]
                for row in rows
                if row[5:] and row[5][:1] == b"/" and not row[5].startswith((b"/dev/", b"/memfd"))
            )
            self._file_edges = [int(edge, 16) for span in mapped for edge in span.split(b"-")]
        return bisect.bisect_right(self._file_edges, address) % 2 == 1


def _form_of(array: Any) -> tuple[Any, Any, Any]:
    block = local(array) if isinstance(array, Tensor) else array
    return block.shape, block.dtype, block.device if isinstance(array, Tensor) else None


def _copy_of(array: Any) -> bytes:
    if not isinstance(array, Tensor):
        return bytes(numpy.asarray(array).tobytes())
    block = local(array)
    if not (block.is_cpu and block.is_contiguous()):
        block = block.detach().cpu().contiguous()
    return ctypes.string_at(block.data_ptr(), block.nbytes)


def _bytes_of(array: Any) -> Tensor:
    """In the order in which they lie, so that a transposed one needs no copy."""
    if not isinstance(array, Tensor):
        return torch.from_numpy(numpy.asarray(array).ravel("K").view(numpy.uint8))
    block = local(array).detach().resolve_conj().resolve_neg()
    return (
        block.permute(sorted(range(block.dim()), key=block.stride, reverse=True))
        .contiguous()
        .view(-1)
        .view(torch.uint8)
    )
