"""Finds what the loop changes and no checkpoint holds."""

import contextlib
import time
from typing import Any

from .._data_position.components import Parts
from .._private_apis.bytecode import written_in_loop
from .._protocol.frames import Leak
from .._state.state import State
from .fingerprints import Fingerprints
from .variables import Scope, Variables

_MAX_FOUND = 100
_HOUR_SECS = 3600


class Leaks:
    def __init__(self, variables: Variables, state: State, data: Parts) -> None:
        self._variables = variables
        self._state = state
        self._data = {id(part): part for part in (*data.objects, *data.generators.values())}
        self._loop = variables.frames[0] if variables.frames else None
        self._written = written_in_loop(self._loop) if self._loop else {}
        self._clocks = [(clock, clock()) for clock in (time.time, time.perf_counter)]
        self._first = self._look()

    def find(self, with_new: bool) -> list[Leak]:
        """`with_new` adds the variables that the loop itself made, and hands from step to step."""
        found: dict[str, bool] = {}
        now = self._look()
        changed_objects: set[tuple[int, str]] = set()
        for (index, name, path), (fingerprint, is_module, owner) in now.items():
            scope, first = self._variables.scopes[index], self._first.get((index, name, path))
            if first is None:
                is_attribute = path != name and (index, name, name) in self._first
                has_changed = with_new and (is_attribute or (path == name and self._is_carried(scope, name) is True))
            else:
                has_changed = first[0] != fingerprint and not self._is_timer(first[0], fingerprint)
            # Two names for one object are one leak.
            if has_changed and (owner is None or (owner, path.removeprefix(name)) not in changed_objects):
                found[scope.label(path)] = is_module
                if owner is not None:
                    changed_objects.add((owner, path.removeprefix(name)))
        ordered = sorted(found.items(), key=lambda pair: not pair[1])[:_MAX_FOUND]
        return [{"name": name, "is_module": is_module} for name, is_module in ordered]

    def _look(self) -> dict[tuple[int, str, str], tuple[Any, bool, int | None]]:
        fingerprints = Fingerprints(self._state.reach() | self._data)
        found = {}
        for index, scope in enumerate(self._variables.scopes):
            for name, value in scope.variables().items():
                if self._is_carried(scope, name) is not False:
                    owner = None if value is None or isinstance(value, int | float | str) else id(value)
                    # A variable may hold anything at all, and one that cannot be looked at must not end the run.
                    with contextlib.suppress(Exception):
                        for path, fingerprint, is_module in fingerprints.of(value, name):
                            found[index, name, path] = (fingerprint, is_module, owner)
        return found

    def _is_carried(self, scope: Scope, name: str) -> bool | None:
        """None for a variable that the loop does not assign itself."""
        loop = self._loop
        if loop is None or not (scope.frame is loop or scope.names is loop.f_locals):
            return None
        return self._written.get(name)

    def _is_timer(self, first: object, now: object) -> bool:
        if type(first) is not float or type(now) is not float:
            return False
        return any(
            max(start - _HOUR_SECS, start / 2) < first <= start <= now <= clock() for clock, start in self._clocks
        )
