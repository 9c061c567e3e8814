"""The `state` that a script gives to troupe.steps."""

import functools
import hashlib
import inspect
import math
import numbers
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from .._base.blame import acts_for_script
from .._base.errors import Misuse, does_not_fit
from .._determinism.generators import is_generator, numpy
from .._private_apis.pytorch import MODULE_ATTRIBUTES, buffers_of, parameters_of
from . import dtensor
from . import optimizers as optimizer_state
from .decode import Loader
from .encode import Node, Saver, Unsaveable, is_stateful
from .modules import ModuleState, unwrap
from .originals import Originals
from .tensors import TensorSource, non_finite

_EXPORT_NAME = re.compile(r"[A-Za-z0-9_-][A-Za-z0-9_.-]{0,127}")
_MAX_WRAPPER_DEPTH = 6
_MAX_WRAPPED_ITEMS = 10_000


@dataclass
class Saved:
    """`tensors` are the live ones, so they are copied before the next step."""

    tree: Node
    exports: dict[str, dict[str, str]]
    saver: Saver
    entries: dict[str, Any]

    @property
    def tensors(self) -> dict[str, Tensor]:
        return self.saver.tensors

    def whole_bytes(self) -> dict[str, int]:
        """The size of each tensor, over all its shards."""
        sizes = {name: math.prod(whole) for name, (whole, _) in self.saver.shards.items()}
        return {name: sizes.get(name, one.numel()) * one.element_size() for name, one in self.tensors.items()}


class State:
    def __init__(self, entries: dict[str, Any], data: object = None, is_all_that_is_saved: bool = False) -> None:
        """`data` is passed over if it is among the entries, since its position is kept apart."""
        _check_entries(entries)
        self.entries = entries
        self._data = data
        self._may_move_parameters = not is_all_that_is_saved
        self._originals = Originals()
        self._modules: dict[str, ModuleState] = {}
        self.description: dict[str, str] = {}
        first = self.save()
        self._originals.is_open = False
        self.description = {name: _describe(name, value, first.tree) for name, value in entries.items()}
        self.never_finite = set(non_finite(first.tensors.items()))
        self.reached = self.reach()
        self.modules = [one for one in self.reached.values() if isinstance(one, nn.Module)]
        self.optimizers = [one for one in self.reached.values() if isinstance(one, Optimizer)]

    def save(self, position: object = None) -> Saved:
        saver = Saver(self._originals)
        found: dict[str, Any] = {}
        pending: deque[tuple[str, Any]] = deque()

        def save_object(value: Any, path: str) -> Node:
            # A scheduler's state_dict() may hold its function, which every process defines alike.
            is_constant = saver.is_transient and (
                inspect.isroutine(value) or isinstance(value, functools.partial | type)
            )
            if not (is_constant or value is self._data or is_stateful(value)):
                raise Unsaveable(path, f"it is a {type(value).__name__}")
            first = self._originals.note(value, path)
            if first is None:
                why = (
                    f"it is a {type(value).__name__} that was made inside the loop, so a new process would not have it"
                )
                raise Unsaveable(path, why, "make it before the loop")
            if isinstance(value, nn.Module):
                name = path if self._originals.is_open or path in self._modules else first
                found.setdefault(name, value)
            elif not is_constant and value is not self._data:
                pending.append((first, value))
            return {"is": "object", "first": first}

        saver.save_object = save_object
        tree = {"description": self.description, "entries": saver.save(self.entries, ""), "modules": {}, "objects": {}}
        while True:
            saver.is_transient = False
            for name in [name for name in found if name not in tree["modules"]]:
                tree["modules"][name] = self._module(name, found[name]).save(saver)
            saver.is_transient = True
            if not pending:
                break
            path, value = pending.popleft()
            if path not in tree["objects"]:
                tree["objects"][path] = _save_object(value, path, saver)
        saver.save_object = None
        tree["position"] = saver.save(position, "troupe.position")
        exports = {
            name: {key: weight["name"] for key, weight in node["weights"].items() if "name" in weight}
            for name, node in tree["modules"].items()
        }
        return Saved(tree, exports, saver, self.entries)

    def frozen(self, saved: Saved) -> list[list[str]]:
        """For each module, the names of its parameters that no optimizer trains."""
        groups = [group for optimizer in self.optimizers for group in optimizer.param_groups]
        trained = {id(one) for group in groups for one in group["params"] if one.requires_grad}
        names = (
            [saved.saver.name_of(one) for one in state.module.parameters() if id(one) not in trained]
            for state in self._modules.values()
        )
        return [[name for name in found if name is not None] for found in names if found]

    def loader_for(self, tree: Node, source: TensorSource) -> Loader:
        for name in sorted(self.description.keys() | tree["description"].keys()):
            now, then = self.description.get(name, "absent"), tree["description"].get(name, "absent")
            if now != then:
                raise does_not_fit(f"`{name}` in state is {now}, and was {then}")
        return self.loader(source)

    def loader(self, source: TensorSource) -> Loader:
        return Loader(self._originals, source)

    def restore(self, tree: Node, loader: Loader, optimizers: bool = True) -> Any:
        """Returns the position that was saved with it."""
        self.restore_modules(tree, loader)
        loader.load(tree["entries"])
        objects = [(loader.load({"is": "object", "first": path}), node) for path, node in tree["objects"].items()]
        # Optimizers come last, because loading a scheduler may set their rates.
        for value, node in sorted(objects, key=lambda pair: isinstance(pair[0], Optimizer)):
            if isinstance(value, Optimizer) and not optimizers:
                continue
            if "state_dict" in node:
                _load_state_dict(value, loader.load(node["state_dict"]))
            else:
                optimizer_state.load(value, node, loader)
        return loader.load(tree["position"])

    def restore_schedulers(self, tree: Node, source: TensorSource) -> Any:
        """Returns the position that was saved with them."""
        loader = Loader(self._originals, source)
        for path, node in tree["objects"].items():
            if isinstance(scheduler := self._originals.get(path), LRScheduler):
                scheduler.load_state_dict(loader.load(node["state_dict"]))
        return loader.load(tree["position"])

    def parameter_names(self, saved: Saved) -> list[str]:
        names = (saved.saver.name_of(one) for state in self._modules.values() for one in state.module.parameters())
        return [name for name in names if name is not None]

    def parameters(self) -> list[Tensor]:
        """Every tensor in reach that can have a gradient, once."""
        found = {id(one): one for one in self.reach().values() if isinstance(one, Tensor) and one.is_leaf}
        return list(found.values())

    def count_parameters(self) -> int:
        return sum(one.numel() for one in self.parameters() if one.requires_grad or isinstance(one, nn.Parameter))

    def first_non_finite(self) -> str:
        """The name of a tensor or gradient that is not finite, though it was at first, or ""."""
        tensors = [(name, one) for name, one in self.save().tensors.items() if name not in self.never_finite]
        # A scaled gradient overflows now and then by design.
        if not any(type(one).__name__.endswith("GradScaler") and one.is_enabled() for one in self.reached.values()):
            graded = [one for one in self.parameters() if one.grad is not None]
            tensors += [(f"the gradient of {self._originals.path_of(one)}", one.grad) for one in graded]  # type: ignore[misc]
        return next(non_finite(tensors), "")

    def held(self) -> dict[int, tuple[str, Any]]:
        """What the entries hold now, at any depth of dicts and lists, with its path, by id."""
        return {id(value): (path, value) for path, value in _contents(self.entries, "")}

    def reach(self) -> dict[int, Any]:
        """All that is saved with the entries, by id: what they hold, and what is inside those modules and wrappers."""
        reached: dict[int, Any] = {}

        def visit(value: Any, depth: int, under_scheduler: bool) -> None:
            # A scheduler refers to its optimizer, and an optimizer to its parameters. Neither saves them.
            if id(value) in reached or (under_scheduler and isinstance(value, Optimizer)):
                return
            reached[id(value)] = value
            if isinstance(value, nn.Module):
                for part in value.modules():
                    members = [part, *parameters_of(part).values(), *buffers_of(part).values()]
                    own = [one for name, one in vars(part).items() if name not in MODULE_ATTRIBUTES]
                    members += [one for one in own if isinstance(one, Tensor) or is_generator(one)]
                    reached.update((id(one), one) for one in members if one is not None)
                return
            if isinstance(value, Optimizer):
                reached.update((id(one), one) for one in (value.state, value.param_groups, *value.param_groups))
            if depth < _MAX_WRAPPER_DEPTH and is_stateful(value) and value is not self._data:
                is_scheduler = under_scheduler or _is_scheduler(value)
                for name, attribute in getattr(value, "__dict__", {}).items():
                    if name in ("param_groups", "state") and isinstance(value, Optimizer):
                        continue
                    for _, inner in _contents({name: attribute}, "", _MAX_WRAPPED_ITEMS):
                        if is_stateful(inner) or not isinstance(value, Optimizer):
                            visit(inner, depth + 1, is_scheduler)

        reached[id(self.entries)] = self.entries
        for _, value in _contents(self.entries, ""):
            visit(value, 0, False)
        return reached

    def _module(self, name: str, module: nn.Module) -> ModuleState:
        if name not in self._modules:
            if not _EXPORT_NAME.fullmatch(name):
                fix = "name it with up to 128 letters, digits, dots, _ and -"
                raise Misuse(f"the module `{name}` in state has a name that its exported file cannot have", fix)
            if dtensor.has_flat_parameters(module):
                why = "it is wrapped in FullyShardedDataParallel, whose shards do not say what they are of"
                raise Unsaveable(name, why, "shard it with torch.distributed.fsdp.fully_shard")
            self._modules[name] = ModuleState(module, name, self._may_move_parameters)
        if self._modules[name].module is not unwrap(module):
            raise Unsaveable(name, "another module has taken its place", "copy the weights with load_state_dict()")
        dtensor.reshard(module)
        return self._modules[name]

    def restore_modules(self, tree: Node, loader: Loader) -> None:
        for name, node in tree["modules"].items():
            if name not in self._modules:
                raise does_not_fit(f"state has no module `{name}`")
            dtensor.reshard(self._modules[name].module)
            self._modules[name].load(node, loader)


def _check_entries(entries: object) -> None:
    if not isinstance(entries, dict) or not all(isinstance(name, str) and name for name in entries):
        raise Misuse(
            "state has to be a dict whose keys are names", 'write state={"model": model, "optimizer": optimizer}'
        )
    for name, value in entries.items():
        if isinstance(value, numbers.Number | str | bytes) or (numpy and isinstance(value, numpy.generic)):
            kind = "number" if isinstance(value, numbers.Number) else "value"
            fix = "leave it out of state, since troupe carries variables by itself"
            raise Misuse(f"`{name}` in state is a bare {kind}, which cannot be restored in place", fix)


@acts_for_script
def _load_state_dict(value: Any, state: Any) -> None:
    value.load_state_dict(state)


@acts_for_script
def _save_object(value: Any, path: str, saver: Saver) -> Node:
    if type(value).__name__ == "ZeroRedundancyOptimizer":
        why = "its state can be read only after a call on all ranks, and then lies in one"
        raise Unsaveable(path, why, "use an ordinary optimizer, and shard the model with fully_shard")
    if optimizer_state.is_ordinary(value):
        return optimizer_state.save(value, path, saver)
    prefix = "optimizer" if isinstance(value, Optimizer) else "state"
    return {"state_dict": saver.save(value.state_dict(), path, prefix)}


def _contents(container: Any, path: str, most: int | None = None, depth: int = 0) -> Iterator[tuple[str, Any]]:
    if depth > 64 or (most is not None and (len(container) > most or depth > 2)):
        return
    for key, value in container.items() if isinstance(container, dict) else enumerate(container):
        if value is not None and not isinstance(value, int | float | str):
            inner = f"{path}.{key}" if path else str(key)
            yield inner, value
            if isinstance(value, dict | list | tuple | deque):
                yield from _contents(value, inner, most, depth + 1)


def _is_scheduler(value: object) -> bool:
    return any("sched" in base.__name__.lower() for base in type(value).__mro__)


def _describe(name: str, value: object, tree: Node) -> str:
    shapes = [
        (path, key, weight["shape"])
        for path, module in tree["modules"].items()
        if path == name or (path.startswith(f"{name}.") and not isinstance(value, nn.Module))
        for key, weight in module["weights"].items()
        if not key.endswith("_extra_state")
    ]
    kind = "module" if isinstance(value, nn.Module) else "tensor" if isinstance(value, Tensor) else type(value).__name__
    if isinstance(value, Tensor) or (numpy and isinstance(value, numpy.ndarray)):
        return f"{kind} {list(value.shape)}"
    return f"{kind} {hashlib.sha256(repr(shapes).encode()).hexdigest()[:12]}" if shapes else kind
