"""An **image** is all that differs from a baseline, as a list of changes. This takes one, and applies one."""

import zlib
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import Any, TypedDict

from torch import nn

from .._private_apis import pytorch
from .._state.decode import Loader
from .._state.encode import Node, Saver
from .baseline import GONE, Baseline, Known, Place
from .contents import items_of, write_fields, write_items
from .decoder import Decoder, Missing, restore_elements, restore_random_state
from .encoder import Encoder, Room, Uncarriable
from .scopes import Scope
from .sorts import Sort, is_own_class

_MOST_OBJECTS = 100_000
# For what a `state_dict` saves too. It is only there to mend one that leaves something out.
_SMALL_ROOM = (2000, 4 << 20)
_RATE_NAMES = ("lr", "learning_rate")


class Gap(TypedDict):
    """A place that an image leaves out. It has no `name` if no result depends on it."""

    path: list[str]
    field: str | None
    name: str
    why: str
    fix: str


class Image(TypedDict):
    changes: list[Node]
    gaps: list[Gap]


@dataclass
class Leftover:
    holder: Known
    field: str | None
    fault: Uncarriable

    def as_gap(self, name: str, fix: str) -> Gap:
        why, fix = (self.fault.why, fix) if name else ("", "")
        return {"path": self.holder.path(), "field": self.field, "name": name, "why": why, "fix": fix}


@dataclass
class Look:
    """One look at what has changed."""

    changes: list[Node] = field(default_factory=list)
    leftovers: list[Leftover] = field(default_factory=list)
    # The objects that it has found, by id.
    reached: set[int] = field(default_factory=set)


@dataclass
class Terms:
    """How to look. The collections are by id."""

    name: str
    most_bytes: int
    # These come first, so that they can be applied before the rest.
    first: list[Known] = field(default_factory=list)
    vouched_for: Container[int] = ()
    always_saved: Container[int] = ()
    adopt: Callable[[Leftover], Known | None] | None = None


class _Looker:
    def __init__(self, baseline: Baseline, saver: Saver, terms: Terms) -> None:
        self._baseline, self._terms = baseline, terms
        # The object and the field that are being described.
        self._place: tuple[Known, str | None] | None = None
        self._encoder = Encoder(baseline, saver, self._adopt)
        self._rooms = Room(_MOST_OBJECTS, terms.most_bytes), Room(*_SMALL_ROOM)
        self.look = Look()

    def walk(self) -> None:
        """Over what can be reached now, so that nothing is saved which the script has let go of."""
        scopes = [root for root in self._baseline.roots.values() if isinstance(root.value, Scope)]
        pending, reached = [*self._terms.first, *scopes], self.look.reached
        for known in pending:
            if id(known.value) not in reached:
                reached.add(id(known.value))
                # Most objects are the modules' empty tables of hooks.
                if known.was_empty and not known.value:
                    continue
                if replaced := self._visit(known):
                    pending += (child for step, child in known.children.items() if step not in replaced)
                else:
                    pending += known.children.values()
                pending += self._encoder.reached
                self._encoder.reached.clear()

    def _adopt(self, fault: Uncarriable) -> Known | None:
        adopt, place = self._terms.adopt, self._place
        return adopt(Leftover(*place, fault)) if adopt and place else None

    def _visit(self, known: Known) -> Container[str]:
        """Returns the steps that no longer lead to its first children."""
        fields, value = self._baseline.changed_fields(known), known.value
        if (
            (known.is_bound and fields)
            or type(value) is not known.kind
            or (known.watch is not None and known.watch.has_changed())
        ):
            why = f"is a {type(value).__name__} that has changed, and whose state cannot be read"
            self.look.leftovers.append(Leftover(known, None, Uncarriable(value, why)))
            return ()
        parts: list[tuple[str | None, Callable[[], Node]]] = []
        parts += ((name, lambda name=name: self._field(known, name, fields[name])) for name in fields)  # type: ignore[misc]
        if known.has_other_items():
            parts.append((None, lambda: self._items(known)))
        if known.elements is not None and (known.elements.look() or id(value) in self._terms.always_saved):
            parts.append((None, lambda: {"elements": self._encoder.elements(value)}))
        # Even one that has drawn nothing, since another process may have seeded it otherwise.
        if known.random_state is not None:
            parts.append((None, lambda: {"generator": self._encoder.random_state(value)}))
        if not parts:
            return ()
        self._encoder.room = self._rooms[id(value) in self._terms.vouched_for]
        # A library's object is carried whole or not at all, or it might take itself to hold what it does not.
        is_divisible = (
            known.sort is not Sort.INSTANCE or is_own_class(type(value)) or isinstance(value, Scope | nn.Module)
        )
        groups = [[part] for part in parts] if is_divisible else [parts]
        carried = [name for group in groups if self._carry(known, group, is_divisible) for name, _ in group]
        return {f".{name}" for name in carried}

    def _carry(self, known: Known, parts: list[tuple[str | None, Callable[[], Node]]], is_divisible: bool) -> bool:
        changes, name = [], None
        try:
            with self._encoder.whole_or_not_at_all():
                for name, describe in parts:
                    self._place, self._encoder.name = (known, name), f"{self._terms.name}.{known.label(name)[:200]}"
                    changes.append({"path": known.path(), **describe(), "new": self._encoder.take_new()})
        except Uncarriable as fault:
            self.look.leftovers.append(Leftover(known, name if is_divisible else None, fault.with_traceback(None)))
            return False
        self.look.changes += changes
        return True

    def _field(self, known: Known, name: str, value: Any) -> Node:
        assert known.fields is not None
        if value is GONE:
            return {"field": name}
        return {"field": name, "value": self._encoder.value(value), "began": _trace_of(known.fields.get(name))}

    def _items(self, known: Known) -> Node:
        keys, items = items_of(known.value)
        sequence = self._encoder.sequence
        node = {"keys": None if keys is None else sequence(keys, known.keys), "items": sequence(items, known.items)}
        if known.keys is not None and known.items is not None and len(known.keys) < _SMALL_ROOM[0]:
            firsts = ((key, _trace_of(item)) for key, item in zip(known.keys, known.items, strict=True))
            node["began"] = {key: trace for key, trace in firsts if type(key) is str and trace is not None}
        return node


def take_look(baseline: Baseline, saver: Saver, terms: Terms) -> Look:
    looker = _Looker(baseline, saver, terms)
    looker.walk()
    return looker.look


def places_of(gaps: list[Gap], baseline: Baseline) -> set[Place]:
    found = ((baseline.find(gap["path"]), gap["field"]) for gap in gaps)
    return {(id(known.value), name) for known, name in found if known is not None}


class Applier:
    def __init__(self, baseline: Baseline, loader: Loader, tell_of_fork: Callable[[str], None] | None = None) -> None:
        """In a fork, a plain value that the script begins with takes the place of the parent's."""
        self._baseline, self._loader, self._tell = baseline, loader, tell_of_fork
        self._decoder = Decoder(baseline, loader)
        # The changes that could not be made, of those that a result may depend on.
        self.missed: list[Node] = []

    def apply(self, changes: list[Node], is_wanted: Callable[[Known], bool] = lambda _: True) -> None:
        for change in changes:
            known = self._baseline.find(change["path"])
            try:
                # Even if it is of no use here, since later changes may refer to these.
                self._decoder.make_new(change["new"])
                if known is None:
                    raise Missing
                if is_wanted(known) and not known.is_left:
                    self._change(known, change)
            except Missing as missing:
                if not missing.is_output:
                    self.missed.append(change)

    def _change(self, known: Known, change: Node) -> None:
        value, decoder = known.value, self._decoder
        if "field" in change and known.fields is not None:
            name = change["field"]
            if "value" not in change:
                return write_fields(value, {}, [name])
            saved = decoder.value(change["value"])
            return write_fields(
                value, {name: self._chosen(known.label(name), name, saved, change["began"], known.fields.get(name))}
            )
        if "items" in change and known.items is not None:
            keys, items = (
                change["keys"] and decoder.sequence(change["keys"], known.keys),
                decoder.sequence(change["items"], known.items),
            )
            if self._tell is not None and keys and known.keys and "began" in change:
                firsts = dict(zip(known.keys, known.items, strict=True))
                items = [
                    self._chosen(f"{known.label()}[{key!r}]", key, item, change["began"].get(key), firsts.get(key))
                    for key, item in zip(keys, items, strict=True)
                ]
            pytorch.keep_hook_numbers_clear(known.step, keys)
            return write_items(value, keys, items)
        if "elements" in change and known.sort in (Sort.TENSOR, Sort.ARRAY):
            if known.elements is not None:
                known.elements.before_overwriting()
            return restore_elements(value, change["elements"], self._loader)
        if "generator" in change:
            return restore_random_state(value, change["generator"], self._loader)
        raise Missing

    def _chosen(self, label: str, name: object, saved: Any, began: Any, own_first: Any) -> Any:
        if self._tell is None or began is None or _trace_of(own_first) in (None, began):
            return saved
        is_rate = str(name).endswith(_RATE_NAMES) and type(saved) is type(began) is float and began
        chosen = saved * own_first / began if is_rate else own_first
        self._tell(f"the fork changes `{label}` from {saved!r:.100} to {chosen!r:.100}")
        return chosen


def _trace_of(first: Any) -> Any:
    """Enough of a setting to tell whether a fork begins with another. A text may be a secret."""
    if type(first) is str:
        return f"{zlib.crc32(ascii(first).encode()):x}"
    return first if type(first) in (bool, int, float) and abs(first) < _LARGEST_SETTING else None


# It leaves out NaN, infinity and the time of day.
_LARGEST_SETTING = 1e9
