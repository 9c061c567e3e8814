"""The user's module, as the task that troupe's loop drives."""

import gc
import inspect
import json
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from . import habits, weights
from .globals import Globals
from .seeding import seed_all
from .user_code import callable_in
from .values import Weighted, joined, moved, text_of, weighted
from .weights import NamedTensors, Reader

_METHODS = ("loss", "metrics", "set_metrics", "decode", "on_step_end", "on_eval_end")


class Task:
    def __init__(self, file: str, class_name: str, loss: str, params: str, weights_seed: int, device: str) -> None:
        self._make = callable_in(file, class_name)
        self._class_name, self._params, self._seed, self._device = class_name, params, weights_seed, device
        self._standard_loss = loss
        self._globals = Globals()
        self._build()
        self._globals_when_built = Globals()

    def _build(self) -> None:
        seed_all(self._seed)
        module = self._make(**json.loads(self._params))
        if not isinstance(module, nn.Module):
            raise TypeError(f"{self._class_name} must make a torch.nn.Module, and made a {type(module).__name__}")
        self._methods = _methods_of(module)
        if not self._standard_loss and "loss" not in self._methods:
            fix = 'add one, or set task.loss = "cross_entropy"'
            raise TypeError(f"{self._class_name} has no loss(inputs, targets); {fix}")
        if self._standard_loss and "loss" in self._methods:
            raise TypeError(f"{self._class_name} has its own loss(inputs, targets); remove task.loss from the config")
        weights.parameters_of(module)
        if self._device != "cpu":
            module.to(self._device)
        self._module = module
        self._keeper = weights.Keeper(module)
        self._structure = habits.Structure(module)
        self._outputs_and_targets: list[tuple[Any, Any]] = []

    def rebuild(self) -> None:
        """Forgets whatever the module and its files have cached, merged or counted."""
        old = weakref.ref(self._module)
        del self._module, self._methods, self._keeper, self._structure
        self._globals.put_back()
        if old() is not None:
            gc.collect()  # Two of a large model may not fit.
        self._build()

    # State

    def parameters(self) -> NamedTensors:
        return weights.parameters_of(self._module)

    def buffers(self) -> NamedTensors:
        return weights.buffers_of(self._module)

    def weight_names(self) -> list[str]:
        return list(weights.state_dict_of(self._module))

    def save(self) -> tuple[NamedTensors, str]:
        return self._keeper.save()

    def restore(self, description: str, read: Reader) -> None:
        self._keeper.restore(description, read)

    def load_weights(self, shapes: dict[str, list[int]], read: Reader) -> tuple[list[str], list[str]]:
        return weights.load_weights(self._module, shapes, read)

    unpickle = staticmethod(weights.unpickle)

    def set_training(self, training: bool) -> None:
        singled_out = habits.left_in_eval(self._module) if training else {}
        self._module.train(training)
        for part in singled_out.values():
            part.training = False

    def changes(self) -> tuple[bool, list[str]]:
        return self._structure.parameters_replaced(), self._structure.other_layers

    def changed_globals(self) -> list[str]:
        return self._globals_when_built.changed()

    def doubts(self) -> list[str]:
        return habits.doubts(self._module)

    def needs_two_rows(self) -> bool:
        return habits.has_batch_norm_over_rows(self._module)

    # Computing. `weight` is that of a mean which names none, and `on_host` is the targets on the CPU.

    def loss(self, inputs: Any, targets: Any, weight: float, head: dict[str, str]) -> Weighted:
        if self._standard_loss:
            return self._loss_of(self._module(inputs, **head), targets), weight
        return weighted("loss", self._methods["loss"](inputs, targets, **head), weight)

    def metrics(
        self, inputs: Any, targets: Any, weight: float, head: dict[str, str], on_host: Any
    ) -> dict[str, Weighted]:
        found: dict[str, Any] = {}
        if not self._standard_loss:
            found["loss"] = self._methods["loss"](inputs, targets, **head)
        if self._standard_loss or "set_metrics" in self._methods:
            outputs = self._module(inputs, **head)
            if "set_metrics" in self._methods:
                self._outputs_and_targets.append((moved(outputs, "cpu"), on_host))
        if self._standard_loss:
            found["loss"] = self._loss_of(outputs, targets)
        if self._standard_loss == "cross_entropy" and not targets.is_floating_point():
            real = weight if targets.dtype is torch.int64 else targets.numel()  # Only these can hold padding.
            found["accuracy"] = (outputs.argmax(1) == targets).sum(dtype=torch.float64) / real
        if "metrics" in self._methods:
            found.update(_dict_from("metrics", self._methods["metrics"](inputs, targets, **head)))
        return _all_weighted(found, weight)

    def set_metrics(self, head: dict[str, str]) -> dict[str, float]:
        """Over all the batches that `metrics` has seen since the last call."""
        batches, self._outputs_and_targets = self._outputs_and_targets, []
        if not batches:
            return {}
        outputs, targets = (joined(list(part)) for part in zip(*batches, strict=True))
        found = _dict_from("set_metrics", self._methods["set_metrics"](outputs, targets, **head))
        return {name: mean.item() for name, (mean, _) in _all_weighted(found, 1).items()}

    def decode(self, inputs: Any, head: dict[str, str]) -> list[bytes]:
        if "decode" in self._methods:
            rows = self._methods["decode"](inputs, **head)
        elif self._standard_loss:
            outputs = self._module(inputs, **head)
            is_classes = self._standard_loss == "cross_entropy"
            rows = outputs.argmax(1) if is_classes else outputs.reshape(len(outputs), -1).squeeze(1)
        else:
            raise TypeError(f"{self._class_name} has no decode(inputs), which decoders and predict need")
        return [text_of(row) for row in (rows.tolist() if isinstance(rows, Tensor) else rows)]

    def has(self, method: str) -> bool:
        return method in self._methods

    def call_back(self, name: str, folder: str, **context: Any) -> None:
        if name in self._methods:
            self._methods[name](SimpleNamespace(dir=Path(folder), **context))

    def _loss_of(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if self._standard_loss == "cross_entropy":
            return functional.cross_entropy(outputs, targets)
        # Broadcasting [rows, 1] against [rows] would quietly give another loss.
        exact = torch.promote_types(outputs.dtype, torch.float32)
        return functional.mse_loss(outputs, targets.to(exact).view_as(outputs))


def _methods_of(module: nn.Module) -> dict[str, Callable[..., Any]]:
    # An existing model may well have a submodule called `loss` or `metrics`, which is not the method meant here.
    found = {
        name: method
        for name in _METHODS
        if callable(method := getattr(module, name, None)) and not isinstance(method, nn.Module)
    }
    try:
        if "set_metrics" in found:
            inspect.signature(found["set_metrics"]).bind_partial("outputs", "targets")
    except TypeError:
        del found["set_metrics"]  # Or a setter of that name.
    return found


def _dict_from(method: str, result: Any) -> Mapping[str, Any]:
    if not isinstance(result, Mapping):
        raise TypeError(f"{method}() must return a dict of numbers, and returned {repr(result)[:80]}")
    return result


def _all_weighted(found: Mapping[str, Any], weight: float) -> dict[str, Weighted]:
    try:
        return {str(name): weighted(name, value, weight) for name, value in found.items()}
    except TypeError as error:
        raise TypeError(f"{error}; the metrics are {', '.join(map(str, found))}") from None
