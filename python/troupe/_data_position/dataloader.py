"""A DataLoader over a map-style data set, with each batch made under a seed of its own."""

import copy
import functools
import itertools
import marshal
import zlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    Dataset,
    DistributedSampler,
    IterableDataset,
    MapDataPipe,
)

from .._base.blame import acts_for_script
from .._determinism.digests import digest_of
from .._determinism.seeds import Stream, seed_all, seed_host, undisturbed
from .._devices import accelerator
from .._private_apis import pytorch
from .._state.encode import is_stateful
from .components import Parts
from .sources import Source, skip

# The sampler is run for this many batches at a time, under a seed for each stretch. What it draws then does not depend
# on how far ahead the workers are, and an endless one still works.
_STRETCH = 64
# No loader reads further ahead.
_BATCHES_NOTED = 4096

# The pass, the batch's number over all passes, and its indices.
Order = tuple[int, int, Any]


def is_map_loader(data: Any) -> bool:
    if not isinstance(data, DataLoader):
        return False
    kind = type(data)
    if kind.__name__ == "StatefulDataLoader" and kind.__module__.startswith("torchdata."):
        # Its own state leaves out its workers' generators, so it is used only where the parts have state to keep.
        is_usual = not any(is_stateful(part) for part in Parts(data).objects[1:])
    else:
        is_usual = pytorch.iterates_as_usual(kind)
    return is_usual and not isinstance(data.dataset, IterableDataset | MapDataPipe)


class _Maker(Dataset[Any]):
    """Makes whole batches, in this process or in a worker."""

    def __init__(self, loader: DataLoader[Any], first_seeds: dict[str, int], rank: int) -> None:
        self.dataset: Any = loader.dataset
        self.collate_fn = loader.collate_fn
        self._is_batched = loader.batch_sampler is not None
        self._start_worker = loader.worker_init_fn
        self._first_seeds = first_seeds
        self._rank = rank
        self._seeds = Stream(first_seeds[""], rank, "batch")
        self._parts: Parts | None = None
        self._epoch: int | None = None

    def start_worker(self, worker: int) -> None:
        # The script's own code expects to find its data set there.
        pytorch.show_in_worker_info(self.dataset)
        if self._start_worker is not None:
            self._start_worker(worker)

    def __getitem__(self, order: Order) -> Any:
        epoch, number, indices = order
        parts = self._find_parts()
        if epoch != self._epoch:
            # A persistent worker has its own copy of the data set.
            self._epoch = epoch
            parts.set_epoch(epoch)
        seed_host(self._seeds.at(number))
        parts.reseed(self._first_seeds, self._rank, number)
        batch = self._make(indices)
        _share(batch)
        return batch

    def make_here(self, order: Order) -> Any:
        _, number, indices = order
        parts = self._find_parts()
        seed_all(self._seeds.at(number))
        if not parts.generators:
            return self._make(indices)
        # The script may draw from them too, and a worker would have left them alone.
        with undisturbed(parts.generators.values()):
            parts.reseed(self._first_seeds, self._rank, number)
            return self._make(indices)

    def _find_parts(self) -> Parts:
        if self._parts is None:
            self._parts = Parts(self)
        return self._parts

    @acts_for_script
    def _make(self, indices: Any) -> Any:
        if not self._is_batched:
            return self.collate_fn(self.dataset[indices])
        if getattr(self.dataset, "__getitems__", None):
            return self.collate_fn(self.dataset.__getitems__(indices))
        return self.collate_fn([self._row(index) for index in indices])

    @acts_for_script
    def _row(self, index: Any) -> Any:
        return self.dataset[index]


def _share(batch: Any, depth: int = 0) -> None:
    """The worker's queue would do this on another thread, where a full /dev/shm loses the batch and hangs the loop."""
    if type(batch) is torch.Tensor:
        if batch.is_cpu and batch.layout is torch.strided and not batch.is_nested:
            batch.share_memory_()
    elif isinstance(batch, dict | list | tuple) and depth < 4:
        for item in batch.values() if isinstance(batch, dict) else batch:
            _share(item, depth + 1)


def _digest_of_indices(drawn: list[Any], digest: int) -> int:
    try:
        return zlib.crc32(marshal.dumps(drawn, 2), digest)
    except ValueError:
        return functools.reduce(lambda so_far, indices: digest_of(indices, so_far), drawn, digest)


def _own_copy(indices: Any) -> Any:
    return list(indices) if type(indices) is list else indices


def _as_it_is(batch: Any) -> Any:
    return batch


class _Orders:
    """The sampler of the loader that troupe runs. It is pointed at each pass in turn."""

    orders: Iterator[Order] = iter(())

    def __iter__(self) -> Iterator[Order]:
        return self.orders


class MapLoader(Source):
    can_seek = True

    def __init__(self, data: Any, rank: int) -> None:
        super().__init__(data, rank)
        self._orders = _Orders()
        self._loader: DataLoader[Any] | None = None
        # For each stretch of this pass, a digest of the indices up to its end.
        self._digests: list[int] = []
        self._rows: dict[int, Any] = {}

    def open(self, epoch: int, first: int, offset: int, mark: Any) -> Iterator[Any]:
        self.parts.set_epoch(epoch)
        self._digests = []
        orders: Iterator[Order]
        if self.taken_up is not None and self.taken_up[0] == epoch:
            _, start, rows = self.taken_up
            orders = ((epoch, first + start + at, one) for at, one in enumerate(self.batches_after(epoch, rows)))
            offset -= start
        else:
            orders = self._sample(epoch, first)
        if self.notes_rows:
            orders = map(self._note_rows, orders)
        if self.data.num_workers == 0:
            batches = map(self._maker().make_here, skip(orders, offset))
            if self.data.pin_memory and accelerator.available_type() != "cpu":
                return map(pytorch.pinned, batches)
            return batches
        # The workers start before the sampler does, whatever the offset.
        self._orders.orders = itertools.islice(orders, offset, None)
        if self._loader is None:
            self._loader = self._make_loader()
        return iter(self._loader)

    def rows_of(self, batch: int) -> Any:
        return self._rows.get(batch)

    def drawn_through(self, offset: int) -> list[int] | None:
        stretches = -(-offset // _STRETCH)
        return [stretches * _STRETCH, self._digests[stretches - 1]] if 0 < stretches <= len(self._digests) else None

    @property
    def awaits_workers(self) -> bool:
        return self._loader is None and self.data.num_workers > 0 and self.data.persistent_workers

    def start_workers(self) -> None:
        if self.awaits_workers:
            self.parts.set_epoch(0)
            self._orders.orders, self._loader = iter(()), self._make_loader()
            iter(self._loader)

    def shared_batch_size(self) -> int | None:
        batches = self.data.batch_sampler
        sampler: Any = batches.sampler if type(batches) is BatchSampler else None
        is_usual = getattr(type(sampler), "__iter__", None) is DistributedSampler.__iter__
        return batches.batch_size if is_usual else None

    def batches_after(self, epoch: int, rows: int) -> list[list[int]]:
        """This replica's share of what is left of a pass, of which all replicas together have had so many rows."""
        batches = self.data.batch_sampler
        sampler, alone = batches.sampler, copy.copy(batches.sampler)
        alone.num_replicas, alone.rank, alone.epoch = 1, 0, epoch
        alone.num_samples = alone.total_size = len(sampler.dataset)
        order, replicas = list(alone), sampler.num_replicas
        left = order[rows:]
        if sampler.drop_last:
            del left[len(left) - len(left) % replicas :]
        else:
            left += itertools.islice(itertools.cycle(order), -len(left) % replicas)
        return list(BatchSampler(left[sampler.rank :: replicas], batches.batch_size, batches.drop_last))

    def close(self) -> None:
        self._loader = None

    def _note_rows(self, order: Order) -> Order:
        self._rows[order[1]] = order[2]
        self._rows.pop(order[1] - _BATCHES_NOTED, None)
        return order

    def _maker(self) -> _Maker:
        return _Maker(self.data, self.first_seeds, self.rank)

    def _make_loader(self) -> DataLoader[Any]:
        maker = self._maker()
        same = ("num_workers", "pin_memory", "timeout", "multiprocessing_context", "prefetch_factor")
        return DataLoader(
            maker,
            batch_size=None,
            sampler=self._orders,
            collate_fn=_as_it_is,
            worker_init_fn=maker.start_worker,
            generator=torch.Generator(torch.get_default_device()).manual_seed(self.first_seeds[""]),
            persistent_workers=self.data.persistent_workers,
            **{name: getattr(self.data, name) for name in same},
        )

    @acts_for_script
    def _sample(self, epoch: int, first: int) -> Iterator[Order]:
        seeds = Stream(self.first_seeds[""], "pass", epoch)
        sampler = None
        for stretch in itertools.count():
            with undisturbed(self.parts.generators.values()):
                self.parts.reseed(self.first_seeds, ("pass", epoch), stretch)
                seed_all(seeds.at(stretch))
                if sampler is None:
                    sampler = iter(self.data.sampler if self.data.batch_sampler is None else self.data.batch_sampler)
                # A sampler may yield one list again and again, refilled.
                drawn = list(map(_own_copy, itertools.islice(sampler, _STRETCH)))
            self._digests.append(_digest_of_indices(drawn, self._digests[-1] if self._digests else 1))
            for index, indices in enumerate(drawn):
                yield epoch, first + stretch * _STRETCH + index, indices
            if len(drawn) < _STRETCH:
                return
