"""Carries a position in the data over to another number of replicas, each of which then has another share of it."""

from collections.abc import Callable
from typing import Any

from ._feed import Feed
from ._limits import Limits
from ._map_loader import MapLoader


def rescaled(
    position: dict[str, Any], replicas: int, feed: Feed, limits: Limits, warn: Callable[[str], None]
) -> dict[str, Any]:
    """As far into the same epoch. The step's number and the count of batches behind stay as they are."""
    data = dict(position["data"])
    if feed.source.data is None or (feed.length is None) != (data["length"] is None):
        return position
    starts_again = data["mark"] is not None
    if starts_again:
        warn("the data's own state is that of other replicas, so it starts its present pass again")
        data.update(mark=feed.first_mark, epoch=data["epoch"] + data["is_over"], offset=0, is_over=False)
    if feed.length is None or limits.steps_per_epoch is None:
        offset = data["offset"] * position.get("replicas", 1) // replicas
        data.update(offset=offset, shift=data.get("shift", 0) + offset - position["data"]["offset"])
        return {**position, "data": data}

    frequency = limits.update_frequency or 1
    then, now = -(-data["length"] // frequency), limits.steps_per_epoch
    if isinstance(feed.source, MapLoader) and feed.source.shared_batch_size():
        rows = _rows_done(data, position["replicas"], feed.source)
        left = 0 if data["is_over"] else len(feed.source.batches_after(data["epoch"], rows))
        # The batches that are left count as the pass's last ones.
        offset, steps = feed.length - left, (data["epoch"] + 1) * now - -(-left // frequency)
        data.update(taken_up=[data["epoch"], offset, rows], is_over=not left)
    else:
        steps = (position["number"] + position.get("shift", 0)) * now // then
        if starts_again:
            steps -= steps % now
        offset = min(-(-data["offset"] // frequency) * now // then * frequency, feed.length)
    data.update(length=feed.length, offset=offset, shift=data["epoch"] * feed.length + offset - data["behind"])
    return {**position, "data": data, "shift": steps - position["number"]}


def _rows_done(data: dict[str, Any], replicas: int, source: MapLoader) -> int:
    """By all replicas together, in the pass under way. Those are the first of the sampler's order."""
    _, start, rows = data.get("taken_up") or (0, 0, 0)
    size = data.get("batch_size")
    if size is None:
        # A checkpoint from before 0.2.0 does not say. The size is the present one if that gives as many batches.
        own_rows, size = len(source.data.dataset) / replicas, source.shared_batch_size() or 1
        if abs(own_rows / size - data["length"]) >= 1:
            size = round(own_rows / data["length"])
    return rows + (data["offset"] - start) * size * replicas
