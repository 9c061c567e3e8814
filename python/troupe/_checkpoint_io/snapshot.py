"""The shared memory through which a checkpoint goes to the worker."""

import contextlib
import math
import mmap
import os
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from .._base.errors import Misuse
from .._devices import accelerator
from .._private_apis import pytorch
from .._state.tensors import DTYPES, SPELLINGS, Copies

_GRAIN_BYTES = 1 << 20


class Snapshot:
    def __init__(self, descriptor: int, warn: Callable[[str], None]) -> None:
        self._descriptor = descriptor
        self._warn = warn
        self._memory = torch.empty(0, dtype=torch.uint8, device="cpu")
        self._pinned_for: torch.device | None = None
        self._can_pin = True
        # What the tensors were like when they were laid out, and each one's place in the memory, by its device.
        self._kinds: list[tuple[Any, ...]] | None = None
        self._groups: dict[torch.device, dict[str, Tensor]] = {}
        self._layout: list[list[Any]] = []

    def reserve(self, tensors: dict[str, Tensor]) -> None:
        """Makes room ahead of time: the first write to a page takes many times as long as a later one."""
        size = sum(tensor.nbytes for tensor in tensors.values())
        if size > len(self._memory):
            self._grow(-(-size // _GRAIN_BYTES) * _GRAIN_BYTES)
        device = next((tensor.device for tensor in tensors.values() if not tensor.is_cpu), None)
        if size and self._can_pin and self._pinned_for is None and device is not None:
            self._pin(device)

    @contextlib.contextmanager
    def writing(self, tensors: dict[str, Tensor]) -> Iterator[list[list[Any]]]:
        """Gives the name, dtype and shape of each, in the order in which they lie. A GPU copies during the block."""
        kinds = [(name, tensor.dtype, tensor.shape, tensor.device) for name, tensor in tensors.items()]
        if kinds != self._kinds:
            self._lay_out(tensors)
            self._kinds = kinds
        gpus = [device for device in self._groups if device.type != "cpu"]
        # The script may have left work on streams of its own.
        for device in gpus:
            accelerator.synchronize(device)
        with torch.no_grad():
            for device, places in sorted(self._groups.items(), key=lambda pair: pair[0] not in gpus):
                sources = [tensors[name] for name in places]
                pytorch.copy_each(list(places.values()), sources, non_blocking=self._can_pin and device in gpus)
        yield self._layout
        for device in gpus:
            accelerator.synchronize(device)

    def read(self, layout: list[list[Any]]) -> Copies:
        """What an earlier process wrote. It lasts until the next `writing`."""
        if (size := os.fstat(self._descriptor).st_size) > len(self._memory):
            self._grow(size)
        return Copies(self._places(layout))

    def _places(self, layout: list[list[Any]]) -> dict[str, Tensor]:
        places, start = {}, 0
        for name, spelling, shape in layout:
            end = start + math.prod(shape) * DTYPES[spelling].itemsize
            places[name], start = self._memory[start:end].view(DTYPES[spelling]).view(shape), end
        return places

    def _lay_out(self, tensors: dict[str, Tensor]) -> None:
        self.reserve(tensors)
        # The widest come first, so that all are aligned with no gaps.
        in_order = sorted(tensors.items(), key=lambda pair: -pair[1].element_size())
        self._layout = [[name, SPELLINGS[tensor.dtype], list(tensor.shape)] for name, tensor in in_order]
        self._groups = {}
        for name, place in self._places(self._layout).items():
            self._groups.setdefault(tensors[name].device, {})[name] = place

    def _grow(self, size: int) -> None:
        if self._pinned_for is not None:
            accelerator.unpin(self._memory, self._pinned_for)
        self._memory = self._memory.new_empty(0)
        self._pinned_for, self._kinds, self._groups = None, None, {}
        try:
            # Unlike ftruncate, this fails now if the memory is not there, and not with SIGBUS during a copy.
            os.posix_fallocate(self._descriptor, 0, size)
            mapping = mmap.mmap(self._descriptor, size, mmap.MAP_SHARED | mmap.MAP_POPULATE)
        except OSError as error:
            what = f"there is too little shared memory for a checkpoint of {size >> 20} MiB: {error.strerror}"
            raise Misuse(what, "give the job more memory, or run fewer trials at once") from None
        self._memory = torch.frombuffer(mapping, dtype=torch.uint8)
        # Each page is mapped for writing only once it has been written.
        self._memory[:: mmap.PAGESIZE].add_(0)

    def _pin(self, device: torch.device) -> None:
        fault = accelerator.pin(self._memory, device)
        self._pinned_for, self._can_pin = None if fault else device, not fault
        if fault:
            self._warn(f"the snapshot's memory could not be pinned ({fault}), so checkpoints take longer")
