"""What a module does that troupe cannot follow, or that its author may not have meant."""

import re
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

from .._private_apis.pytorch import COMPILED_CHILD, MODULE_ATTRIBUTES
from .._state.encode import Unsaveable

_MOST_ITEMS = 1000
_DEEPEST = 3
_MODAL = tuple(kind for name, kind in vars(nn).items() if re.search("BatchNorm|InstanceNorm|Dropout", name))
_MODAL += (nn.RNNBase, nn.MultiheadAttention)

# Counts every layer and parameter that is set on any module, so that a step need not look for new ones.
_registrations = 0


def _count(*_: Any) -> None:
    global _registrations
    _registrations += 1


nn.modules.module.register_module_module_registration_hook(_count)
nn.modules.module.register_module_parameter_registration_hook(_count)


class Structure:
    """A module's layers and parameters, which every other process builds as they were at first."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self._seen = _registrations
        self._kinds = self._kinds_now()
        self._parameters = dict(module.named_parameters(remove_duplicate=False))
        self.other_layers: list[str] = []

    def parameters_replaced(self) -> bool:
        """Since the last call. Raises if no other process could load the module as it is now."""
        if self._seen == _registrations:
            return False
        self._seen = _registrations
        before, self._parameters = self._parameters, dict(self._module.named_parameters(remove_duplicate=False))
        shapes = [{(name, one.shape) for name, one in each.items()} for each in (before, self._parameters)]
        if changed := shapes[0] ^ shapes[1]:
            why = "the parameter was added, removed or reshaped during training, and a new process would not have it so"
            raise Unsaveable(
                min(changed)[0], why, "build every layer in __init__, and freeze the ones that should wait"
            )
        self.other_layers = sorted({name for name, _ in self._kinds ^ self._kinds_now()})
        return any(before[name] is not parameter for name, parameter in self._parameters.items())

    def _kinds_now(self) -> set[tuple[str, type]]:
        return {(name, type(part)) for name, part in self._module.named_modules()}


def left_in_eval(module: nn.Module) -> dict[str, nn.Module]:
    """The parts that were singled out. If the whole is in eval mode, as a loaded model often is, none was."""
    return {name: part for name, part in module.named_modules() if not part.training} if module.training else {}


def has_batch_norm_over_rows(module: nn.Module) -> bool:
    return any(isinstance(part, nn.BatchNorm1d) and part.training for part in module.modules())


def doubts(module: nn.Module) -> list[str]:
    found = []
    if hidden := list(_unregistered(module)):
        found.append(
            f"{_some(hidden)} will be neither trained nor exported, because the module does not own it; hold layers in "
            "nn.ModuleList or nn.ModuleDict and tensors in nn.Parameter, or freeze what is meant to stay"
        )
    if modal := [name for name, part in left_in_eval(module).items() if isinstance(part, _MODAL)]:
        found.append(
            f"{_some(modal)} is in eval mode after __init__, and trains so; if that is not meant, call train()"
        )
    if compiled := [
        name.rpartition(".")[0] for name, _ in module.named_modules() if name.endswith(f".{COMPILED_CHILD}")
    ]:
        found.append(
            f"exports will have `_orig_mod.` in the names under {_some(compiled)}, as its state_dict does; "
            "call the layer's own compile() instead of torch.compile(), which keeps the names"
        )
    return found


def _some(names: list[str]) -> str:
    return f"`{names[0]}`" + (f" (and {len(names) - 1} more)" if len(names) > 1 else "")


def _unregistered(module: nn.Module) -> Iterator[str]:
    owned = set(map(id, module.parameters()))

    def would_train(value: Any, depth: int) -> bool:
        if isinstance(value, nn.Module):
            return any(would_train(parameter, depth) for parameter in value.parameters())
        if isinstance(value, Tensor):
            return value.requires_grad and value.is_leaf and id(value) not in owned
        if depth < _DEEPEST and isinstance(value, dict | list | tuple) and len(value) <= _MOST_ITEMS:
            return any(would_train(item, depth + 1) for item in (value.values() if isinstance(value, dict) else value))
        return False

    for path, part in module.named_modules():
        for name, value in vars(part).items():
            if name not in MODULE_ATTRIBUTES and would_train(value, 0):
                yield f"{path}.{name}".removeprefix(".")
