"""A loop's data, and that of each troupe.cycle, as a checkpoint has them."""

from typing import Any

from .._base.errors import does_not_fit
from .._base.host import Host
from .._carry.carrier import Carrier
from .._data_position.cycle import Cycle
from .._data_position.feed import Feed, SharedPosition
from .._data_position.rescaling import rescaled
from .._determinism.seeds import Stream
from .._distributed.replicas import Replicas
from .._state.decode import Loader
from .._state.encode import Node, Saver


class Feeds:
    def __init__(
        self, data: Any, cycles: list[Cycle[Any]], seed: int, rank: int, host: Host, replicas: Replicas | None
    ) -> None:
        self._host = host
        self.main = Feed(data, seed, rank, host, replicas.least if replicas else None)
        self._all = [self.main]
        for index, cycle in enumerate(cycles):
            cycle.feed = Feed(cycle.data, Stream(seed, "cycle").at(index), rank, host)
            self._all.append(cycle.feed)

    def prepare(self) -> None:
        for feed in self._all:
            feed.prepare()

    def kinds(self) -> list[tuple[Any, bool]]:
        return [(feed.source.data, feed.restores_itself) for feed in self._all]

    def remember_by(self, carrier: Carrier) -> None:
        for feed in self._all:
            if feed.needs_memory:
                feed.memory = carrier.memory_for(feed.source.data, feed.restores_itself)

    def save(self, saver: Saver) -> dict[str, Node]:
        """The main one's position is part of the training's."""
        positions = [feed.position() for feed in self._all[1:]]
        return {
            "cycles": saver.save(positions, "troupe.cycles"),
            "passes": [feed.memory and feed.memory.save(saver) for feed in self._all],
        }

    def restore(
        self, tree: Node, main: SharedPosition, loader: Loader, replicas: tuple[int, int], steps: int, frequency: int
    ) -> int:
        """Takes and returns what `rescaled` does."""
        positions = [main, *loader.load(tree.get("cycles", []))]
        if len(positions) > len(self._all):
            raise does_not_fit("the script had another troupe.cycle")
        openings = tree.get("passes", [None])
        # A cycle that is new to the script starts at its beginning.
        for feed, position, opening in zip(self._all, positions, openings, strict=False):
            if replicas[0] != replicas[1]:
                position, moved = rescaled(
                    position, feed, replicas, steps, frequency if feed is self.main else 1, self._host.warn
                )
                steps = moved if feed is self.main else steps
            feed.restore(position)
            if feed.memory is not None:
                feed.memory.restore(opening, loader.source)
        return steps

    def close(self) -> None:
        for feed in self._all:
            feed.close()
