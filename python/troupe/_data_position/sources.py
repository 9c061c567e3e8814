"""The kinds of data, each with its way to begin in the middle of a pass."""

import collections
import copy
import itertools
from collections.abc import Iterator
from typing import Any

from .._base.blame import acts_for_script
from .._determinism.seeds import Stream, seed_all
from .._state.encode import is_stateful
from .components import Parts


@acts_for_script
def length_of(data: Any) -> int | None:
    try:
        return len(data)
    # Lightning's CombinedLoader raises the second until it has been iterated.
    except (TypeError, RuntimeError):
        return None


def skip(batches: Iterator[Any], count: int) -> Iterator[Any]:
    """At once, and not when the next is asked for."""
    collections.deque(itertools.islice(batches, count), maxlen=0)
    return batches


class Source:
    """Any iterable. It is read from the start of the pass, under the same seeds."""

    # Whether it can begin anywhere without making the batches before.
    can_seek = False
    # Whether `rows_of` is wanted.
    notes_rows = False

    def __init__(self, data: Any, rank: int) -> None:
        self.data = data
        self.parts = Parts(data)
        self.rank = rank
        # Those of the data's own generators by path, and the script's under "".
        self.first_seeds: dict[str, int] = {}
        # Of a pass that other replicas began: its number, the offset at which these took it up, and the rows done.
        self.taken_up: list[int] | None = None
        # An iterator has no way back to its start.
        self.can_rewind = not hasattr(type(data), "__next__")

    def open(self, epoch: int, first: int, offset: int, mark: Any) -> Iterator[Any]:
        """The batches of a pass from `offset` on. `first` is the number of the pass's first batch, over all passes."""
        self.begin(epoch)
        return skip(self.read(first, 0), offset)

    def length_of_pass(self) -> int | None:
        """Once its first batch is read."""
        return length_of(self.data)

    def rows_of(self, batch: int) -> Any:
        """The indices of a recent batch, by its number over all passes. None if the data has none."""
        return None

    def drawn_through(self, offset: int) -> list[int] | None:
        """An offset at or after this one, and a digest of the indices up to there. None if those are not known."""
        return None

    @property
    def awaits_workers(self) -> bool:
        """Whether it has yet to start workers that outlive a pass."""
        return False

    def start_workers(self) -> None:
        """Those, if it has to."""

    def shared_batch_size(self) -> int | None:
        """Of a replica's batches, if a DistributedSampler shares out the rows."""
        return None

    def mark(self) -> Any:
        """What open() needs in order to go on after the last batch that was read."""
        return None

    def return_to(self, mark: Any) -> None:
        """Undoes all reading since mark()."""

    def close(self) -> None:
        """Ends the workers that troupe itself started."""

    def begin(self, epoch: int) -> None:
        self.parts.end_persistent_workers()
        self.parts.set_epoch(epoch)
        self.parts.reseed(self.first_seeds, "pass", epoch)
        # Without the rank, so that ranks that were seeded alike shuffle alike.
        seed_all(Stream(self.first_seeds[""], "pass").at(epoch))

    @acts_for_script
    def read(self, first: int, offset: int) -> Iterator[Any]:
        seeds = Stream(self.first_seeds[""], self.rank, "batch")
        batches = iter(self.data)
        for number in itertools.count(first + offset):
            # The first keeps the seed of the pass, because a generator function shuffles only then.
            if number > first:
                seed_all(seeds.at(number))
            try:
                yield next(batches)
            except StopIteration:
                return


class Nothing(Source):
    """No data: every batch is None."""

    def open(self, epoch: int, first: int, offset: int, mark: Any) -> Iterator[Any]:
        return itertools.repeat(None)


class Listed(Source):
    """A list, tuple or range of batches."""

    can_seek = True

    def open(self, epoch: int, first: int, offset: int, mark: Any) -> Iterator[Any]:
        return map(self.data.__getitem__, range(offset, len(self.data)))


class Stateful(Source):
    """Data that keeps its own position."""

    def __init__(self, data: Any, rank: int) -> None:
        super().__init__(data, rank)
        self.can_rewind = True
        self._length: int | None = None

    @staticmethod
    @acts_for_script
    def works(source: Source) -> bool:
        """accelerate's loader has both methods, whether or not the loader inside it has."""
        if not is_stateful(source.data):
            return False
        source.begin(0)
        try:
            source.data.load_state_dict(copy.deepcopy(source.data.state_dict()))
        except (AttributeError, NotImplementedError):
            return False
        return True

    def open(self, epoch: int, first: int, offset: int, mark: Any) -> Iterator[Any]:
        self.begin(epoch)
        if mark is not None:
            self.return_to(mark)
        self._length = None if offset else length_of(self.data)
        return self.read(first, offset)

    def read_again(self, epoch: int, first: int, offset: int, start: Any) -> Iterator[Any]:
        """From the mark `start`, with which the pass may have begun."""
        if start is not None:
            self.return_to(start)
        return super().open(epoch, first, offset, None)

    def length_of_pass(self) -> int | None:
        # Later it might say how many are left.
        return self._length

    @acts_for_script
    def return_to(self, mark: Any) -> None:
        self.data.load_state_dict(copy.deepcopy(mark[0]))

    def mark(self) -> Any:
        # In a tuple, since the state itself may be None.
        return (copy.deepcopy(self.data.state_dict()),)
