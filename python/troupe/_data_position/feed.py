"""Hands out the data's batches pass after pass, and knows its position."""

import contextlib
from collections import deque
from collections.abc import Iterator
from typing import Any, TypedDict

from .._base.blame import acts_for_script
from .._base.errors import Misuse, NeedsNewProcess, does_not_fit
from .._base.host import Host
from .._protocol.control_page import LOADING
from .dataloader import MapLoader, is_map_loader
from .sources import Listed, Nothing, Source, Stateful

END = object()


class Position(TypedDict):
    """As a checkpoint has it. The fields are those of a Feed."""

    behind: int
    epoch: int
    offset: int
    is_over: bool
    length: int | None
    first_seeds: dict[str, int]
    mark: Any
    shift: int


class SharedPosition(Position, total=False):
    """With more, where a DistributedSampler shares out the rows."""

    batch_size: int
    taken_up: list[int] | None


@acts_for_script
def length_of(data: Any) -> int | None:
    try:
        return len(data)
    except (TypeError, NotImplementedError):
        return None


class Feed:
    def __init__(self, data: Any, seed: int, rank: int, host: Host) -> None:
        if not (data is None or hasattr(type(data), "__iter__") or hasattr(type(data), "__getitem__")):
            fix = "pass a DataLoader or another iterable of batches, or None to draw batches inside the loop"
            raise Misuse(f"the data is a {type(data).__name__}, which cannot be iterated", fix)
        self.length = length_of(data)
        if self.length == 0:
            raise _empty()
        kind = MapLoader if is_map_loader(data) else Listed if type(data) in (list, tuple, range) else Source
        self.source: Source = Nothing(data, rank) if data is None else kind(data, rank)
        self.source.first_seeds = {"": seed, **self.source.parts.first_seeds()}
        # Of the batches that were handed out: how many in all, their pass from 0, and how many in that pass.
        self.behind = self.epoch = self.offset = 0
        # With a length, the pass and the offset go by `behind` plus this. It is 0 until the replicas change.
        self._shift = 0
        self._host = host
        self._batches: Iterator[Any] | None = None
        # Batches that were read but not handed out, and END after the last. Each has the source's mark from before it.
        self._ahead: deque[tuple[Any, Any]] = deque()
        # Where the next reading starts, when that is not where the last one stopped.
        self._mark: Any = None
        self.first_mark: Any = None
        self._restored: SharedPosition | None = None
        self._has_warned = False

    def prepare(self) -> None:
        """Only for a job that trains, since asking a loader for its state may start its workers."""
        source = self.source
        if type(source) is Source and Stateful.works(source):
            self.source = Stateful(source.data, source.rank)
            self.source.parts, self.source.first_seeds = source.parts, source.first_seeds
            self.source.begin(0)
            self._mark = self.first_mark = self.source.mark()

    def take(self) -> Any:
        """The next batch, from a new pass if this one is over, or END if there is no more data."""
        if self.offset == self.length:
            self._end_sized_pass()
        batch = self._next()
        if batch is END and self.offset:
            if self.length is not None:
                self._warn_of_length(f"ended after {self.offset}")
            self._start_next_pass()
            batch = self._next()
        if batch is END:
            if not self.behind:
                raise _empty()
            return END
        self.offset += 1
        self.behind += 1
        return batch

    def left(self, most: int) -> int:
        """How many batches this pass still has, up to `most`. With no length, it reads them."""
        if self.length is not None:
            return min(most, self.length - self.offset)
        while len(self._ahead) < most and not (self._ahead and self._ahead[-1][0] is END):
            mark = self._mark if self._batches is None else self.source.mark()
            self._ahead.append((self._read(), mark))
        return min(most, sum(batch is not END for batch, _ in self._ahead))

    def position(self) -> SharedPosition:
        if self._restored is not None:
            return self._restored
        mark = self._ahead[0][1] if self._ahead else self._mark if self._batches is None else self.source.mark()
        position: SharedPosition = {
            "behind": self.behind,
            "epoch": self.epoch,
            "offset": self.offset,
            "is_over": self.offset == self.length or bool(self._ahead and self._ahead[0][0] is END),
            "length": self.length,
            "first_seeds": self.source.first_seeds,
            "mark": mark,
            "shift": self._shift,
        }
        if size := self.source.shared_batch_size():
            taken_up = self.source.taken_up
            position["batch_size"] = size
            position["taken_up"] = taken_up if taken_up is not None and taken_up[0] == self.epoch else None
        return position

    def restore(self, position: SharedPosition) -> None:
        """Takes effect at move(), since a rollback goes on from further ahead, often from just where the data is."""
        if position["length"] != self.length:
            raise does_not_fit(f"the data has {self.length} batches, and had {position['length']}")
        self._restored = position

    def move(self, behind: int) -> None:
        """Goes to the restored position, and on until at least that many batches are behind."""
        saved, self._restored = self._restored, None
        if saved is not None:
            behind = max(behind, saved["behind"])
            is_on_the_way = saved["behind"] <= self.behind <= behind and saved["shift"] == self._shift
            if self._batches is None or not is_on_the_way:
                self._go_to(saved)
        if behind <= self.behind:
            return
        if self.source.can_seek and self.length is not None:
            self._forget()
            self.behind = behind
            self.epoch, self.offset = divmod(behind + self._shift, self.length)
            return
        with self._loading(behind):
            while self.behind < behind and self.take() is not END:
                self._host.control[LOADING] = 1

    def close(self) -> None:
        self._forget()
        self.source.close()

    def _go_to(self, saved: SharedPosition) -> None:
        if self._batches is not None and not self.source.can_rewind:
            raise NeedsNewProcess("the data is an iterator, which only a new process can take back")
        self._forget()
        if saved["first_seeds"] != self.source.first_seeds:
            self.source.close()
            self.source.first_seeds = saved["first_seeds"]
        self.behind, self.epoch, self.offset = saved["behind"], saved["epoch"], saved["offset"]
        self._mark, self._shift = saved["mark"], saved["shift"]
        self.source.taken_up = saved.get("taken_up")
        # Data with a state is left to find the end itself, and an iterator is read up to it.
        if saved["is_over"] and self._mark is None and self.source.can_rewind:
            self.epoch, self.offset = self.epoch + 1, 0

    def _next(self) -> Any:
        return self._ahead.popleft()[0] if self._ahead else self._read()

    @acts_for_script
    def _read(self) -> Any:
        if self._batches is not None:
            return next(self._batches, END)
        rereads = self.offset and type(self.source) is Source
        with self._loading(self.behind if rereads else 0):
            self._batches = self.source.open(self.epoch, self.behind - self.offset, self.offset, self._mark)
            self._mark = None
            return next(self._batches, END)

    def _end_sized_pass(self) -> None:
        # A loader does its tidying up only when it is asked for one batch too many.
        restored = self._mark
        if (self._batches is not None or restored is not None) and self._next() is not END:
            if restored is None:
                self._warn_of_length("has more, which are left out")
            else:
                # Restored to its end, it began the next pass by itself, but under this one's seeds.
                self._forget()
                self.source.return_to(restored)
        self._start_next_pass()

    def _start_next_pass(self) -> None:
        self._forget()
        self.epoch, self.offset = self.epoch + 1, 0

    def _forget(self) -> None:
        self._batches = self._mark = None
        self._ahead.clear()

    def _warn_of_length(self, what: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            self._host.warn(f"len() of the data is {self.length} batches, but a pass {what}; epochs go by len()")

    @contextlib.contextmanager
    def _loading(self, up_to: int) -> Iterator[None]:
        self._host.control[LOADING] = 1
        if up_to:
            self._host.status(f"reading the data up to batch {up_to}")
        try:
            yield
        finally:
            self._host.control[LOADING] = 0
            if up_to:
                self._host.status("")


def _empty() -> Misuse:
    return Misuse("the data has no batches", "check its files, and that drop_last does not drop the only batch")
