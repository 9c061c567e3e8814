"""The learning-rate schedulers in `state`, and what they would do from another start or over more steps."""

import math
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from .._base.errors import Misuse
from .._private_apis.pytorch import last_rates, stages_of

_MOST_FORESEEN = 200_000


class Schedules:
    """Make it before the first step."""

    def __init__(self, reached: Iterable[Any]) -> None:
        found = [one for one in reached if isinstance(one, LRScheduler | ReduceLROnPlateau)]
        inner = {id(part) for one in found for part in _parts(one) if part is not one}
        self._outermost: list[Any] = [one for one in found if id(one) not in inner]
        self._first = {id(part): _copy(vars(part)) for one in self._outermost for part in _parts(one)}
        self._first_counts = {id(one): _count(one) for one in self._outermost}
        self._first_rates = {id(one.optimizer): _rates(one.optimizer) for one in self._outermost}

    def to_replay(self, has_changed: bool) -> list[tuple[Any, int]]:
        """After a parent's checkpoint is restored: each scheduler whose course only the count of its steps decides."""
        replays = []
        for optimizer in {id(one.optimizer): one.optimizer for one in self._outermost}.values():
            own = [one for one in self._outermost if one.optimizer is optimizer]
            parts = [part for one in own for part in _parts(one)]
            # A function may have changed, and no value show it.
            may_differ = has_changed or any(hasattr(part, "lr_lambdas") for part in parts)
            is_left_to_them = any(last_rates(one) == _rates(optimizer) for one in own)
            has_same_groups = len(optimizer.param_groups) == len(self._first_rates[id(optimizer)])
            reacts = any(isinstance(part, ReduceLROnPlateau) for part in parts)
            if may_differ and is_left_to_them and has_same_groups and not reacts:
                replays += [(one, _count(one) - self._first_counts[id(one)]) for one in own]
        return replays

    def replay(self, replays: list[tuple[Any, int]]) -> None:
        """Takes them from the script's own start through so many steps."""
        for scheduler, _ in replays:
            _set_rates(scheduler.optimizer, self._first_rates[id(scheduler.optimizer)])
            for part in _parts(scheduler):
                vars(part).update(_copy(self._first[id(part)]))
        # Those that have stepped equally often have taken turns. Otherwise, as with a warm-up, one followed the other.
        for count in dict.fromkeys(count for _, count in replays):
            try:
                _step([scheduler for scheduler, own in replays if own == count], count)
            except ValueError as error:
                what = f"the fork's schedule is over before the step that it starts from: {error}"
                raise Misuse(what, "make the schedule longer, or fork from an earlier step") from None

    def fault_in_going_on(self, number: int, last: int) -> str:
        """Call it with the schedulers as they were after step `number`. It leaves them anywhere."""
        for scheduler in self._outermost:
            count = _count(scheduler)
            if count <= 0 or any(isinstance(part, ReduceLROnPlateau) for part in _parts(scheduler)):
                continue
            # It may step once an epoch.
            name, last_count, end = type(scheduler).__name__, (last - 1) * count // number, _stated_end(scheduler)
            if end is not None and count <= end <= last_count:
                return (
                    f"the run's {name} ends at step {math.ceil(end * number / count)}, and cannot go on to step {last}"
                )
            _set_rates(scheduler.optimizer, last_rates(scheduler))
            _step([scheduler], min(last_count - count - 1, _MOST_FORESEEN))
            before_last = _rates(scheduler.optimizer)
            _step([scheduler], 1)
            if not any(before_last + _rates(scheduler.optimizer)):
                return f"the run's {name} brings the learning rate to 0 before step {last}, and keeps it there"
        return ""


def _parts(scheduler: Any) -> Iterator[Any]:
    yield scheduler
    for value in vars(scheduler).values():
        for inner in value if isinstance(value, list | tuple) else [value]:
            if isinstance(inner, LRScheduler | ReduceLROnPlateau) and inner is not scheduler:
                yield from _parts(inner)


def _count(scheduler: Any) -> int:
    """ChainedScheduler has none of its own."""
    return next((int(part.last_epoch) for part in _parts(scheduler) if hasattr(part, "last_epoch")), 0)


def _stated_end(scheduler: Any) -> int | None:
    """Past it a cosine climbs again, and a cycle raises."""
    inner, starts = stages_of(scheduler)
    if inner:
        ends = [end for one in (inner[-1:] if starts else inner) if (end := _stated_end(one)) is not None]
        return (starts[-1] if starts else 0) + min(ends) if ends else None
    # Hugging Face's schedules are partial functions.
    keywords = [getattr(one, "keywords", {}) for one in getattr(scheduler, "lr_lambdas", ())]
    stated = [vars(scheduler).get("T_max"), vars(scheduler).get("total_steps")]
    stated += [one.get("num_training_steps") for one in keywords]
    return next((int(end) for end in stated if end), None)


def _step(schedulers: list[Any], count: int) -> None:
    with warnings.catch_warnings():
        # That the optimizer has not stepped first.
        warnings.simplefilter("ignore")
        for _ in range(count):
            for scheduler in schedulers:
                scheduler.step()


def _rates(optimizer: Any) -> list[float]:
    return [float(group["lr"]) for group in optimizer.param_groups]


def _set_rates(optimizer: Any, rates: list[float]) -> None:
    for group, rate in zip(optimizer.param_groups, rates, strict=False):
        if isinstance(group["lr"], Tensor):
            group["lr"].fill_(rate)
        else:
            group["lr"] = rate


def _copy(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value.copy() if isinstance(value, list | dict) else value for name, value in attributes.items()}
