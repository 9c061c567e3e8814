"""Checks that `state` holds what the loop trains."""

import gc
from collections.abc import Iterator
from typing import Any

from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from .._base.errors import Misuse
from .._carry.scopes import Variables
from .._state.modules import unwrap
from .._state.state import State


class Checks:
    def __init__(self, state: State, scopes: list[Variables]) -> None:
        self._state, self._scopes = state, scopes
        # Those that have passed their check, by id.
        self.optimizers: dict[int, Optimizer] = {}
        held = state.held()
        self._bound = [
            (scope, name, held[id(value)][0], value)
            for scope, name, value in self._variables()
            if id(value) in held and not isinstance(value, tuple)
        ]

    def at_first_update(self, optimizer: Optimizer) -> None:
        reached, name_of = self._state.reach(), self._name_of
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
                    f"{what}, though it sets the learning rate of the optimizer {name}",
                    'add it: "scheduler": scheduler',
                )
        self.optimizers[id(optimizer)] = optimizer

    def check_bindings(self) -> None:
        """An export would go on holding what a variable was first bound to."""
        held = self._state.held()
        self._bound = [binding for binding in self._bound if id(binding[-1]) in held]
        for scope, name, path, first in self._bound:
            variables = scope.everything()
            now = variables.get(name)
            # A variable that has moved on to something else in state, as a loop's does, has lost nothing.
            if held[id(first)][0] != path or id(now) in held or name not in variables:
                continue
            if not (isinstance(now, nn.Module) and isinstance(first, nn.Module) and unwrap(now) is unwrap(first)):
                what = f"the loop has bound `{scope.label(name)}` to another object, but `{path}` in state"
                fix = "change it in place, or take it out of state, since troupe carries variables by itself"
                raise Misuse(f"{what} is still the first, which would be saved for ever", fix)

    def _describe(self, parameter: Any) -> str:
        for _, name, value in self._variables():
            if issubclass(type(value), nn.Module):
                for key, one in value.named_parameters():
                    if one is parameter:
                        return f"the parameter `{name}.{key}`"
        return f"the parameter {self._name_of(parameter, f'of shape {list(parameter.shape)}')}"

    def _variables(self) -> Iterator[tuple[Variables, str, Any]]:
        return ((scope, name, value) for scope in self._scopes for name, value in scope.everything().items())

    def _name_of(self, value: object, otherwise: str) -> str:
        return next((f"`{name}`" for _, name, one in self._variables() if one is value), otherwise)

    @staticmethod
    def _forgotten_scheduler(optimizer: Optimizer, reached: dict[int, Any]) -> LRScheduler | None:
        # An optimizer keeps no list of its schedulers.
        schedulers = (one for one in gc.get_objects() if issubclass(type(one), LRScheduler))
        return next(
            (one for one in schedulers if vars(one).get("optimizer") is optimizer and id(one) not in reached), None
        )
