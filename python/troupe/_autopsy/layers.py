"""How large each layer's gradient and update were in a step."""

import math
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn

from .._protocol.frames import LayerChange
from .._state.dtensor import local
from .._state.modules import unwrap
from .._state.state import State
from .values import norm_of

_STANDS_OUT, _MOST_NAMED = 3, 3


class Names:
    """Of the modules in `state`, and of the one that each parameter belongs to, by id."""

    def __init__(self, state: State) -> None:
        roots = {name: unwrap(one) for name, one in state.entries.items() if isinstance(one, nn.Module)}
        self.modules: dict[int, str] = {}
        self.layers: dict[int, str] = {}
        self.parameters: dict[int, str] = {}
        for root, outermost in roots.items():
            for path, module in outermost.named_modules(prefix=root if len(roots) > 1 else ""):
                name = self.modules.setdefault(id(module), f"`{path or root}` ({type(module).__name__})")
                for key, parameter in module.named_parameters(prefix=path, recurse=False):
                    self.layers.setdefault(id(parameter), name)
                    self.parameters.setdefault(id(parameter), f"`{key}`")


@dataclass
class Norms:
    """By layer."""

    gradients: dict[str, float] = field(default_factory=dict)
    updates: dict[str, float] = field(default_factory=dict)

    def add_gradient(self, layer: str, gradient: Tensor) -> None:
        self.gradients[layer] = math.hypot(self.gradients.get(layer, 0), norm_of(gradient))

    def add_update(self, layer: str, parameter: Tensor, before: Any) -> None:
        change = local(parameter.detach()).cpu().float() - before.float()
        self.updates[layer] = math.hypot(self.updates.get(layer, 0), norm_of(change))

    def standing_out_against(self, before: "Norms") -> list[LayerChange]:
        changes: list[LayerChange] = [
            {
                "name": layer,
                "gradient": gradient / before.gradients[layer],
                "update": self.updates.get(layer, 0) / before.updates[layer] if before.updates.get(layer) else 1,
            }
            for layer, gradient in self.gradients.items()
            if before.gradients.get(layer)
        ]
        changes.sort(key=lambda one: -max(one["gradient"], one["update"]))
        return [one for one in changes[:_MOST_NAMED] if max(one["gradient"], one["update"]) >= _STANDS_OUT]
