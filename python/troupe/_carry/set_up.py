"""Notices that two processes have set an array up differently. Only differences are saved, so they must not."""

import math
import zlib
from typing import TypedDict

from .._base.host import Loss
from .arrays import place_of, samples_of
from .baseline import Baseline, Known

_MOST_SAMPLED, _SHORTEST_LIST, _ITEMS_SAMPLED = 32, 16, 100
_FIX = "make it the same each time: seed what draws it, sort what lists files, and keep the clock out of it"


class Sample(TypedDict):
    path: list[str]
    values: list[float]


def sample_set_up(baseline: Baseline) -> list[tuple[Known, Sample]]:
    """Of the largest arrays, and the longest lists of numbers or texts."""
    arrays = [one for one in baseline.known.values() if one.elements is not None]
    lists = [
        one for one in baseline.known.values() if type(one.value) is list and len(one.items or ()) >= _SHORTEST_LIST
    ]
    arrays.sort(key=lambda one: -place_of(one.value)[1])
    lists.sort(key=lambda one: -len(one.value))
    sampled = [(one, samples_of(one.value)) for one in arrays[:_MOST_SAMPLED]]
    sampled += [(one, _samples_of_list(one.value[:_ITEMS_SAMPLED])) for one in lists[:_MOST_SAMPLED]]
    return [(one, {"path": one.path(), "values": values}) for one, values in sampled if _is_initialized(values)]


def differing_set_up(
    saved: list[Sample], own: list[tuple[Known, Sample]], baseline: Baseline
) -> list[tuple[Known, Loss]]:
    values = {id(known): sample["values"] for known, sample in own}
    found = []
    for sample in saved:
        known = baseline.find(sample["path"])
        # Another number of threads changes the last bits.
        if known and id(known) in values and not all(map(_is_close, values[id(known)], sample["values"])):
            text = f"the script's set-up gave this process another `{known.label()}` than it gave the trainer"
            found.append((known, Loss("set_up_differs", known.label(), text, _FIX)))
    return found


def _is_close(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=1e-2, abs_tol=1e-3)


def _samples_of_list(items: list[object]) -> list[float]:
    if not {int, str}.issuperset(map(type, items)):
        return []
    return [float(byte) for byte in zlib.crc32(ascii(items).encode()).to_bytes(4, "little")]


def _is_initialized(values: list[float]) -> bool:
    """What `empty` gives is zeros, or addresses and other bytes that make no sense as numbers."""
    return any(values) and all(value == 0 or 1e-12 < abs(value) < 1e12 for value in values)
