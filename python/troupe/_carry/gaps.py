"""Decides which of the things that a checkpoint cannot hold a result may depend on, and what to say of those."""

import gc
from collections.abc import Callable, Container
from types import FrameType

from .._base.host import Loss
from .baseline import Baseline, Place
from .encoder import Uncarriable
from .image import Gap, Leftover
from .pass_memory import PassMemory
from .scopes import Scope
from .sorts import Sort, sort_of
from .watch import leads_to_loop

MOST_NAMED = 20
_OR_IGNORE = "if no result depends on it, give it to troupe.ignore; or accept this with exact=False"
_FOR_ITERATOR = f"read a second loader through troupe.cycle(loader), and count with step.number; {_OR_IGNORE}"
_COUNTER: Gap = {
    "path": [""],
    "field": None,
    "name": "enumerate(troupe.steps(...))",
    "why": "counts from 0 again",
    "fix": _FOR_ITERATOR,
}


class Gaps:
    def __init__(self, baseline: Baseline, of_data: Container[int], caller: FrameType) -> None:
        self._baseline, self._of_data = baseline, of_data
        self.memories: list[PassMemory] = []
        # It is in no variable.
        self.has_counter = "enumerate" in caller.f_code.co_names and any(
            leads_to_loop(one) for one in gc.get_objects() if type(one) is enumerate
        )
        # What the data has come to hold that cannot be saved, as it was first seen.
        self._opened_by_data: dict[Place, object] = {}
        self._warned: set[str] = set()

    def among(self, leftovers: list[Leftover], has_stepped: bool) -> list[Gap]:
        lasting = (one for one in leftovers if not _is_temporary(one))
        gaps = [one.as_gap(self._name_of(one), _fix_for(one.fault)) for one in lasting]
        return [*gaps, _COUNTER] if self.has_counter and has_stepped else gaps

    def may_be_set_up(self, leftover: Leftover) -> bool:
        """Of one that the first step has left."""
        if leftover.fault.culprit is None or self._is_made_by_reading(leftover):
            return False
        return leftover.fault.is_harmless or not _is_temporary(leftover)

    def is_iterator_of_data(self, leftover: Leftover) -> bool:
        return id(leftover.holder.value) in self._of_data and _is_iterator(leftover.fault.culprit)

    def warn_of(self, gaps: list[Gap], warn: Callable[[str], None]) -> None:
        """Of each once."""
        if fresh := [gap for gap in gaps if gap["name"] and gap["name"] not in self._warned][:MOST_NAMED]:
            self._warned.update(gap["name"] for gap in fresh)
            listed = "; ".join(f"`{gap['name']}` {gap['why']}" for gap in fresh)
            warn(f"a restart or a rollback from here on would not be exact: {listed}\n  fix: {fresh[0]['fix']}")

    def _name_of(self, leftover: Leftover) -> str:
        is_lost = not (leftover.fault.is_harmless or self._is_made_by_reading(leftover))
        return leftover.holder.label(leftover.field) if is_lost else ""

    def _is_made_by_reading(self, leftover: Leftover) -> bool:
        """Whether opening the data again would make it too: a pass's iterator, or a handle that is opened once."""
        holder, culprit = leftover.holder, leftover.fault.culprit
        if culprit is None or id(culprit) in self._baseline.known or id(holder.value) not in self._of_data:
            return False
        if _is_iterator(culprit):
            return not any(memory.had_at_opening(culprit) for memory in self.memories)
        was_empty = (holder.fields or {}).get(leftover.field or "") is None
        return was_empty and self._opened_by_data.setdefault((id(holder.value), leftover.field), culprit) is culprit


def crossed(gap: Gap) -> Loss:
    return Loss("not_restored", gap["name"], f"`{gap['name']}` was not restored: it {gap['why']}", gap["fix"])


def not_found(name: str) -> Loss:
    fix = f"let the script set up the same objects each time that it runs; {_OR_IGNORE}"
    return Loss("not_restored", name, f"`{name}` was saved, but this process has no place for it", fix)


def unseen_by_scorer(name: str) -> Loss:
    text = f"`{name}` cannot be brought from the trainer, and this job reads it"
    return Loss("not_restored", name, text, f"make it above the loop, or give the job inline = true; {_OR_IGNORE}")


def _is_temporary(leftover: Leftover) -> bool:
    """A variable that the loop has made is left unbound, so a script that does need it raises."""
    holder, culprit = leftover.holder, leftover.fault.culprit
    is_new = isinstance(holder.value, Scope) and leftover.field not in (holder.fields or ())
    return is_new and culprit is not None and not _is_iterator(culprit)


def _is_iterator(value: object) -> bool:
    return sort_of(type(value)) is Sort.WATCHED


def _fix_for(fault: Uncarriable) -> str:
    if fault.culprit is None:
        return f"put it in `state`; {_OR_IGNORE}"
    if _is_iterator(fault.culprit):
        return _FOR_ITERATOR
    return f"make hooks and the like above the loop, and keep what changes in lists, dicts or arrays; {_OR_IGNORE}"
