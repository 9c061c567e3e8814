"""A script may set itself up in its first step, behind a flag.

The flag can be carried, and the hook or the file behind it cannot. So a new process makes step 1 again before it
restores, and what that makes becomes part of the baseline.
"""

from collections import Counter
from collections.abc import Callable
from typing import TypedDict

from .baseline import GONE, Baseline, Known
from .gaps import Gaps
from .image import Leftover
from .scopes import Scope
from .sorts import Sort, is_own_class, sort_of
from .watch import Watch

_OWN_SORTS = (Sort.CELL, Sort.CLASS, Sort.FUNCTION)
_ONLY_VALUES = (Sort.ATOM, Sort.TENSOR, Sort.ARRAY, Sort.TUPLE, Sort.CONTAINER)


class FirstStep(TypedDict):
    """What a new process needs to make it again."""

    behind: int
    rate_scale: float


def has_turned_flag(baseline: Baseline) -> bool:
    """What a flag guards may be out of sight, as a global hook is."""
    for known in baseline.known.values():
        is_variable = isinstance(known.value, Scope)
        if known.fields is None or not (is_variable or known.sort in _OWN_SORTS or is_own_class(type(known.value))):
            continue
        for name, now in baseline.changed_fields(known).items():
            first = known.fields.get(name, GONE)
            if type(now) is bool and not (is_variable and first is GONE):
                return True
            if first is None and sort_of(type(now)) not in _ONLY_VALUES:
                return True
    return False


def take_as_set_up(baseline: Baseline) -> set[int]:
    """What cannot be saved has changed only if it does so from now on. Returns the arrays that cannot go back."""
    for known in baseline.known.values():
        if known.watch is not None:
            known.watch = Watch(known.value)
        if known.is_bound and known.fields is not None:
            known.fields = known.fields_now()
    arrays = ((identity, known.elements) for identity, known in baseline.known.items() if known.elements)
    return {identity for identity, elements in arrays if elements.has_changed and not elements.can_go_back}


def adopter(baseline: Baseline, gaps: Gaps) -> Callable[[Leftover], Known | None]:
    """Each object goes by the place where it is found, which is the same in every process."""
    counts = Counter[str]()

    def adopt(leftover: Leftover) -> Known | None:
        if gaps.is_iterator_of_data(leftover):
            return None
        counts[label := leftover.holder.label(leftover.field)] += 1
        return baseline.adopt(label + "'" * (counts[label] - 1) + " as step 1 made it", leftover.fault.culprit)

    return adopt
