"""A module's state, between the state finder that scripts use and the names that a module task's checkpoints have."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from .._base.errors import Misuse
from .._private_apis import pytorch
from .._state.state import State

NamedTensors = list[tuple[str, Tensor]]
# Fills the tensor that it is given, or else a new one on the CPU.
Reader = Callable[[str, Tensor | None], Tensor]

# What the training scripts of the world call the weights, among the rest of what they save.
_WEIGHT_KEYS = ("state_dict", "model_state_dict", "model", "module")


def state_dict_of(module: nn.Module) -> dict[str, Any]:
    try:
        return dict(module.state_dict(keep_vars=True))
    except TypeError:
        return dict(module.state_dict())  # Its own, without PyTorch's options.


def parameters_of(module: nn.Module) -> NamedTensors:
    """By their names in the state_dict, and then any that it leaves out or copies."""
    listed = [(name, value) for name, value in state_dict_of(module).items() if isinstance(value, nn.Parameter)]
    known = {id(value) for _, value in listed}
    every = listed + [pair for pair in module.named_parameters(remove_duplicate=False) if id(pair[1]) not in known]
    for name, value in every:
        if nn.parameter.is_lazy(value):
            raise TypeError(f"state_dict entry {name} is no plain tensor; run lazy layers once in __init__")
    return list(every)


def buffers_of(module: nn.Module) -> NamedTensors:
    """Those that a state_dict has."""
    return [
        (f"{path}.{name}".removeprefix("."), buffer)
        for path, part in module.named_modules(remove_duplicate=False)
        for name, buffer in pytorch.buffers_of(part).items()
        if buffer is not None and name not in pytorch.transient_buffers_of(part)
    ]


class Keeper:
    """The state_dict's tensors are `model.KEY`, which is all that an export takes. The rest are `state.NAME`."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self._state = State({"model": module}, is_all_that_is_saved=True)

    def save(self) -> tuple[NamedTensors, str]:
        """The live tensors, and the description that `restore` needs."""
        weights = [(key, value) for key, value in state_dict_of(self._module).items() if isinstance(value, Tensor)]
        weights.sort(key=lambda pair: not isinstance(pair[1], nn.Parameter))
        tensors = {f"model.{key}": value for key, value in weights}
        saved = self._state.save()
        # The finder's keys leave out the wrapper of a compiled part, and a tied weight has several.
        plain = {name.replace(f".{pytorch.COMPILED_CHILD}.", "."): name for name in tensors}
        names = {stored: plain.get(f"model.{key}") for key, stored in saved.exports["model"].items()}
        for stored, tensor in saved.tensors.items():
            if names.get(stored) is None:
                name = names[stored] = f"state.{stored.split('.', 2)[-1]}"
                tensors[name] = tensor
        return list(tensors.items()), json.dumps({"tree": saved.tree, "names": names}, separators=(",", ":"))

    def restore(self, description: str, read: Reader) -> None:
        found = json.loads(description)
        self._state.restore_modules(found["tree"], self._state.loader(_Renamed(found["names"], read)))


class _Renamed:
    def __init__(self, names: dict[str, str], read: Reader) -> None:
        self._names, self._read = names, read

    def read(self, name: str, into: Tensor | None = None) -> Tensor:
        return self._read(self._names[name], into)


def load_weights(module: nn.Module, shapes: dict[str, list[int]], read: Reader) -> tuple[list[str], list[str]]:
    """Through load_state_dict, so that its hooks run. Returns the names that are missing, and those left over."""
    live = state_dict_of(module)
    loaded = {}
    for name, shape in shapes.items():
        own = live.get(name)
        if isinstance(own, Tensor) and not own.requires_grad and 0 in (own.numel(), *shape):
            own.resize_(shape)  # A buffer may get its shape only when the model first runs.
        fits = isinstance(own, Tensor) and list(own.shape) == shape and not name.endswith("_extra_state")
        # Into the module's own memory, so that the weights are never held twice.
        loaded[name] = read(name, live[name].detach() if fits else None)
    try:
        outcome = module.load_state_dict(loaded, strict=False)
    except RuntimeError:
        # Only now is a shape known to be wrong, since a hook may have resized the tensor.
        for name, shape in shapes.items():
            if isinstance(live.get(name), Tensor) and list(live[name].shape) != shape:
                what = f"tensor {name} has the shape {shape}, and the model's has {list(live[name].shape)}"
                raise Misuse(what, "use weights that were saved from this model") from None
        raise
    if outcome is None:
        return [], []
    # Some programs save a tied weight under one of its names only, and no file of tensors holds other extra state.
    given = {id(live[name]) for name in shapes if name in live}
    missing = [key for key in outcome.missing_keys if isinstance(live.get(key), Tensor) and id(live[key]) not in given]
    return missing, list(outcome.unexpected_keys)


def unpickle(file: str) -> tuple[NamedTensors, list[str]]:
    """The tensors of a state_dict from torch.save, and the names of its other entries. No code in the file runs."""
    fix = "save the weights alone, with torch.save(model.state_dict(), FILE)"
    try:
        found = torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:
        why = f"{type(error).__name__}: {str(error).partition(chr(10))[0][:120]}"
        raise Misuse(f"torch.load cannot read it with weights_only=True ({why})", fix) from None
    if isinstance(found, Mapping):
        found = next((found[key] for key in _WEIGHT_KEYS if isinstance(found.get(key), Mapping)), found)
    if not isinstance(found, Mapping) or not any(isinstance(value, Tensor) for value in found.values()):
        raise Misuse("torch.load finds no state_dict in it", fix)
    tensors = [(str(name), value.detach()) for name, value in found.items() if isinstance(value, Tensor)]
    return tensors, [str(name) for name, value in found.items() if not isinstance(value, Tensor)]
