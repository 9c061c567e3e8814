"""An evaler may put other weights in a module before it scores. An export has to hold those."""

import contextlib
import copy
from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from .._base.blame import acts_for_script
from .._base.host import Loss
from .._carry.arrays import checksum, has_elements
from .._carry.reading import Reading
from .._private_apis import pytorch
from .._state import dtensor
from .._state.state import Saved, State
from .._state.tensors import TensorSource


def swapping_optimizers(state: State, readings: list[Reading]) -> list[Optimizer]:
    """Those whose eval() an evaler calls, as it does a schedule-free one's."""
    able = [one for one in state.optimizers if hasattr(type(one), "eval") and "param_groups" in vars(one)]
    return [one for one in able if any("eval" in reading.names and reading.names_object(one) for reading in readings)]


@acts_for_script
def export_as_scored(optimizers: list[Optimizer], saved: Saved) -> None:
    """eval() runs on a copy in the host's memory, since train() might not give the same bits back."""
    renamed = {}
    for optimizer in optimizers:
        parameters = [one for group in optimizer.param_groups for one in group["params"]]
        moments = (one for kept in optimizer.state.values() if isinstance(kept, dict) for one in kept.values())
        tensors = [one for one in (*parameters, *moments) if isinstance(one, Tensor) and not dtensor.is_sharded(one)]
        copies: dict[int, Any] = {id(one): one.detach().to("cpu", copy=True) for one in tensors}
        twin: Any = object.__new__(type(optimizer))
        vars(twin).update(vars(optimizer))
        twin.param_groups, twin.state = copy.deepcopy((optimizer.param_groups, optimizer.state), copies)
        twin.eval()
        for parameter in parameters:
            if (name := saved.saver.name_of(parameter)) is not None:
                renamed[name] = saved.saver.tensor(copies[id(parameter)].detach(), f"as_scored.{name}", "model")["name"]
    if renamed:
        saved.tree["as_scored"] = renamed
        for names in saved.exports.values():
            names.update({key: renamed.get(name, name) for key, name in names.items()})


class AsScored:
    """A checkpoint's tensors, with the weights that were scored in place of those that train."""

    def __init__(self, tree: Any, source: TensorSource) -> None:
        self._renamed, self._source = tree.get("as_scored", {}), source

    def read(self, name: str, into: Tensor | None = None) -> Tensor:
        return self._source.read(self._renamed.get(name, name), into)


@contextlib.contextmanager
def watching_weights(state: State, swapping: Collection[Optimizer], losses: list[Loss]) -> Iterator[None]:
    """Adds a loss if a module is first called with other weights than an export would hold."""
    exported = {id(one) for optimizer in swapping for group in optimizer.param_groups for one in group["params"]}
    hooks: dict[str, Any] = {}

    def watch(name: str, module: nn.Module) -> None:
        weights = [one for one in module.parameters() if id(one) not in exported and has_elements(one)]
        first = [(one, one.dtype, one.device, checksum(one)) for one in weights]

        def compare(*_: object) -> None:
            hooks.pop(name).remove()
            if any((one.dtype, one.device) == tuple(form) and checksum(one) != was for one, *form, was in first):
                text = f"the evaler puts other weights in `{name}` before it scores, and the exports do not hold those"
                fix = "keep those weights in a module of their own, put that in `state`, and score it"
                losses.append(Loss("other_weights", name, text, fix))

        hooks[name] = module.register_forward_pre_hook(compare, prepend=True)

    for name, value in state.held().values():
        if (
            isinstance(value, nn.Module)
            and not isinstance(value, torch.jit.ScriptModule)
            and not pytorch.compiles_its_hooks(value)
        ):
            watch(name, value)
    try:
        yield
    finally:
        for hook in hooks.values():
            hook.remove()
