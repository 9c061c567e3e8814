"""A loader that runs as it would without troupe, and of which enough is noted to open its pass again alike."""

import collections
import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, Generic, TypeVar

from .._base.blame import acts_for_script
from .._base.host import Host, Loss
from .._carry.arrays import ArrayShelf
from .._carry.ignored import Ignored
from .._carry.pass_memory import PassMemory
from .._determinism.digests import digest_of
from .._determinism.generators import HostStates, global_generators, host_generators
from .._determinism.seeds import undisturbed
from .._private_apis import probes
from .._protocol.control_page import LOADING, STEP
from .._state import draws
from .._state.decode import Loader
from .._state.encode import Node, Saver
from . import worker_states
from .components import Parts
from .sources import length_of
from .worker_states import Start, Workers

Batch = TypeVar("Batch", covariant=True)

# A wrapper may read ahead, so the last few batches are really made again. The very last shows that all is as it was.
_MADE_AGAIN, _STATES_KEPT = 2, 5
_MOST_BYTES = 256 << 20


@dataclass
class _Reading:
    """One run through the data, from its `iter`."""

    at_opening: bytes | None
    taken: int = 0
    last_digest: int = 0
    # The host's generators before the first fetch, in which a sampler draws its order, and before the latest.
    before_first: bytes | None = None
    before_latest: collections.deque[Any] = field(default_factory=collections.deque)
    opened: list[Workers] = field(default_factory=list)
    # How its loaders began, and for a lone one how it could begin near where it stands. Both come from a checkpoint.
    starts: list[Start] | None = None
    shortcut: Start | None = None


class Recorded(Generic[Batch]):
    """`iter` begins an epoch, and `next` gives its batches. After a restore, `next` goes on in the saved epoch."""

    def __init__(self, data: Iterable[Batch], *, parts: list[Any] | None = None, apart: Iterable[object] = ()) -> None:
        """`parts` are the loaders inside it, if it is a wrapper. Those may refer to `apart`, which is not theirs."""
        probes.require(probes.Feature.RECORDED_DATA)
        worker_states.follow()
        self.data, self.parts = data, parts or [data]
        # Of the epoch under way.
        self.length = length_of(data)
        # How many batches were handed out in it, and how many were handed out or skipped in all.
        self.given = self.behind = 0
        inner = (one for part in self.parts for one in Parts(part).objects)
        self._has_persistent_workers = any(getattr(one, "__dict__", {}).get("persistent_workers") for one in inner)
        closed = Ignored().along_with([self, *apart])
        self._memory = PassMemory(self.parts, False, "troupe.pass.0", closed, ArrayShelf(), _MOST_BYTES)
        # Besides at the pass's opening: when persistent workers were forked, and at a first fetch that came much later.
        self._at_fork = self._memory.for_another_moment("troupe.pass.1")
        self._at_late_fetch = self._memory.for_another_moment("troupe.pass.2")
        self._is_opened_early = False
        self._host_states = HostStates()
        self._reading: _Reading | None = None
        self._batches: Iterator[Batch] | None = None
        self._goal, self._digest, self._is_short = 0, 1, False
        self._host: Host | None = None
        self._waited_secs = 0.0
        # It gets each batch, with the indices of its rows.
        self.sink: Callable[[Any, Any], None] | None = None
        # For data that hands out something more with each batch.
        self.batch_in: Callable[[Any], Any] = lambda item: item

    def __iter__(self) -> "Recorded[Batch]":
        self._open()
        self.length, self.given, self._is_short = length_of(self.data), 0, False
        return self

    def __next__(self) -> Batch:
        if self._reading is None:
            raise StopIteration
        if self._batches is None:
            self._open_again(self._reading)
        if self.behind < self._goal:
            self._skip()
        # An epoch keeps its length, so one that has lost batches to a rollback takes more from a new pass.
        asked_at = perf_counter()
        wraps = self._is_short and self.given < (self.length or 0)
        batch = self._fetch(wraps) if self.sink is None else self._fetch_and_show(wraps, self.sink)
        self._waited_secs += perf_counter() - asked_at
        self.given, self.behind = self.given + 1, self.behind + 1
        self._reading.last_digest = digest_of(batch)
        self._digest = (31 * self._digest + self._reading.last_digest) & 0xFFFFFFFF
        return batch

    def close(self) -> None:
        """The epoch is over, whether or not the data is."""
        self._reading = self._batches = None

    def report_to(self, host: Host) -> None:
        self._host = host

    def jump_to(self, behind: int) -> None:
        self._goal = max(self._goal, behind)

    def take_digest_and_wait(self) -> tuple[int, float]:
        """Of the batches since the last call."""
        taken, self._digest, self._waited_secs = (self._digest, self._waited_secs), 1, 0.0
        return taken

    def save(self, saver: Saver) -> Node:
        reading = self._reading
        node = {"behind": self.behind, "given": self.given, "length": self.length, "is_short": self._is_short}
        node["workers"] = worker_states.save(saver, reading.opened if reading else [])
        node["at_fork"] = self._at_fork.save(saver)
        if reading is None:
            return node
        if self._batches is not None:
            self._plan_starts(reading)
        latest = [one if isinstance(one, bytes) else draws.packed(one) for one in reading.before_latest]
        starts = [*(reading.starts or ()), *filter(None, [reading.shortcut])]
        return node | {
            "taken": reading.taken,
            "last_digest": reading.last_digest,
            "generators": draws.save([reading.at_opening, reading.before_first, *latest], "troupe.pass.draws", saver),
            "memory": self._memory.save(saver),
            "at_late_fetch": self._at_late_fetch.save(saver),
            "has_shortcut": reading.shortcut is not None,
            "starts": [
                [draws.save(one.states, f"troupe.pass.workers.{index}", saver), one.is_warm, one.skipped]
                for index, one in enumerate(starts)
            ],
        }

    def restore(self, node: Node, loader: Loader) -> None:
        """It takes effect at the next fetch."""
        is_untouched = self._reading is not None and not self.behind and not node["behind"]
        self.behind, self.given, self.length = node["behind"], node["given"], node["length"]
        self._goal, self._digest, self._is_short = 0, 1, node["is_short"]
        if is_untouched:
            return
        self._at_fork.restore(node["at_fork"], loader.source)
        self._is_opened_early = False
        self.close()
        if "taken" not in node:
            return
        at_opening, first, *latest = draws.load(node["generators"], loader)
        starts = [Start(draws.load(states, loader), is_warm, skipped) for states, is_warm, skipped in node["starts"]]
        shortcut = starts.pop() if node["has_shortcut"] else None
        self._reading = _Reading(at_opening, node["taken"], node["last_digest"], first, collections.deque(latest))
        self._reading.starts, self._reading.shortcut = starts, shortcut
        self._memory.restore(node["memory"], loader.source)
        self._at_late_fetch.restore(node["at_late_fetch"], loader.source)

    @acts_for_script
    def _open(self) -> None:
        self._memory.note_opening()
        self._at_late_fetch.forget_opening()
        if self._has_persistent_workers and not self._at_fork.has_opening:
            self._at_fork.note_opening()
        self._is_opened_early = self._host is None
        self._reading = _Reading(draws.frozen(global_generators()))
        with worker_states.Noting(self._reading.opened, [], self._as_at_fork):
            self._batches = iter(self.data)

    def _as_at_fork(self) -> contextlib.AbstractContextManager[Any]:
        return self._at_fork.as_when_opened(lambda: None)

    @acts_for_script
    def _fetch(self, wraps: bool) -> Batch:
        reading, batches = self._reading, self._batches
        assert reading is not None
        assert batches is not None
        states = self._host_states.read()
        if not reading.taken:
            reading.before_first = draws.packed(states)
            if self._is_opened_early:
                self._at_late_fetch.note_opening()
        try:
            with worker_states.Noting(reading.opened, [], self._as_at_fork):
                batch = next(batches)
        except StopIteration:
            if not (wraps and reading.taken):
                raise
            self._open()
            return self._fetch(wraps=False)
        reading.taken += 1
        reading.before_latest.append(states)
        if len(reading.before_latest) > _STATES_KEPT + sum(one.ahead for one in reading.opened[:1]):
            reading.before_latest.popleft()
        return batch

    def _fetch_and_show(self, wraps: bool, sink: Callable[[Any, Any], None]) -> Batch:
        with self._loading():
            batch = self._fetch(wraps)
        assert self._reading is not None
        opened, task = self._reading.opened, self._reading.taken - 1
        sink(self.batch_in(batch), opened[0].rows.get(task) if len(opened) == 1 else None)
        return batch

    def _skip(self) -> None:
        self._is_short = True
        with self._loading():
            while self.behind < self._goal:
                self._fetch(wraps=True)
                self.behind += 1

    @staticmethod
    def _plan_starts(reading: _Reading) -> None:
        known = reading.starts or []
        reading.starts = [*known, *(one.first for one in reading.opened[len(known) :])]
        is_lone = len(reading.opened) == 1 and reading.taken > _MADE_AGAIN
        reading.shortcut = reading.opened[0].start_at(reading.taken - _MADE_AGAIN) if is_lone else None

    def _open_again(self, reading: _Reading) -> None:
        with self._loading(), undisturbed(global_generators()):
            if reading.shortcut is not None:
                # What wraps the loader may not put up with batches that are None.
                with contextlib.suppress(Exception):
                    if self._replay(reading, [reading.shortcut]):
                        return
            if not self._replay(reading, list(reading.starts or ())) and self._host is not None:
                text = "the data has given other batches for this epoch than it did before"
                fix = "shuffle a stream with a generator of its own, or in the loader's workers"
                self._host.report_loss(self._host.control[STEP], Loss("data_order", "the data", text, fix))

    @acts_for_script
    def _replay(self, reading: _Reading, starts: list[Start]) -> bool:
        """Returns whether it has come to the same batch."""
        first_kept = reading.taken - len(reading.before_latest)
        states = {0: reading.before_first} | dict(enumerate(reading.before_latest, first_kept))
        reading.opened, batch = [], None
        with contextlib.ExitStack() as stack:
            catch_up = stack.enter_context(self._memory.as_when_opened(lambda: None))
            stack.enter_context(worker_states.Noting(reading.opened, starts, self._as_at_fork))
            draws.thaw(global_generators(), reading.at_opening)
            self._batches = iter(self.data)
            if self._at_late_fetch.has_opening:
                stack.enter_context(self._at_late_fetch.as_when_opened(lambda: None))
            for number in range(reading.taken):
                if number == max(1, reading.taken - _MADE_AGAIN - 1):
                    catch_up()
                draws.thaw(host_generators(), states.get(number))
                batch = next(self._batches, None)
        return not reading.taken or digest_of(batch) == reading.last_digest

    @contextlib.contextmanager
    def _loading(self) -> Iterator[None]:
        control: Any = self._host.control if self._host else {}
        control[LOADING] = 1
        try:
            yield
        finally:
            control[LOADING] = 0
