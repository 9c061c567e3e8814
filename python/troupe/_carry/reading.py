"""Tells, by the names in its code, what an evaler may read."""

import inspect
import itertools
from collections import defaultdict
from collections.abc import Callable
from types import CodeType
from typing import Any

from torch import nn

from .._private_apis import pytorch
from .baseline import Baseline, Known, names_in
from .scopes import Scope
from .sorts import Sort, is_own_class, is_own_function

# These are called without being named.
_IMPLIED = {"forward", "__call__", "__getitem__", "__iter__", "__next__", "__len__", "__enter__", "__exit__"}


class Reading:
    def __init__(self, function: Callable[..., Any], baseline: Baseline) -> None:
        self._baseline = baseline
        codes: defaultdict[str, list[CodeType]] = defaultdict(list)
        for known in baseline.known.values():
            if known.sort is Sort.FUNCTION and is_own_function(known.value):
                for name in {known.value.__name__, *known.names}:
                    codes[name].append(known.value.__code__)
        code = getattr(inspect.unwrap(function), "__code__", None)
        self.names = names_in(code) if code else set()
        pending = [*self.names, *_IMPLIED]
        for name in pending:
            more = set().union(*map(names_in, codes.pop(name, ()))) - self.names
            self.names |= more
            pending += more

    def names_object(self, value: object) -> bool:
        known = self._baseline.known.get(id(value))
        return known is not None and bool(known.names & self.names)

    def reads(self, known: Known, field: str | None = None) -> bool:
        lineage = known.lineage()
        if (known.sort is Sort.TENSOR and field) or any(pytorch.is_about_backward(one.step) for one in lineage):
            return False
        named = [(holder, one.names) for holder, one in itertools.pairwise(lineage) if one.step[0] == "."]
        named += [(known, {field})] if field else []
        return all(names & self.names for holder, names in named if _is_read_by_name(holder.value))


def _is_read_by_name(holder: object) -> bool:
    """A library's code is not looked into, so it may read all that its objects hold."""
    return isinstance(holder, Scope) or (is_own_class(type(holder)) and not isinstance(holder, nn.Module))
