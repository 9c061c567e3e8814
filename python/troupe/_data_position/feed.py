"""Hands out the data's batches pass after pass, and knows its position."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, TypedDict

from .._base.blame import acts_for_script
from .._base.errors import Misuse, NeedsNewProcess, does_not_fit
from .._base.host import Host, Loss
from .._carry.pass_memory import PassMemory
from .._determinism.digests import digest_of
from .._protocol.control_page import LOADING, STEP
from .dataloader import MapLoader, is_map_loader
from .sources import Listed, Nothing, Source, Stateful, length_of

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
    """With what only some data has, or what 0.1.0 did not save."""

    first_length: int | None
    # How many batches were read ahead; the digest of the first of those, and the mark from which the pass began.
    ahead: int
    next_digest: int | None
    pass_mark: Any
    # How far a sampler has drawn in this pass, and a digest of that.
    drawn: list[int] | None
    # Where a DistributedSampler shares out the rows.
    batch_size: int
    taken_up: list[int] | None


class Feed:
    def __init__(self, data: Any, seed: int, rank: int, host: Host, least: Callable[[int], int] | None = None) -> None:
        """`least` gives the least of all replicas' numbers, for data whose passes they have to end together."""
        if not (data is None or hasattr(type(data), "__iter__") or hasattr(type(data), "__getitem__")):
            fix = "pass a DataLoader or another iterable of batches, or None to draw batches inside the loop"
            raise Misuse(f"the data is a {type(data).__name__}, which cannot be iterated", fix)
        # That of the pass under way.
        self.length = self.first_length = length_of(data)
        if self.length == 0:
            raise _empty()
        kind = MapLoader if is_map_loader(data) else Listed if type(data) in (list, tuple, range) else Source
        self.source: Source = Nothing(data, rank) if data is None else kind(data, rank)
        self.source.first_seeds = {"": seed, **self.source.parts.first_seeds()}
        # Of the batches that were handed out: how many in all, their pass from 0, and how many in that pass.
        self.behind = self.epoch = self.offset = 0
        # With a length, the pass and the offset go by `behind` plus this. It is 0 until the length changes.
        self._shift = 0
        self._host = host
        self._batches: Iterator[Any] | None = None
        # Batches that were read but not handed out, and END after the last. Each has the source's mark from before it.
        self._ahead: deque[tuple[Any, Any]] = deque()
        # Where the next reading starts, when that is not where the last one stopped.
        self._mark: Any = None
        self.first_mark: Any = None
        self._restored: SharedPosition | None = None
        self._has_warned = self._is_cut_short = False
        self._least = least if data is not None else None
        self.memory: PassMemory | None = None
        self._pass_mark: Any = None
        # What the pass has to be like once it is opened again.
        self._expected: SharedPosition | None = None

    @property
    def restores_itself(self) -> bool:
        return type(self.source) is Stateful or not self.source.can_rewind

    @property
    def needs_memory(self) -> bool:
        return type(self.source) not in (Nothing, Listed)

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

    def agree_on_next(self, count: int) -> None:
        """Before taking so many. With no length, a pass ends on every replica once it has on one."""
        if self._least is None or self.length is not None:
            return
        left = self._least(self.left(count + 1))
        if not left and self.offset:
            self._start_next_pass()
            left = self._least(self.left(count + 1))
        if left <= count and len(self._ahead) > left:
            self._ahead = deque([*list(self._ahead)[:left], (END, self._ahead[left][1])])

    def left(self, most: int) -> int:
        """How many batches this pass still has, up to `most`. With no length, it reads them."""
        if self.length is not None:
            return min(most, self.length - self.offset)
        self._open_again()
        self._read_ahead(most)
        return min(most, sum(batch is not END for batch, _ in self._ahead))

    def position(self) -> SharedPosition:
        if self._restored is not None:
            return self._restored
        if self._batches is not None and type(self.source) is Stateful:
            # A restart shows by this batch whether the data's state is whole.
            self._read_ahead(0 if self.offset == self.length else 1)
        elif self._batches is not None and self.offset == self.length:
            # What follows a generator's last `yield` belongs to this checkpoint.
            self._read_ahead(1)
        has_next = bool(self._ahead) and self._ahead[0][0] is not END
        position: SharedPosition = {
            "behind": self.behind,
            "epoch": self.epoch,
            "offset": self.offset,
            "is_over": self.offset == self.length or (bool(self._ahead) and not has_next),
            "length": self.length,
            "first_length": self.first_length,
            "first_seeds": self.source.first_seeds,
            "mark": self._ahead[0][1] if self._ahead else self._mark if self._batches is None else self.source.mark(),
            "shift": self._shift,
            "ahead": len(self._ahead),
            "next_digest": digest_of(self._ahead[0][0]) if has_next else None,
            "pass_mark": self._pass_mark,
            "drawn": self.source.drawn_through(self.offset),
        }
        if size := self.source.shared_batch_size():
            taken_up = self.source.taken_up
            position["batch_size"] = size
            position["taken_up"] = taken_up if taken_up is not None and taken_up[0] == self.epoch else None
        return position

    def restore(self, position: SharedPosition) -> None:
        """Takes effect at move(), since a rollback goes on from further ahead."""
        if (length := position.get("first_length", position["length"])) != self.first_length:
            raise does_not_fit(f"the data has {self.first_length} batches, and had {length}")
        self._restored, self.length = position, position["length"]

    def move(self, behind: int) -> None:
        """Goes to the restored position, and on until at least that many batches are behind."""
        saved, self._restored = self._restored, None
        if saved is not None:
            self._go_to(saved)
        elif behind > self.behind and self.memory is not None:
            self.memory.look_at_arrays()
        self._skip_to(behind)

    def close(self) -> None:
        self._forget()
        self.source.close()

    def _skip_to(self, behind: int) -> None:
        if behind <= self.behind:
            return
        with self._loading(0 if self.source.can_seek else behind):
            while self.behind < behind:
                self._host.control[LOADING] = 1
                # Only a pass that has been opened has a length for certain.
                if self.source.can_seek and self.length is not None and 0 < self.offset < self.length:
                    count = min(behind - self.behind, self.length - self.offset)
                    self._forget()
                    self.behind, self.offset = self.behind + count, self.offset + count
                else:
                    self.agree_on_next(1)
                    if self.take() is END:
                        return

    def _go_to(self, saved: SharedPosition) -> None:
        if self._batches is not None and not self.source.can_rewind:
            if self.behind > saved["behind"]:
                raise NeedsNewProcess("the data is an iterator, which only a new process can take back")
            with self.memory.unchanged() if self.memory else contextlib.nullcontext():
                self._skip_to(saved["behind"])
                self._read_ahead(saved.get("ahead", 0))
            return
        self._forget()
        if saved["first_seeds"] != self.source.first_seeds:
            self.source.close()
            self.source.first_seeds = saved["first_seeds"]
        self.behind, self.epoch, self.offset = saved["behind"], saved["epoch"], saved["offset"]
        self._mark, self._shift = saved["mark"], saved["shift"]
        self._pass_mark, self._expected = saved.get("pass_mark"), saved
        self.source.taken_up = saved.get("taken_up")
        # Data with a state is left to find the end itself, and an iterator is read up to it.
        if saved["is_over"] and self._mark is None and self.source.can_rewind:
            self._start_next_pass()

    def _next(self) -> Any:
        self._open_again()
        return self._ahead.popleft()[0] if self._ahead else self._read()

    def _read_ahead(self, count: int) -> None:
        while len(self._ahead) < count and not (self._ahead and self._ahead[-1][0] is END):
            mark = self._mark if self._batches is None else self.source.mark()
            self._ahead.append((self._read(), mark))

    @acts_for_script
    def _read(self) -> Any:
        if self._batches is not None:
            return next(self._batches, END)
        with self._loading(0):
            if self.memory is not None:
                if self.epoch and self.source.awaits_workers:
                    with self.memory.as_at_first():
                        self.source.start_workers()
                self.memory.note_opening()
            self._pass_mark = self._mark or self.source.mark()
            self._batches = self.source.open(self.epoch, self.behind, 0, self._mark)
            self._mark = None
            batch = next(self._batches, END)
        if self.length is not None:
            own = self.source.length_of_pass() or self.length
            self.length = self._least(own) if self._least else own
            self._is_cut_short, self._shift = self.length < own, self.epoch * self.length - self.behind
        return batch

    def _open_again(self) -> None:
        """In the middle of a pass, after a restart, a rollback or a jump."""
        if self._batches is not None or not self.offset:
            return
        expected, self._expected = self._expected, None
        source, first = self.source, self.behind - self.offset
        as_then = self.memory.as_when_opened(source.start_workers) if self.memory else contextlib.nullcontext(None)
        with self._loading(self.behind if type(source) is Source else 0), as_then as catch_up:
            mark, self._mark = self._mark, None
            self._batches = source.open(self.epoch, first, self.offset, mark)
            if expected is None:
                return
            if (drawn := expected.get("drawn")) and source.drawn_through(drawn[0]) not in (None, drawn):
                self._lose("the sampler has drawn other indices for this epoch than it did before")
            if catch_up is not None:
                catch_up()
            if expected["behind"] == self.behind and not expected["is_over"]:
                self._check_next(expected, mark)

    def _check_next(self, expected: SharedPosition, mark: Any) -> None:
        count, digest = expected.get("ahead", 0), expected.get("next_digest")

        def gives_it() -> bool:
            if count and mark is not None:
                self._ahead.append((self._read(), mark))
            self._read_ahead(count)
            return digest is None or (self._ahead[0][0] is not END and digest_of(self._ahead[0][0]) == digest)

        if gives_it():
            return
        if isinstance(self.source, Stateful):
            # Its state leaves something out, such as a shuffle buffer. Reading the pass again brings that back.
            with self._loading(self.behind):
                for start in (self.first_mark, self._pass_mark):
                    self._ahead.clear()
                    self._batches = self.source.read_again(self.epoch, self.behind - self.offset, self.offset, start)
                    if gives_it():
                        return
            self._ahead.clear()
            self._batches = self.source.open(self.epoch, self.behind - self.offset, self.offset, mark)
        self._lose("the data has gone on with another batch than it did before")

    def _lose(self, text: str) -> None:
        fix = "let the order depend only on the epoch, the seeds, and what the data held when the epoch began"
        self._host.report_loss(self._host.control[STEP], Loss("data_order", "the data", text, fix))

    def _end_sized_pass(self) -> None:
        # A loader does its tidying up only when it is asked for one batch too many.
        restored = self._mark
        if (self._batches is not None or restored is not None) and self._next() is not END:
            if restored is not None:
                # Restored to its end, it began the next pass by itself, but under this one's seeds.
                self._forget()
                self.source.return_to(restored)
            elif not self._is_cut_short:
                self._warn_of_length("has more, which are left out")
        self._start_next_pass()

    def _start_next_pass(self) -> None:
        self._forget()
        self.epoch, self.offset, self._expected = self.epoch + 1, 0, None

    def _forget(self) -> None:
        self._batches = self._mark = None
        self._ahead.clear()

    def _warn_of_length(self, what: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            self._host.warn(f"len() of the data is {self.length} batches, but reading it {what}; epochs go by len()")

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
