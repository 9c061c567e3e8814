"""Carries a position in the data over to another number of replicas, each of which then has another share of it."""

from collections.abc import Callable

from .dataloader import MapLoader
from .feed import Feed, SharedPosition


def rescaled(
    saved: SharedPosition,
    feed: Feed,
    replicas: tuple[int, int],
    steps: int,
    frequency: int,
    warn: Callable[[str], None],
) -> tuple[SharedPosition, int]:
    """As far into the same epoch, with as many batches behind.

    `replicas` are those that saved it and those there are now, and a step takes `frequency` batches. `steps` is the
    count that epochs go by, and this returns the new one.
    """
    data, (were, are) = saved.copy(), replicas
    if feed.source.data is None or (feed.length is None) != (data["length"] is None):
        return saved, steps
    # Each replica has another share now, so nothing that was read can be compared.
    data.update({"first_length": feed.first_length, "ahead": 0, "next_digest": None, "drawn": None})
    starts_again = data["mark"] is not None
    if starts_again:
        warn("the data's own state is that of other ranks, so it starts its present epoch again")
        data.update({"mark": feed.first_mark, "epoch": data["epoch"] + data["is_over"], "offset": 0, "is_over": False})
    if feed.length is None or data["length"] is None:
        data["offset"] = data["offset"] * were // are
        data["shift"] += data["offset"] - saved["offset"]
        return data, steps

    then, now = -(-data["length"] // frequency), -(-feed.length // frequency)
    if isinstance(feed.source, MapLoader) and feed.source.shared_batch_size():
        rows = _rows_done(data, were, feed.source)
        left = 0 if data["is_over"] else len(feed.source.batches_after(data["epoch"], rows))
        # The batches that are left count as the pass's last ones.
        offset, steps = feed.length - left, (data["epoch"] + 1) * now - -(-left // frequency)
        data.update({"taken_up": [data["epoch"], offset, rows], "is_over": not left})
    else:
        steps = steps * now // then
        if starts_again:
            steps -= steps % now
        offset = min(-(-data["offset"] // frequency) * now // then * frequency, feed.length)
    shift = data["epoch"] * feed.length + offset - data["behind"]
    data.update({"length": feed.length, "offset": offset, "shift": shift})
    return data, steps


def _rows_done(data: SharedPosition, replicas: int, source: MapLoader) -> int:
    """By all replicas together, in the pass under way. Those are the first of the sampler's order."""
    _, start, rows = data.get("taken_up") or (0, 0, 0)
    size = data.get("batch_size")
    if size is None:
        # The checkpoint does not say. The size is the present one if that gives as many batches.
        own_rows, size, length = (
            len(source.data.dataset) / replicas,
            source.shared_batch_size() or 1,
            data["length"] or 1,
        )
        if abs(own_rows / size - length) >= 1:
            size = round(own_rows / length)
    return rows + (data["offset"] - start) * size * replicas
