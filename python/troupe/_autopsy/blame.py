"""Finds the few rows without which a step is fine, by making it with fewer and fewer."""

import math
from collections.abc import Callable, Generator

MOST_BLAMED = 8
_MOST_TRIALS = 80

# It yields whenever the script has to make a turn of its loop.
Trial = Callable[[list[int]], Generator[bool, None, float]]


def guilty_rows(count: int, trial: Trial, is_finite: bool) -> Generator[bool, None, list[int]]:
    """`trial` gives the step's loss with only those rows, or infinity if anything is not finite.

    `is_finite` says whether the step was bad only by a high loss.
    """
    everything = list(range(count))
    worst = yield from trial(everything)
    if math.isfinite(worst) != is_finite:
        return []
    # Every other row, and so on, so that each of the step's batches keeps some.
    for good in (everything[first::parts] for parts in (2, 4, 8) for first in range(min(parts, count + 1))):
        if (usual := (yield from trial(good))) < worst / 1.5:
            break
    else:
        return []
    limit = usual + (worst - usual) / 8
    guilty: list[int] = []
    suspects = [sorted(set(everything) - set(good))]
    for _ in range(_MOST_TRIALS):
        if not suspects or len(guilty) > MOST_BLAMED:
            break
        rows = suspects.pop()
        if (yield from trial(sorted(good + rows))) < limit:
            continue
        if len(rows) == 1:
            guilty += rows
        else:
            suspects += [rows[len(rows) // 2 :], rows[: len(rows) // 2]]
    if suspects or not 0 < len(guilty) <= MOST_BLAMED:
        return []
    return guilty if (yield from trial([row for row in everything if row not in guilty])) < limit else []
