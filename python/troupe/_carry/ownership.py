"""Tells which objects belong to one that saves itself, and so need no carrying."""

from collections.abc import Callable, Iterable

from torch import nn
from torch.optim import Optimizer

from .._state.encode import is_stateful
from .baseline import Baseline, Known
from .scopes import Scope
from .sorts import Sort, is_own_class
from .watch import chain_of


def is_border(known: Known) -> bool:
    """Whether it belongs to the script as a whole, and not to an object that refers to it."""
    is_shared = issubclass(type(known.value), Scope | nn.Module | Optimizer)
    return is_shared or known.sort in (Sort.CLASS, Sort.FUNCTION, Sort.METHOD, Sort.PARTIAL, Sort.WRAPPER)


def insides_of(baseline: Baseline, owners: list[object], stops: Callable[[Known], bool]) -> list[dict[int, Known]]:
    """For each, by id, itself and what the script can reach only through an owner, which a shared `args` is not."""
    closed = set(map(id, owners))
    roots = (root.value for root in baseline.roots.values())
    shared = baseline.below(roots, lambda known: id(known.value) in closed) if owners else {}
    return [baseline.below([one], lambda known: id(known.value) in shared or stops(known)) for one in owners]


def leave_alone(insides: Iterable[dict[int, Known]]) -> None:
    for inside in insides:
        for known in inside.values():
            known.forget()


def leave_data_alone(baseline: Baseline, data: object) -> None:
    """For data that finds its position by itself. The script's plain objects inside it are still carried."""

    def has_position(value: object) -> bool:
        return is_stateful(value) or hasattr(type(value), "__next__")

    def stops(known: Known) -> bool:
        return is_border(known) or (is_own_class(type(known.value)) and not has_position(known.value))

    chain = chain_of(data)
    parts = [known.value for known in baseline.below(chain, stops).values() if has_position(known.value)]
    # One that the data was derived from may share its parts.
    kin = [known.value for known in baseline.known.values() if type(known.value) is type(data) and is_stateful(data)]
    leave_alone(insides_of(baseline, [*chain, *parts, *kin], stops)[: len(chain) + len(parts)])
