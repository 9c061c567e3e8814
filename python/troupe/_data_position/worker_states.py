"""Follows the generators of a DataLoader's workers, which run on from batch to batch, and starts workers from there.

Each worker sends its generators' state along with each batch.
"""

import collections
import contextlib
import copy
import functools
import gc
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from .._determinism.generators import host_generators
from .._private_apis import loaders, pytorch
from .._state import draws
from .._state.decode import Loader
from .._state.encode import Node, Saver
from .components import Parts
from .sources import length_of

# For each worker. None is that of one which has made nothing yet.
States = list[bytes | None]
# No loader reads further ahead.
_TASKS_NOTED = 4096


@dataclass
class Start:
    """How a loader begins a pass that was under way."""

    states: States
    # Whether its workers had made an earlier pass. Such a loader draws no seed for them.
    is_warm: bool = False
    # So many of the first batches are not made, and come as None.
    skipped: int = 0
    # The indices of the latest batches that are made in this process, by task.
    rows: dict[int, Any] = field(default_factory=dict)


@dataclass
class Workers:
    """Those of one iterator. With none, it stands for the process itself."""

    signature: str
    can_skip: bool
    ahead: int
    latest: States
    first: Start
    # Each task's number, its worker, and the state after it.
    recent: collections.deque[tuple[int, int, bytes]] = field(default_factory=collections.deque)
    is_heard: bool = True
    rows: dict[int, Any] = field(default_factory=dict)

    def start_at(self, task: int) -> Start | None:
        """None if the batches before cannot be passed over."""
        count = len(self.latest)
        states = list(self.first.states)
        before = {number: state for number, _, state in self.recent}
        for number in range(max(task - count, self.first.skipped), task):
            if number not in before:
                return None
            states[number % count] = before[number]
        can_skip = self.can_skip and self.is_heard and task >= self.first.skipped
        return Start(states, self.first.is_warm, task) if can_skip else None


@dataclass
class _Tagged:
    batch: Any
    worker: int
    state: bytes | None
    rows: Any

    def pin_memory(self) -> "_Tagged":
        return _Tagged(pytorch.pinned(self.batch), self.worker, self.state, self.rows)


class _Fetcher:
    def __init__(self, inner: Any, dataset: Any, start: Start) -> None:
        self._inner, self._skipped, self._rows = inner, start.skipped, start.rows
        self._tells_rows = _notes_rows and not isinstance(dataset, IterableDataset)
        self._worker = worker = get_worker_info()
        self._task, self._stride = (worker.id, worker.num_workers) if worker else (0, 1)
        if worker:
            self._generators = [*host_generators(), *Parts(dataset).generators.values()]
            draws.thaw(self._generators, start.states[worker.id] if start.states else None)

    def fetch(self, indices: Any) -> Any:
        is_made, self._task = self._task >= self._skipped, self._task + self._stride
        batch = self._inner.fetch(indices) if is_made else None
        rows = indices if self._tells_rows else None
        if self._worker is None:
            _note_rows(self._rows, self._task - 1, rows)
            return batch
        return _Tagged(batch, self._worker.id, draws.frozen(self._generators) if is_made else None, rows)


def note_rows() -> None:
    """Of each batch from now on, for an autopsy."""
    global _notes_rows
    _notes_rows = True


def _note_rows(known: dict[int, Any], task: int, rows: Any) -> None:
    if rows is not None:
        known[task] = copy.copy(rows)
        known.pop(task - _TASKS_NOTED, None)


# One for each of the next passes of the loader that is starting, which its workers inherit. None leaves it alone.
_starts: list[Start] | None = None
_of_iterator: "weakref.WeakKeyDictionary[Any, Workers]" = weakref.WeakKeyDictionary()
# The states that a checkpoint has for persistent workers, until their loader is next read.
_waiting: dict[str, list[States]] = {}
# While a recorded pass opens: what it has opened, and how each of the next is to begin.
_opened: list[Workers] | None = None
_planned: list[Start] = []
_notes_rows = False
_as_at_fork: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext


@functools.cache
def follow() -> None:
    """From now on."""
    plain = DataLoader.__iter__

    @functools.wraps(plain)
    def iterate(loader: DataLoader[Any]) -> Any:
        is_followed = (_opened is not None or loader.persistent_workers) and get_worker_info() is None
        return _open(loader, plain) if is_followed else plain(loader)

    DataLoader.__iter__ = iterate  # type: ignore[method-assign]
    loaders.wrap_fetchers(_wrap)
    loaders.hear_workers(_hear)


class Noting:
    """Of the loaders that begin a pass inside the block. `planned` is used up by those.

    Persistent workers have a copy of the data as it was when they first started, which `as_at_fork` brings back.
    """

    def __init__(
        self,
        opened: list[Workers] | None,
        planned: list[Start],
        as_at_fork: Callable[[], contextlib.AbstractContextManager[Any]],
    ) -> None:
        self._other = opened, planned, as_at_fork

    def __enter__(self, *_: object) -> None:
        global _opened, _planned, _as_at_fork
        self._other, (_opened, _planned, _as_at_fork) = (_opened, _planned, _as_at_fork), self._other

    __exit__ = __enter__


def save(saver: Saver, busy: list[Workers]) -> Node:
    """Of persistent workers that are between two passes."""
    found = [(signature, states, True) for signature, all_states in _waiting.items() for states in all_states]
    for iterator, workers in list(_of_iterator.items()):
        if workers.signature and not any(workers is one for one in busy):
            loaders.await_workers(iterator)
            found.append((workers.signature, workers.latest, workers.is_heard))
    return [
        {"signature": signature, "is_known": is_known, "states": draws.save(states, f"troupe.workers.{index}", saver)}
        for index, (signature, states, is_known) in enumerate(found)
    ]


def restore(nodes: Node, loader: Loader, lose: Callable[[str], None], recorded: list[Any]) -> None:
    """Those of the `recorded` loaders start when they are next read."""
    _waiting.clear()
    for node in nodes:
        _waiting.setdefault(node["signature"], []).append(draws.load(node["states"], loader))
        if not node["is_known"]:
            lose("persistent workers that were not forked cannot be given back their generators")
    if not nodes:
        return
    lasting = [
        one for one in gc.get_objects() if issubclass(type(one), DataLoader) and vars(one).get("persistent_workers")
    ]
    signatures = list(map(_signature_of, lasting))
    later = {id(one) for part in recorded for one in Parts(part).objects}
    for one, signature in zip(lasting, signatures, strict=True):
        # Of several that are alike, those that the loop reads show themselves when they are next read.
        if _waiting.get(signature) and signatures.count(signature) == 1 and id(one) not in later:
            _warm_up(one, Start(_waiting[signature].pop(0), True))


def _signature_of(loader: DataLoader[Any]) -> str:
    """The same in every process. It is empty unless its workers outlive a pass."""
    rows = None if isinstance(loader.dataset, IterableDataset) else length_of(loader.dataset)
    kinds = (type(one).__qualname__ for one in (loader.dataset, loader.sampler, loader.batch_sampler))
    return f"{' '.join(kinds)} {rows} {loader.batch_size} {loader.num_workers}" if loader.persistent_workers else ""


def _open(loader: DataLoader[Any], plain: Callable[[Any], Any]) -> Any:
    start = _planned.pop(0) if _planned else None
    if start is None and (waiting := _waiting.get(_signature_of(loader))):
        start = Start(waiting.pop(0), True)
    if start is not None and start.is_warm:
        _warm_up(loader, start)
    elif start is not None:
        _end_workers(loader)
    lasting = loaders.lasting_iterator(loader)
    was_warm = lasting is not None and lasting in _of_iterator
    begun = start or Start([])
    with _starting([begun]):
        iterator = plain(loader)
    workers = _of_iterator[iterator] if was_warm else _new_workers(loader, iterator, start)
    workers.first = Start(list(workers.latest), was_warm, start.skipped if start else 0)
    workers.recent.clear()
    workers.rows = begun.rows
    if _opened is not None:
        _opened.append(workers)
    return iterator


def _new_workers(loader: DataLoader[Any], iterator: Any, start: Start | None) -> Workers:
    count = loader.num_workers
    ahead = count * (loader.prefetch_factor or 0)
    is_by_index = not isinstance(loader.dataset, IterableDataset) and getattr(loader, "in_order", True)
    # In this process, nothing would bring the data set's own generators up to date.
    can_skip = is_by_index and (count > 0 or not Parts(loader.dataset).generators)
    states: States = list(start.states) if start and start.states else [None] * count
    workers = Workers(_signature_of(loader), can_skip, ahead, states, Start(states))
    workers.recent = collections.deque(maxlen=2 * (ahead + count) + 8)
    if count:
        _of_iterator[iterator] = workers
    return workers


def _warm_up(loader: DataLoader[Any], start: Start) -> None:
    _end_workers(loader)
    with _as_at_fork(), _starting([Start([]), start]):
        _new_workers(loader, loaders.start_idle_workers(loader), start)


def _end_workers(loader: DataLoader[Any]) -> None:
    if (iterator := loaders.lasting_iterator(loader)) is not None:
        _of_iterator.pop(iterator, None)
        pytorch.end_persistent_workers(loader)


@contextlib.contextmanager
def _starting(starts: list[Start]) -> Iterator[None]:
    global _starts
    _starts = starts
    try:
        yield
    finally:
        _starts = None


def _wrap(fetcher: Any, dataset: Any) -> Any:
    worker = get_worker_info()
    if _starts is None or (worker is not None and worker.dataset is not dataset):
        return fetcher
    return _Fetcher(fetcher, dataset, _starts.pop(0) if _starts else Start([]))


def _hear(iterator: Any, task: Any, made: Any) -> Any:
    workers = _of_iterator.get(iterator)
    if not isinstance(made, _Tagged):
        if workers is not None and loaders.is_batch(task, made):
            workers.is_heard = False
        return made
    if workers is not None and made.state is not None:
        workers.latest[made.worker] = made.state
        workers.recent.append((task, made.worker, made.state))
        _note_rows(workers.rows, task, made.rows)
    return made.batch
