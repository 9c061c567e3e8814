"""The plain values in `state` before the first step, which are the script's settings.

A checkpoint would put its own in their place. So it keeps those that its run began with, and a fork can tell what the
script has changed since.
"""

import math
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from .._base.blame import acts_for_script
from .._base.errors import Misuse
from .._private_apis.pytorch import LAST_RATES
from .encode import is_stateful
from .schedules import Schedules

# By path, as Python writes them.
Values = dict[str, str]
Change = Callable[[str, Any], Any]

_PLAIN = (type(None), bool, int, float, str)
_MOST_ITEMS, _MOST_VALUES, _DEEPEST, _LONGEST = 256, 4000, 8, 200
# A rate that a scheduler moves, and the one that it is worked out from.
_BASES = {"lr": "initial_lr", LAST_RATES: "base_lrs"}


class FirstValues:
    def __init__(self, entries: dict[str, Any], data: object) -> None:
        self._entries = {name: value for name, value in entries.items() if value is not data}
        self._own: dict[str, Any] = {}
        self._walk(self._note)
        self.of_run: Values = {path: repr(value) for path, value in self._own.items()}
        self._own_texts = self.of_run

    def rates(self) -> dict[str, float]:
        """As the script gives them, before any warm-up."""
        found = {path: self._own.get(_base_of(path), value) for path, value in self._own.items() if _is_rate(path)}
        return {
            path[:200]: float(rate)
            for path, rate in found.items()
            if type(rate) in (int, float) and math.isfinite(rate)
        }

    def settings(self) -> Values:
        """Those of the optimizers and the schedulers."""
        names = tuple(f"{name}." for name, one in self._entries.items() if isinstance(one, Optimizer | LRScheduler))
        return {path[:200]: text for path, text in self._own_texts.items() if path.startswith(names)}

    def keep_saved(self, saved: Values, warn: Callable[[str], None]) -> None:
        """After a checkpoint of this run is restored."""
        self.of_run = saved
        for path in self._changed(saved):
            # Other values may be anything that differs from one process to the next, such as the time.
            if is_stateful(self._entries.get(path.partition(".")[0])):
                what = f"`{path}` began as {saved[path]}, and the script now gives {self._own_texts[path]}"
                return warn(f"{what}; the saved value goes on, unless you start a new run with `troupe fork`")
        return None

    def take_effect(self, parents: Values, schedules: Schedules, tell: Callable[[str], None]) -> None:
        """After the parent's checkpoint is restored."""
        if len(parents) < _MOST_VALUES and (added := self._own_texts.keys() - parents.keys()):
            fix = "leave it out of state, or start a new run from the parent's weights"
            raise Misuse(f"the parent's checkpoint has no `{min(added)}`", fix)
        changed = set(self._changed(parents))

        def change(path: str, now: Any) -> Any:
            base = _base_of(path) if _base_of(path) in parents else path
            if base not in changed:
                return now
            before, first = _number(parents[base]), self._own[base]
            if (base != path or _is_rate(path)) and before and type(first) in (int, float):
                return first if now == before else now * first / before
            return self._own[path]

        saved = self._now()
        replays = schedules.to_replay(has_changed=bool(changed & self.settings().keys()))
        self._walk(change)
        schedules.replay(replays)
        for path, new in self._now().items():
            if repr(saved.get(path, new)) != repr(new) and (path in changed or _is_rate(path)):
                tell(f"the fork changes `{path}` from {_shown(saved[path])} to {_shown(new)}")
        self.of_run = self._own_texts

    def _now(self) -> dict[str, Any]:
        values: dict[str, Any] = {}

        def note(path: str, value: Any) -> Any:
            values[path] = value
            return value

        self._walk(note)
        return values

    def _changed(self, other: Values) -> list[str]:
        return [path for path, text in self._own_texts.items() if other.get(path, text) != text]

    def _note(self, path: str, value: Any) -> Any:
        if len(self._own) < _MOST_VALUES and len(repr(value)) <= _LONGEST:
            self._own[path] = dict(value) if isinstance(value, dict) else value
        return value

    def _walk(self, change: Change) -> None:
        for name, value in self._entries.items():
            _visit(value, name, change, 0)


def _shown(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else repr(value)


def _visit(value: Any, path: str, change: Change, depth: int) -> Any:
    """Returns the value to keep, which is the same object unless that cannot be changed in place."""
    if type(value) in _PLAIN:
        return change(path, value)
    if isinstance(value, Tensor):
        return _visit_rate(value, path, change)
    if depth >= _DEEPEST or isinstance(value, nn.Module):
        return value
    if isinstance(value, Optimizer):
        for index, group in enumerate(value.param_groups):
            options = [key for key in group if key not in ("params", "param_names")]
            group.update({key: _visit(group[key], f"{path}.{index}.{key}", change, depth + 1) for key in options})
    elif is_stateful(value):
        _visit_stateful(value, path, change, depth)
    elif type(value) in (list, tuple) and len(value) <= _MOST_ITEMS:
        items = [_visit(item, f"{path}.{index}", change, depth + 1) for index, item in enumerate(value)]
        if any(new is not old for new, old in zip(items, value, strict=True)):
            if type(value) is tuple:
                return tuple(items)
            value[:] = items
    elif isinstance(value, dict) and len(value) <= _MOST_ITEMS:
        _visit_dict(value, path, change, depth)
    return value


def _visit_rate(value: Tensor, path: str, change: Change) -> Tensor:
    if value.numel() == 1 and any(name in path.split(".")[-2:] for pair in _BASES.items() for name in pair):
        now = value.item()
        if (new := change(path, now)) is not now:
            value.fill_(new)
    return value


def _visit_dict(value: dict[Any, Any], path: str, change: Change, depth: int) -> None:
    if value and all(type(key) is int and type(item) in _PLAIN for key, item in value.items()):
        # Its keys are settings too, as a scheduler's milestones are.
        if (new := change(path, now := dict(sorted(value.items())))) is not now:
            value.clear()
            value.update(new)
        return
    for key, item in list(value.items()):
        if type(key) is str and (new := _visit(item, f"{path}.{key}", change, depth + 1)) is not item:
            value[key] = new


@acts_for_script
def _visit_stateful(value: Any, path: str, change: Change, depth: int) -> None:
    has_changed = False

    def watched(inner: str, now: Any) -> Any:
        nonlocal has_changed
        new = change(inner, now)
        has_changed |= new is not now
        return new

    state = _visit(value.state_dict(), path, watched, depth + 1)
    if has_changed:
        value.load_state_dict(state)


def _is_rate(path: str) -> bool:
    return path.endswith(".lr")


def _base_of(path: str) -> str:
    return ".".join(_BASES.get(part, part) for part in path.split("."))


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None
