"""Checks that `state` holds what the loop trains."""

import gc
from collections.abc import Callable
from types import FrameType
from typing import Any

from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from .._base.errors import Misuse
from .._data_position.components import Parts
from .._private_apis import probes
from .._protocol.frames import Leak
from .._state.dtensor import local
from .._state.modules import unwrap
from .._state.state import State
from .leaks import Leaks
from .variables import Variables

_MAX_NAMED = 20


class Checks:
    def __init__(self, state: State, data: Parts, caller: FrameType, warn: Callable[[str], None]) -> None:
        self._state = state
        self._warn = warn
        self._variables = Variables(caller)
        self._leaks = Leaks(self._variables, state, data) if probes.allows(probes.Feature.LEAK_SEARCH, warn) else None
        # Those that have passed their check, by id.
        self.optimizers: dict[int, Optimizer] = {}
        # Whether this process has ever made a step, and whether it has since the last restore.
        self.has_seen_step = self.has_stepped = False
        self.owes_leaks = self._owes_gradients = True
        held = state.held()
        self._bound = [
            (scope, name, held[id(value)][0], value)
            for scope, name, value in self._variables
            if id(value) in held and not isinstance(value, tuple)
        ]

    def find_leaks(self, with_new: bool) -> list[Leak]:
        return self._leaks.find(with_new) if self._leaks else []

    def after_restore(self, number: int) -> None:
        self.has_stepped = False
        self.owes_leaks = self.owes_leaks and number == 0

    def after_first_step(self) -> None:
        self.has_seen_step = True
        self._check_bindings()

    def at_first_update(self, optimizer: Optimizer) -> None:
        reached, name_of = self._state.reach(), self._variables.name_of
        name = name_of(optimizer, f"of type {type(optimizer).__name__}")
        if id(optimizer) not in reached:
            fix = 'make it before the loop, and add it, as in state={..., "optimizer": optimizer}'
            raise Misuse(f"the optimizer {name} has stepped, but is not in state", fix)
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                if parameter.requires_grad and id(parameter) not in reached:
                    what = f"the optimizer {name} trains {self._describe(parameter)}, which is not in state"
                    raise Misuse(what, "add its module to state, or the parameter itself")
        if self._forgotten_scheduler(optimizer, reached) is not None:
            # It may be one that the script has thrown away.
            gc.collect()
            if (scheduler := self._forgotten_scheduler(optimizer, reached)) is not None:
                what = f"the scheduler {name_of(scheduler, f'of type {type(scheduler).__name__}')} is not in state"
                raise Misuse(
                    f"{what}, though it sets the rate of the optimizer {name}", 'add it: "scheduler": scheduler'
                )
        self.optimizers[id(optimizer)] = optimizer

    def at_checkpoint(self, has_updated: bool) -> None:
        if not self.has_stepped:
            return
        self._check_bindings()
        if self.owes_leaks:
            self.owes_leaks = False
            self._warn_of_leaks()
        if self._owes_gradients and self.optimizers and not has_updated and self._has_gradients():
            self._owes_gradients = False
            self._warn(
                "a checkpoint follows a step that left gradients and updated nothing, and gradients are not saved"
                "\n  fix: accumulate inside one step, with update_frequency"
            )

    def can_go_on_from_here(self, has_updated: bool) -> bool:
        """Not in the midst of a script's own accumulation, which its scheduled checkpoints may never be."""
        self._check_bindings()
        return has_updated or not self._has_gradients()

    def _has_gradients(self) -> bool:
        groups = [group for optimizer in self._state.optimizers for group in optimizer.param_groups]
        return any(one.grad is not None and local(one.grad).any() for group in groups for one in group["params"])

    def _warn_of_leaks(self) -> None:
        found = self.find_leaks(with_new=False)
        if found:
            names = [f"the module {leak['name']}" if leak["is_module"] else leak["name"] for leak in found]
            listed = ", ".join(names[:_MAX_NAMED]) + (", and more" if len(names) > _MAX_NAMED else "")
            self._warn(
                f"changed in the loop but not in state, so lost in a restart and unseen by evalers: {listed}"
                "\n  fix: put whatever affects training in state; numbers go in a dict there"
            )

    def _check_bindings(self) -> None:
        held = self._state.held()
        self._bound = [binding for binding in self._bound if id(binding[-1]) in held]
        for scope, name, path, first in self._bound:
            now = scope.variables().get(name)
            # A variable that has moved on to something else in state, as a loop's does, has lost nothing.
            if held[id(first)][0] != path or id(now) in held or name not in scope.variables():
                continue
            if not (isinstance(now, nn.Module) and isinstance(first, nn.Module) and unwrap(now) is unwrap(first)):
                what = f"the loop has bound {scope.label(f'`{name}`')} to another object, but `{path}` in state"
                fix = "change it in place, or keep it in a dict that is in state, and assign to that: carry[...] = ..."
                raise Misuse(f"{what} is still the first, which would be saved for ever", fix)

    def _describe(self, parameter: Any) -> str:
        for _, name, value in self._variables:
            if issubclass(type(value), nn.Module):
                for key, one in value.named_parameters():
                    if one is parameter:
                        return f"the parameter `{name}.{key}`"
        return f"the parameter {self._variables.name_of(parameter, f'of shape {list(parameter.shape)}')}"

    @staticmethod
    def _forgotten_scheduler(optimizer: Optimizer, reached: dict[int, Any]) -> LRScheduler | None:
        # An optimizer keeps no list of its schedulers.
        schedulers = (one for one in gc.get_objects() if issubclass(type(one), LRScheduler))
        return next(
            (one for one in schedulers if vars(one).get("optimizer") is optimizer and id(one) not in reached), None
        )
