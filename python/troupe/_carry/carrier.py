"""Carries what the steps change outside `state` through a checkpoint, and knows what it could not.

As the loop begins, it notes all that the script can reach: the **baseline**. A checkpoint holds what differs from it.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any, TypedDict

from torch import nn
from torch.optim import Optimizer

from .._base.errors import NeedsNewProcess
from .._base.host import Host, Loss
from .._private_apis import pytorch
from .._state import dtensor
from .._state.decode import Loader
from .._state.encode import Node, Saver
from .._state.state import Saved, State
from .arrays import MOST_COPIED, ArrayShelf, FirstElements, has_elements, place_of
from .baseline import Baseline, Known, Rules
from .first_step import FirstStep, adopter, has_turned_flag, take_as_set_up
from .gaps import MOST_NAMED, Gaps, crossed, not_found, unseen_by_scorer
from .ignored import Ignored
from .image import Applier, Gap, Leftover, Look, Terms, places_of, take_look
from .ownership import insides_of, is_border, leave_alone, leave_data_alone
from .pass_memory import PassMemory
from .reading import Reading
from .scopes import Given, Scope, Switches, Variables
from .set_up import Sample, differing_set_up, sample_set_up
from .sorts import is_own_class

_LEAST_ROOM = 256 << 20
_KNOWN_TO_BE_WHOLE = ("torch.optim.lr_scheduler", "torch.amp.grad_scaler")


class Carried(TypedDict):
    """As a checkpoint has it."""

    changes: list[Node]
    gaps: list[Gap]
    first_step: FirstStep | None
    conditions: str
    set_up: list[Sample]


@dataclass(frozen=True)
class Surroundings:
    """What a loop begins with, besides its state."""

    scopes: list[Variables]
    caller: FrameType
    scorers: list[Callable[..., Any]]
    ignored: Ignored
    # troupe's own objects that the script may hold.
    own: list[object]
    # Each piece of data, and whether it comes back to its position by itself.
    data: list[tuple[Any, bool]]
    # A framework's objects, which may be in no variable.
    more: Sequence[object] = ()


class Carrier:
    def __init__(self, state: State, around: Surroundings, host: Host) -> None:
        self._state, self._host = state, host
        first = state.save()
        self._most_bytes = max(_LEAST_ROOM, sum(one.nbytes for one in first.tensors.values()))
        self._places_in_state = {place_of(one) for one in first.tensors.values()}
        self._shelf = ArrayShelf()
        self._closed = around.ignored.along_with(around.own)
        for scope in around.scopes:
            scope.left_out = {*scope.left_out, *around.ignored.names}
        data = [one for one, _ in around.data]
        given = {"state": state.entries, "data": data[0], "cycles": data[1:], "evalers": around.scorers}
        given |= {"framework": tuple(around.more)} if around.more else {}
        self._left_fields = around.ignored.fields
        self._scopes: list[Scope] = [*around.scopes, Given(given | {"troupe": around.own}), Switches()]
        self._parts = [part for module in state.modules for part in module.modules()]
        self._baseline = baseline = Baseline(self._scopes, self._rules(self._record))
        for one, restores_itself in around.data:
            if restores_itself:
                leave_data_alone(baseline, one)
        self._gaps = Gaps(baseline, baseline.below(data, is_border), around.caller)
        self._of_modules = baseline.below(self._parts, lambda known: is_border(known) and not _is_module(known))
        tables = (table(part) for part in self._parts for table in (pytorch.parameters_of, pytorch.children_of))
        self._tables = {id(table): baseline.known[id(table)] for table in tables if id(table) in baseline.known}
        # For each object inside one that has a `state_dict` in `state`, all those that are.
        saved = [one for one in map(first.saver.originals.get, first.tree["objects"]) if not isinstance(one, Optimizer)]
        whole = [one for one in saved if type(one).state_dict.__module__ in _KNOWN_TO_BE_WHOLE]
        leave_alone(insides_of(baseline, whole, lambda known: is_border(known) or is_own_class(type(known.value))))
        self._regions = {key: inside for inside in insides_of(baseline, saved, is_border) for key in inside}
        self._set_up = sample_set_up(baseline)
        self._readings: dict[Callable[..., Any], Reading] = {}
        self._always_saved: set[int] = set()
        self._aside: Baseline | None = None
        self._is_untouched = True
        # Whether this process has yet to make the step in which the script may set itself up.
        self.awaits_first_step = True
        self.first_step: FirstStep | None = None
        # Of the last restore.
        self.carried_names: list[str] = []
        self.losses: list[Loss] = []

    def memory_for(self, data: object, restores_itself: bool) -> PassMemory:
        closed = self._closed.along_with([*self._parts, *self._state.optimizers])
        memories = self._gaps.memories
        name = f"troupe.pass.{len(memories)}"
        memories.append(PassMemory(data, restores_itself, name, closed, self._shelf, self._most_bytes))
        return memories[-1]

    def before_step(self) -> None:
        self._is_untouched = False

    def after_first_step(self, step: FirstStep, agree: Callable[[bool], bool]) -> None:
        """If it has set something up, such as a hook behind a flag, a new process will make it again."""
        self.awaits_first_step = False
        leftovers = self._look(self._state.save().saver).leftovers
        if agree(any(map(self._gaps.may_be_set_up, leftovers)) or has_turned_flag(self._baseline)):
            self.first_step, self._always_saved = step, take_as_set_up(self._baseline)
            self._look(self._state.save().saver, adopter(self._baseline, self._gaps))

    def save(self, saved: Saved, warns: bool) -> Carried:
        look = self._look(saved.saver)
        gaps = self._gaps.among(look.leftovers, has_stepped=not self._is_untouched)
        if warns:
            self._gaps.warn_of(gaps, self._host.warn)
        changed = {id(self._baseline.find(change["path"])) for change in look.changes if "field" not in change}
        return {
            "changes": look.changes,
            "gaps": gaps,
            "first_step": self.first_step,
            "conditions": self._host.conditions(),
            "set_up": [
                sample for known, sample in self._set_up if id(known) not in changed and id(known.value) in look.reached
            ],
        }

    def must_make_first_step(self, carried: Carried | None) -> FirstStep | None:
        return carried["first_step"] if carried and self.awaits_first_step and self._is_untouched else None

    @contextlib.contextmanager
    def resuming(
        self, carried: Carried | None, loader: Loader, number: int, is_fork: bool, has_trained: bool
    ) -> Iterator[None]:
        """`state` is to be restored inside the block. A checkpoint of 0.1.0 has nothing `carried`."""
        self.losses, self.carried_names = [], []
        if carried is None:
            yield
            return
        if has_trained:
            self._check_can_go_back(carried)
        applier = Applier(self._baseline, loader, self._host.warn if is_fork else None)
        with self._restoring(carried, applier, must_be_whole=has_trained):
            yield
        self.first_step = carried["first_step"]
        self.awaits_first_step = number == 0
        self.carried_names = sorted(
            {_label_of(change, self._baseline) for change in carried["changes"] if _is_variable(change)}
        )
        self.losses = [crossed(gap) for gap in carried["gaps"] if gap["name"]]
        missed = [not_found(_label_of(change, self._baseline)) for change in applier.missed]
        if is_fork or carried["conditions"] != self._host.conditions():
            # The user has asked for another run than the one that was saved.
            for loss in missed[:MOST_NAMED]:
                self._host.warn(f"{loss.text}, so it starts as the script sets it up")
        elif number:
            self.losses += missed + [
                loss for _, loss in differing_set_up(carried["set_up"], self._set_up, self._baseline)
            ]

    @contextlib.contextmanager
    def scoring(
        self, carried: Carried | None, loader: Loader, reading: Reading, is_apart: bool, is_own_step: bool
    ) -> Iterator[None]:
        """The same for a scorer. One that is not `is_apart` from the trainer needs a `take_up` afterwards."""
        self.losses, is_as_saved = [], is_own_step and self._aside is None
        if not is_apart and self._aside is None:
            self._aside = Baseline(self._scopes, self._rules(self._record_if_small))
        elif self._aside is not None and is_own_step:
            self._aside.reset()
            is_as_saved = True
        if carried is None or is_as_saved:
            yield
            self._load_arrays(carried, loader)
            return
        applier = Applier(self._baseline, loader)
        with self._restoring(carried, applier, must_be_whole=False):
            yield
        if not is_apart:
            return
        unseen = [(gap["path"], gap["field"]) for gap in carried["gaps"] if gap["name"]]
        unseen += [(change["path"], change.get("field")) for change in applier.missed]
        for path, field in unseen:
            if (known := self._baseline.find(path)) and reading.reads(known, field):
                self.losses.append(unseen_by_scorer(known.label(field)))
        if carried["conditions"] == self._host.conditions():
            differing = differing_set_up(carried["set_up"], self._set_up, self._baseline)
            self.losses += [loss for known, loss in differing if reading.reads(known)]

    @contextlib.contextmanager
    def taking_up(self, carried: Carried | None, loader: Loader) -> Iterator[None]:
        """After scorers have run in the trainer. It gets its own objects back, and not copies of them."""
        aside, self._aside = self._aside, None
        if aside is not None:
            # Before too, since a module has to have its parameters, and after, since `state` puts copies in them.
            aside.reset()
        yield
        self._load_arrays(carried, loader)
        if aside is not None:
            aside.reset()

    def restore_module_parts(self, carried: Carried | None, loader: Loader, load_weights: Callable[[], None]) -> None:
        """For the weights of another checkpoint, whose modules may have had other parts."""
        if carried is None:
            return load_weights()
        others = {(identity, None) for identity in self._baseline.known.keys() - self._of_modules.keys()}
        self._baseline.reset(others | places_of(carried["gaps"], self._baseline))
        applier, (tables, rest) = Applier(self._baseline, loader), self._split(carried["changes"])
        applier.apply(tables)
        load_weights()
        return applier.apply(rest, lambda known: id(known.value) in self._of_modules)

    def reading_of(self, scorer: Callable[..., Any]) -> Reading:
        if scorer not in self._readings:
            self._readings[scorer] = Reading(scorer, self._baseline)
        return self._readings[scorer]

    @contextlib.contextmanager
    def _restoring(self, carried: Carried, applier: Applier, must_be_whole: bool) -> Iterator[None]:
        """What `load_state_dict` sets stays, unless the checkpoint knows better."""
        if not self._is_untouched:
            stuck = self._baseline.reset(places_of(carried["gaps"], self._baseline))
            saved = [change["path"] for change in carried["changes"] if "elements" in change]
            for known in stuck if must_be_whole else ():
                if known.path() not in saved or (known.elements and known.elements.is_needed_again):
                    raise NeedsNewProcess(f"`{known.label()}` is too large to keep as it began")
        self._is_untouched = False
        tables, rest = self._split(carried["changes"])
        applier.apply(tables)
        yield
        applier.apply(rest)

    def _load_arrays(self, carried: Carried | None, loader: Loader) -> None:
        """No copy of a large one is put aside."""
        changes = [change for change in carried["changes"] if "elements" in change] if carried else []
        Applier(self._baseline, loader).apply(changes)

    def _split(self, changes: list[Node]) -> tuple[list[Node], list[Node]]:
        """A module has to have its parameters before it can be given their values."""
        found = (self._baseline.find(change["path"]) for change in changes)
        count = len(list(itertools.takewhile(lambda known: known and id(known.value) in self._tables, found)))
        return changes[:count], changes[count:]

    def _check_can_go_back(self, carried: Carried) -> None:
        self._aside = None
        if self.first_step is not None and carried["first_step"] is None:
            raise NeedsNewProcess("step 1 has set something up that only a new process is without")
        if self._gaps.has_counter and not carried["gaps"]:
            raise NeedsNewProcess("only a new process counts the steps from 0")
        lost = places_of(carried["gaps"], self._baseline)
        for identity, known in self._baseline.known.items():
            if known.watch is not None and (identity, None) not in lost and known.watch.has_changed():
                raise NeedsNewProcess(f"`{known.label()}` has changed since, and cannot be taken back")

    def _look(self, saver: Saver, adopt: Callable[[Leftover], Known | None] | None = None) -> Look:
        terms = Terms(
            "troupe.carried", self._most_bytes, list(self._tables.values()), self._regions, self._always_saved, adopt
        )
        while True:
            with contextlib.suppress(_LookAgain), saver.tentatively():
                look = take_look(self._baseline, saver, terms)
                # Half of an object is worse than what its own `state_dict` makes of it.
                regions = [
                    self._regions.get(id(one.holder.value)) for one in look.leftovers if not one.fault.is_harmless
                ]
                leave_alone(region for region in regions if region)
                if any(regions):
                    raise _LookAgain
                return look

    def _rules(self, record: Callable[[Any], FirstElements | None]) -> Rules:
        state = self._state
        kept = {id(state.entries), *state.held()}
        kept_fields: dict[int, Any] = {}
        for optimizer in state.optimizers:
            kept.update(map(id, (optimizer.state, optimizer.param_groups, *optimizer.param_groups)))
            kept.update(id(group["params"]) for group in optimizer.param_groups)
            kept_fields[id(optimizer)] = ("state", "param_groups")
        for part in self._parts:
            kept.update(map(id, (*pytorch.parameters_of(part).values(), *pytorch.buffers_of(part).values())))
            is_sharded = any(map(dtensor.is_sharded, pytorch.parameters_of(part).values()))
            kept_fields[id(part)] = pytorch.left_to_state(with_parameters=is_sharded)
        for identity, names in self._left_fields.items():
            kept_fields[identity] = (*kept_fields.get(identity, ()), *names)
        return Rules(record, self._closed, kept, kept_fields)

    def _record(self, array: Any) -> FirstElements | None:
        is_saved = has_elements(array) and place_of(array) in self._places_in_state
        return None if is_saved else self._shelf.record(array)

    def _record_if_small(self, array: Any) -> FirstElements | None:
        is_small = has_elements(array) and place_of(array)[1] <= MOST_COPIED
        return FirstElements(array, is_copied=True) if is_small else None


class _LookAgain(Exception):
    pass


def _is_module(known: Known) -> bool:
    return issubclass(type(known.value), nn.Module)


def _is_variable(change: Node) -> bool:
    return "generator" not in change and (len(change["path"]) > 1 or "field" in change)


def _label_of(change: Node, baseline: Baseline) -> str:
    if (known := baseline.find(change["path"])) is not None:
        return known.label(change.get("field"))
    return "".join([*change["path"][1:], f".{change['field']}" if change.get("field") else ""]).lstrip(".")
