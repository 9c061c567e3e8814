"""All the objects that a script can reach, each as it was at one moment. A checkpoint holds what differs from that."""

import argparse
import collections
import itertools
import operator
import sys
import time
import types
from collections.abc import Callable, Collection, Container, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from .._determinism import generators
from .._private_apis import cpython, pytorch
from .arrays import FirstElements, has_elements, place_of
from .atoms import is_same
from .contents import fields_of, items_of, links_of, write_fields, write_items
from .scopes import Scope, Variables
from .sorts import Sort, is_own_class, is_own_function, is_own_module, sort_of
from .watch import Watch, leads_to_loop

_LARGE, _ENTERED_OF_LARGE, _MOST_OBJECTS = 10_000, 100, 100_000
_SHORT_TUPLE = 16
_HOUR_SECS = 3600
_LEAST_ADDRESS = 1 << 20
# These hold nothing but their items.
_TABLES = (dict, collections.OrderedDict, set)
_CLOCKS = (time.time, time.perf_counter)
# An object, by its id, and one of its fields or None for all of it.
Place = tuple[int, str | None]


@dataclass
class Rules:
    """What a walk is told. All are by id."""

    record: Callable[[Any], FirstElements | None]
    # These are neither entered nor looked at.
    closed: Container[int] = ()
    # Others save these, so they are only walked through.
    kept: Container[int] = ()
    kept_fields: dict[int, Collection[str]] = field(default_factory=dict)
    # Whether the globals that the script's functions name are reached from those.
    follows_globals: bool = False


class Known:
    """An object of the baseline."""

    __slots__ = (
        *("value", "sort", "parent", "step", "names", "children", "skipped", "was_empty"),
        *("fields", "keys", "items", "elements", "random_state", "watch", "is_bound", "is_left", "address", "kind"),
    )

    def __init__(self, value: Any, parent: "Known | None", step: str) -> None:
        self.value, self.sort, self.parent, self.step = value, sort_of(type(value)), parent, step
        # The variables and attributes that hold it.
        self.names: set[str] = set()
        self.children: dict[str, Known] = {}
        self.skipped: Collection[str] = ()
        self.fields: dict[str, Any] | None = None
        self.keys: list[Any] | None = None
        self.items: list[Any] | None = None
        self.elements: FirstElements | None = None
        self.random_state: Any = None
        self.watch: Watch | None = None
        # A library's, with a part in C. It is left as it is, and named if its fields change.
        self.is_bound = False
        # Something else saves and restores it.
        self.is_left = False
        self.kind = type(value)
        self.was_empty = self.kind in _TABLES and not value
        # Of a tensor's first element.
        self.address = 0

    def lineage(self) -> "list[Known]":
        """From its root down to itself."""
        found = [self]
        while (parent := found[-1].parent) is not None:
            found.append(parent)
        return found[::-1]

    def path(self) -> list[str]:
        return [one.step for one in self.lineage()]

    def label(self, name: str | None = None) -> str:
        """As the script would write it, or its field of that name."""
        root, *rest = self.lineage()
        text = "".join(one.step for one in rest) + (f".{name}" if name else "")
        text = pytorch.without_module_tables(text)
        return root.value.label(text[1:]) if isinstance(root.value, Scope) else root.step + text

    def fields_now(self) -> dict[str, Any]:
        fields = fields_of(self.value) or {}
        for name in self.skipped:
            fields.pop(name, None)
        return fields

    def has_other_items(self) -> bool:
        if self.items is None:
            return False
        keys, items = items_of(self.value)
        return not (_are_same(items, self.items) and (keys is None or _are_same(keys, self.keys or [])))

    def forget(self) -> None:
        self.is_left = True
        self.fields = self.keys = self.items = self.elements = self.random_state = self.watch = None


class Baseline:
    def __init__(self, scopes: Iterable[Scope], rules: Rules) -> None:
        self.rules = rules
        self.roots: dict[str, Known] = {}
        self.known: dict[int, Known] = {}
        self.modules = frozenset(sys.modules)
        self._clocks = [(clock, clock()) for clock in _CLOCKS]
        self._globals: dict[tuple[int, str], Scope] = {}
        self._enter({scope.key: scope for scope in scopes})

    def adopt(self, key: str, value: object) -> Known:
        """Takes in an object that came later, which every process that has that key has made alike."""
        self._enter({key: value})
        return self.roots[key]

    def find(self, path: list[str]) -> Known | None:
        """Any way to an object will do, so it does not matter which one a process came upon first."""
        known = self.roots.get(path[0])
        for step in path[1:]:
            known = known and known.children.get(step)
        return known

    def below(self, values: Iterable[object], is_border: Callable[[Known], bool]) -> dict[int, Known]:
        """Those, and what they lead to short of any border, by id."""
        found = {id(value): self.known[id(value)] for value in values if id(value) in self.known}
        pending = list(found.values())
        while pending:
            for child in pending.pop().children.values():
                if id(child.value) not in found and not is_border(child):
                    found[id(child.value)] = child
                    pending.append(child)
        return found

    def changed_fields(self, known: Known) -> dict[str, Any]:
        """With their values now, or GONE."""
        first = known.fields
        if first is None:
            return {}
        now = known.fields_now()
        if now.keys() == first.keys() and all(map(operator.is_, now.values(), map(first.__getitem__, now))):
            return {}
        pairs = (
            (name, first.get(name, GONE), now.get(name, GONE)) for name in sorted(now.keys() | first.keys(), key=str)
        )
        return {name: new for name, old, new in pairs if not is_same(old, new) and not self._is_timer(old, new)}

    def changed_places(self) -> set[Place]:
        places: set[Place] = set()
        for identity, known in self.known.items():
            places.update((identity, name) for name in self.changed_fields(known))
            if known.has_other_items() or has_drawn(known) or (known.elements and known.elements.look()):
                places.add((identity, None))
        return places

    def reset(self, spared: Container[Place] = (), looks: bool = True) -> list[Known]:
        """Takes everything back, and returns the arrays for which it cannot.

        Unless it `looks`, it takes a large array to be as it was last found.
        """
        stuck = []
        for identity, known in self.known.items():
            if known.is_bound or (identity, None) in spared:
                continue
            if changed := self.changed_fields(known):
                assert known.fields is not None
                # A file or a progress bar is of more use than what it has replaced.
                names = [name for name, now in changed.items() if (identity, name) not in spared and not is_output(now)]
                values = {name: known.fields[name] for name in names if name in known.fields}
                write_fields(known.value, values, [name for name in names if name not in values])
            if known.items is not None and known.has_other_items():
                write_items(known.value, known.keys, known.items)
            if known.random_state is not None:
                generators.set_state(known.value, known.random_state)
            if (elements := known.elements) and (
                elements.look() if looks or elements.is_small else elements.has_changed
            ):
                if elements.can_go_back:
                    elements.go_back()
                else:
                    stuck.append(known)
        return stuck

    def _is_timer(self, first: object, now: object) -> bool:
        if type(first) is not float or type(now) is not float:
            return False
        return any(
            max(start - _HOUR_SECS, start / 2) < first <= start <= now <= clock() for clock, start in self._clocks
        )

    def _enter(self, roots: dict[str, Any]) -> None:
        pending = collections.deque[Known]()
        for key, value in roots.items():
            self.roots[key] = self.known[id(value)] = Known(value, None, key)
            pending.append(self.roots[key])
        while pending:
            holder = pending.popleft()
            if id(holder.value) in self.rules.closed:
                continue
            for step, value in self._take_note(holder):
                if (known := self.known.get(id(value))) is None:
                    if _is_by_value(value):
                        continue
                    known = self.known[id(value)] = Known(value, holder, step)
                    pending.append(known)
                holder.children[step] = known
                if step[0] == ".":
                    known.names.add(step[1:])

    def _take_note(self, known: Known) -> Iterator[tuple[str, Any]]:
        """Records what it holds, and gives the steps that lead on from it."""
        value, sort, rules = known.value, known.sort, self.rules
        is_kept = id(value) in rules.kept
        known.skipped = [*rules.kept_fields.get(id(value), ()), *_left_to_library(type(value))]
        if fields_of(value) is not None:
            known.fields = fields = known.fields_now()
            held = part_in_c(value, fields)
            if held is None:
                yield from ((f".{name}", one) for name, one in fields.items())
            else:
                known.is_bound, known.fields = True, None if is_output(held) else fields
                yield from ((f".{name}", one) for name, one in fields.items() if is_own_class(type(one)))
        if sort in (Sort.CONTAINER, Sort.TUPLE) or (sort is Sort.ARRAY and value.dtype == object):
            keys, items = items_of(value)
            if sort is not Sort.TUPLE and not is_kept:
                known.keys, known.items = keys, list(items)
            if not isinstance(value, set | frozenset):
                yield from self._steps_into(value, keys, items)
        elif sort in (Sort.TENSOR, Sort.ARRAY):
            known.elements = None if is_kept else rules.record(value)
            known.address = place_of(value)[0] if has_elements(value) else 0
        elif sort is Sort.GENERATOR and not is_kept and not generators.is_global(value):
            known.random_state = generators.state_of(value)
        elif sort is Sort.WATCHED and not leads_to_loop(value):
            known.watch = Watch(value)
        elif sort is Sort.FUNCTION and rules.follows_globals and is_own_function(value):
            yield from self._globals_of(value)
        yield from links_of(value)

    def _steps_into(self, holder: Any, keys: list[Any] | None, items: list[Any]) -> Iterator[tuple[str, Any]]:
        is_large = len(items) > _LARGE or len(self.known) > _MOST_OBJECTS
        # The keys of a table of hooks come from a counter, which may differ between two processes.
        by_key = (str,) if isinstance(holder, collections.OrderedDict) or are_addresses(keys or []) else (str, int)
        for index, item in enumerate(itertools.islice(items, _ENTERED_OF_LARGE if is_large else None)):
            if sort_of(type(item)) is not Sort.ATOM:
                yield (
                    (f"[{keys[index]!r}]" if keys and type(keys[index]) in by_key else f"[{'#' * bool(keys)}{index}]"),
                    item,
                )

    def _globals_of(self, function: types.FunctionType) -> Iterator[tuple[str, Any]]:
        spaces, names = [function.__globals__], sorted(names_in(function.__code__))
        modules = (spaces[0].get(name) for name in names)
        spaces += [vars(one) for one in modules if type(one) is types.ModuleType and is_own_module(one.__name__)]
        for space, name in itertools.product(spaces, names):
            if name in space and name[:2] != "__":
                scope = self._globals.setdefault((id(space), name), Variables(space, space["__name__"], name))
                yield f".<{scope.key}>", scope


GONE: Any = object()


def names_in(code: types.CodeType) -> set[str]:
    """The globals and the attributes that it names."""
    inner = (names_in(one) for one in code.co_consts if type(one) is types.CodeType)
    return {*code.co_names, *code.co_freevars}.union(*inner)


def are_addresses(items: list[Any]) -> bool:
    """Whether they look like what `id` gives, which differs between processes."""
    return bool(items) and type(items[0]) is int and items[0] > _LEAST_ADDRESS


def is_output(value: object) -> bool:
    return sort_of(type(value)) in (Sort.RESOURCE, Sort.HARMLESS)


def part_in_c(value: object, fields: dict[str, Any]) -> Any:
    """The file or the object in C that a library's object holds directly, without which the rest of it is no use."""
    kind = type(value)
    if is_own_class(kind) or issubclass(kind, _NEVER_BOUND) or sort_of(kind) not in (Sort.INSTANCE, Sort.CONTAINER):
        return None
    sorts = {sort_of(type(one)): one for one in fields.values()}
    return sorts.get(Sort.RESOURCE, sorts.get(Sort.FOREIGN))


def has_drawn(known: Known) -> bool:
    if known.random_state is None:
        return False
    now = generators.state_of(known.value)
    return (
        not torch.equal(now, known.random_state) if isinstance(now, Tensor) else repr(now) != repr(known.random_state)
    )


_NEVER_BOUND = (Scope, nn.Module, torch.optim.Optimizer, types.SimpleNamespace, argparse.Namespace, DataLoader)


def _left_to_library(kind: type) -> tuple[str, ...]:
    return (pytorch.PERSISTENT_ITERATOR,) if issubclass(kind, DataLoader) else ()


def _is_by_value(value: Any) -> bool:
    kind = type(value)
    if kind is tuple and len(value) <= _SHORT_TUPLE:
        return all(sort_of(type(item)) is Sort.ATOM for item in value)
    return sort_of(kind) is Sort.ATOM


def _are_same(items: list[Any], first: list[Any]) -> bool:
    return len(items) == len(first) and (cpython.have_same_items(items, first) or all(map(is_same, items, first)))
