"""An epoch of a DistributedSampler that several counts of replicas make between them."""

from collections import Counter
from types import SimpleNamespace

import pytest
from torch.utils.data import DataLoader, DistributedSampler

from troupe._data_position.feed import Feed
from troupe._data_position.rescaling import rescaled
from troupe._training.limits import Limits, Request


def go_on(position, rows, replicas, size, batches=None):
    """Every rank takes so many batches, or the rest of the epoch. Returns their rows, and rank 0's position."""
    seen = []
    for rank in reversed(range(replicas)):
        loader = DataLoader(range(rows), size, sampler=DistributedSampler(range(rows), replicas, rank))
        feed = Feed(loader, 0, rank, SimpleNamespace(control=[0] * 8, status=print, warn=pytest.fail))
        limits = Limits(Request(loader, {}, None, 1, None, None, True), feed.length)
        own = position or {"number": 0, "shift": 0}
        if position:
            if position["replicas"] != replicas:
                counts, done = (position["replicas"], replicas), own["number"] + own["shift"]
                data, done = rescaled(own["data"], feed, counts, done, 1, pytest.fail)
                own = {**own, "data": data, "shift": done - own["number"]}
            feed.restore(own["data"])
            feed.move(0)
            limits.count_epochs(limits.steps_per_epoch, own["shift"])
        steps = limits.max_steps - own["number"] if batches is None else batches
        seen += [row for _ in range(steps) for row in feed.take().tolist()]
    return seen, {**own, "number": own["number"] + steps, "replicas": replicas, "data": feed.position()}


@pytest.mark.parametrize("rows", [96, 101])
@pytest.mark.parametrize(
    "turns",
    [
        [(1, 4, 5), (2, 4)],
        [(3, 4, 1), (2, 4)],
        [(2, 6, 3), (3, 4)],
        [(1, 4, 5), (2, 4, 2), (2, 4)],
        [(1, 4, 5), (3, 4, 2), (2, 4)],
    ],
    ids=str,
)
def test_each_row_comes_once_but_for_padding(rows, turns):
    seen, position = Counter(), None
    for turn in turns:
        more, position = go_on(position, rows, *turn)
        seen.update(more)
    assert sorted(seen) == list(range(rows))
    assert seen.total() < rows + turns[-1][0]
