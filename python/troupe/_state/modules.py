"""Finds and restores all the state of one module, also what its state_dict() leaves out."""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from .._base.errors import does_not_fit
from .._private_apis.pytorch import (
    MODULE_ATTRIBUTES,
    buffers_of,
    children_of,
    inside_compiled,
    parameters_of,
    transient_buffers_of,
)
from .decode import Loader
from .dtensor import local
from .encode import Node, Saver, Unsaveable

_UNCHANGING = frozenset({type(None), bool, int, float, str})
_NOTHING = object()


def unwrap(module: nn.Module) -> nn.Module:
    """Without the wrappers of DDP and torch.compile. They are told by type, since a real child may be `module`."""
    while True:
        if isinstance(module, nn.parallel.DistributedDataParallel | nn.DataParallel):
            module = module.module
        elif (inner := inside_compiled(module)) is not None:
            module = inner
        else:
            return module


@contextlib.contextmanager
def _unwrapped(root: nn.Module) -> Iterator[dict[str, nn.Module]]:
    """Takes the wrappers out at every depth for a while, and gives the modules that remain by their path."""
    parts: dict[str, nn.Module] = {}
    seen: set[int] = set()
    taken: list[tuple[nn.Module, str, nn.Module]] = []

    def visit(module: nn.Module, path: str) -> None:
        seen.add(id(module))
        parts[path] = module
        for name, child in list(children_of(module).items()):
            if child is not None:
                inner = unwrap(child)
                if inner is not child:
                    taken.append((module, name, child))
                    children_of(module)[name] = inner
                if id(inner) not in seen:
                    visit(inner, f"{path}{name}.")

    try:
        visit(root, "")
        yield parts
    finally:
        for module, name, wrapper in taken:
            children_of(module)[name] = wrapper


def _parameters(parts: dict[str, nn.Module]) -> dict[str, Tensor]:
    return {
        path + name: parameter
        for path, part in parts.items()
        for name, parameter in parameters_of(part).items()
        if parameter is not None
    }


class ModuleState:
    """The first save() is the baseline, and is made while the saver's originals are open.

    An attribute is saved only if it differs from that, or holds a tensor. One that holds other objects is not saved.
    """

    def __init__(self, module: nn.Module, name: str, may_move_parameters: bool) -> None:
        """Pruning moves a parameter to another name, which something else has to do again before `load`."""
        self.module = unwrap(module)
        self._may_move_parameters = may_move_parameters
        self._name = name
        self._first_values: dict[str, object] = {}
        self._first_nodes: dict[str, Node] = {}
        self._first_names: dict[str, set[str]] = {}
        self._first_keys: set[str] = set()
        # Whether each parameter trained at first, by its path among the originals.
        self._first_parameters: dict[str | None, bool] | None = None

    def save(self, saver: Saver) -> Node:
        """In the node, "weights" are the tensors of state_dict() by key."""
        with _unwrapped(self.module) as parts:
            parameters = _parameters(parts)
            is_first = self._first_parameters is None
            self._check_parameters(parameters, saver)
            weights, extras = self._save_state_dict(saver)
            stored = {saver.tensors[node["name"]].data_ptr() for node in weights.values() if "name" in node}
            assert self._first_parameters is not None
            node = {
                "weights": weights,
                "extras": extras,
                "left_out": {
                    key: saver.save(parameter, f"{self._name}.{key}")
                    for key, parameter in parameters.items()
                    if (parameter.requires_grad or self._first_parameters.get(saver.originals.path_of(parameter)))
                    and local(parameter).data_ptr() not in stored
                },
                "frozen": [key for key, parameter in parameters.items() if not parameter.requires_grad],
                "evaluating": [path for path, part in parts.items() if not part.training],
                "parts": {},
            }
            for path, part in parts.items():
                if found := self._save_part(part, path, saver, is_first):
                    node["parts"][path] = found
            return node

    def load(self, node: Node, loader: Loader) -> None:
        with _unwrapped(self.module) as parts, torch.no_grad():
            # A buffer may have grown or appeared since the start, and state_dict() has to show it as it was saved.
            for path, part in parts.items():
                self._load_buffers(part, node["parts"].get(path, {}), loader)
            self._load_state_dict(node, loader)
            frozen, evaluating = set(node["frozen"]), set(node["evaluating"])
            for key, parameter in _parameters(parts).items():
                if key in node["left_out"]:
                    loader.fill(node["left_out"][key], parameter)
                parameter.requires_grad_(key not in frozen)
            for path, part in parts.items():
                # Not train(), which may fold an adapter into the weights that were just loaded.
                part.training = path not in evaluating
                self._load_attributes(part, path, node["parts"].get(path, {}), loader)

    def _check_parameters(self, parameters: dict[str, Tensor], saver: Saver) -> None:
        if self._first_parameters is None:
            self._first_parameters = {}
            for key, parameter in parameters.items():
                if nn.parameter.is_lazy(parameter):
                    saver.tensor(parameter, f"{self._name}.{key}", "model")
                self._first_parameters[saver.originals.note(parameter, f"{self._name}.{key}")] = parameter.requires_grad
            self._first_keys = set(parameters)
        elif changed := [
            key for key in parameters.keys() ^ self._first_keys if not self._has_moved(parameters.get(key), saver)
        ]:
            why = "the parameter was added or removed during training, and a new process could not do the same"
            fix = "build every layer before the loop, and freeze the ones that should wait"
            raise Unsaveable(f"{self._name}.{min(changed)}", why, fix)

    def _has_moved(self, parameter: Tensor | None, saver: Saver) -> bool:
        return self._may_move_parameters and (parameter is None or saver.originals.path_of(parameter) is not None)

    def _save_state_dict(self, saver: Saver) -> tuple[Node, Node]:
        weights, extras = {}, {}
        is_transient, saver.is_transient = saver.is_transient, True
        for key, value in self.module.state_dict().items():
            if isinstance(value, Tensor):
                weights[key] = saver.tensor(value, f"{self._name}.{key}", "model")
            else:
                extras[key] = saver.save(value, f"{self._name}.{key}")
        saver.is_transient = is_transient
        return weights, extras

    def _load_state_dict(self, node: Node, loader: Loader) -> None:
        live = self.module.state_dict()
        if other := live.keys() ^ (node["weights"].keys() | node["extras"].keys()):
            raise does_not_fit(f"only one of them has `{self._name}.{min(other)}`")
        for key, saved in node["weights"].items():
            if key.endswith("_extra_state") or saved["is"] != "tensor":
                live[key] = loader.load(saved)
            elif list(live[key].shape) != saved["shape"]:
                shapes = f"{list(live[key].shape)}, and was saved with {saved['shape']}"
                raise does_not_fit(f"`{self._name}.{key}` has the shape {shapes}")
            elif 0 not in live[key].stride() or not live[key].numel():
                # These are the module's own tensors as a rule, so the weights are never held twice.
                loader.fill(saved, live[key])
            else:
                live[key] = loader.load(saved)
        for key, saved in node["extras"].items():
            live[key] = loader.load(saved)
        # For its hooks, for extra state, and for a state_dict() that gave copies.
        # The keys were compared above. A 4-bit layer calls some of its own unexpected.
        load = self.module.load_state_dict
        load(live, **({"strict": False} if "strict" in inspect.signature(load).parameters else {}))

    def _save_part(self, part: nn.Module, path: str, saver: Saver, is_first: bool) -> Node:
        where = f"{self._name}.{path}"
        attributes = vars(part)
        names = attributes.keys() - MODULE_ATTRIBUTES
        if is_first:
            self._first_names[path] = names
        changed = {}
        for name in sorted(names):
            value, key = attributes[name], path + name
            if self._first_values.get(key, _NOTHING) is value:
                continue
            references = saver.references
            is_saved, node = saver.attempt(value, where + name)
            if not is_saved:
                continue
            if is_first and saver.references == references:
                self._first_nodes[key] = node
                if type(value) in _UNCHANGING:
                    self._first_values[key] = value
            elif self._first_nodes.get(key, _NOTHING) != node:
                changed[name] = node
        found = {
            "buffers": {name: saver.save(buffer, where + name) for name, buffer in buffers_of(part).items()},
            "transient": sorted(transient_buffers_of(part)),
            "attributes": changed,
            "deleted": sorted(self._first_names.get(path, names) - names),
        }
        return {key: value for key, value in found.items() if value}

    def _load_buffers(self, part: nn.Module, node: Node, loader: Loader) -> None:
        buffers = node.get("buffers", {})
        for name in [name for name in buffers_of(part) if name not in buffers]:
            del buffers_of(part)[name]
        for name, saved in buffers.items():
            buffers_of(part)[name] = loader.load(saved)
        transient_buffers_of(part).clear()
        transient_buffers_of(part).update(node.get("transient", ()))

    def _load_attributes(self, part: nn.Module, path: str, node: Node, loader: Loader) -> None:
        attributes: dict[str, Any] = vars(part)
        saved = node.get("attributes", {})
        first_names = self._first_names.get(path, set())
        for name in attributes.keys() - MODULE_ATTRIBUTES - first_names - saved.keys():
            # It came after the checkpoint, as a cache does.
            if Saver(loader.originals).attempt(attributes[name], name)[0]:
                del attributes[name]
        for name in first_names - saved.keys():
            if path + name in self._first_nodes:
                attributes[name] = loader.load(self._first_nodes[path + name])
        for name, value in saved.items():
            attributes[name] = loader.load(value)
        for name in node.get("deleted", ()):
            attributes.pop(name, None)
