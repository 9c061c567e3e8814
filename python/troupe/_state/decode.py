"""Turns what encode.py wrote back into values, in place where they are originals."""

import enum
import pathlib
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._base.errors import does_not_fit
from .._determinism import generators
from .._determinism.generators import numpy
from .._devices import accelerator
from . import dtensor
from .encode import CONTAINERS, FACTORIES, Node, find_class
from .originals import Originals
from .tensors import SPELLINGS, TensorSource, overlaps_itself

_FROM_ITEMS: dict[str, Callable[[list[Any]], Any]] = {
    "tuple": tuple,
    "Size": torch.Size,
    "frozenset": frozenset,
    "range": lambda items: range(*items),
}
_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "float": float,
    "complex": complex,
    "bytes": bytes.fromhex,
    "dtype": lambda text: getattr(torch, text.removeprefix("torch.")),
    "device": torch.device,
    "PosixPath": pathlib.PosixPath,
}


class Loader:
    """One reading of a checkpoint."""

    def __init__(self, originals: Originals, source: TensorSource) -> None:
        self.originals = originals
        self.source = source
        self._loaded: dict[str | int, Any] = {}
        # Emptying a container must not free an original that is about to go back into it.
        self._alive = originals.all()
        # While an optimizer's state for a parameter is loaded: that parameter, and whether it was sharded when saved.
        self.parameter: Tensor | None = None
        self.was_sharded = False

    def load(self, node: Node) -> Any:
        if not isinstance(node, dict):
            return node
        first = node.get("first")
        identity = node.get("shared") if first is None else first
        if identity in self._loaded:
            return self._loaded[identity]
        original = self.originals.get(first)
        value = self._make(node, original)
        if identity is not None:
            self._loaded[identity] = value
        if first is not None and value is not original:
            self.originals.put(first, value)
        return value

    def fill(self, node: Node, tensor: Tensor) -> Tensor:
        """Reads into a tensor of the node's shape."""
        dtype = getattr(torch, node["dtype"])
        # Unlike detach(), this also writes to a tensor that is an output of the graph or was made in inference mode.
        with torch.inference_mode(tensor.is_inference()), torch.no_grad():
            if dtype in SPELLINGS:
                self.source.read(node["name"], tensor.detach())
            else:
                tensor.detach().copy_(self.source.read(node["name"]).view(dtype).view(node["shape"]))
        return tensor

    def _make(self, node: Node, original: Any) -> Any:
        kind = node["is"]
        if kind == "tensor":
            return self._tensor(node, original)
        if kind == "container":
            return self._container(node, original)
        if kind == "array":
            return self._array(node, original)
        if kind == "generator":
            return self.generator(node, original)
        if kind == "sparse":
            indices, values = map(self.load, node["parts"])
            sparse = torch.sparse_coo_tensor(
                indices, values, node["shape"], is_coalesced=node["coalesced"], check_invariants=False
            )
            return original.copy_(sparse) if isinstance(original, Tensor) and original.is_sparse else sparse
        if kind == "object":
            if original is None:
                raise does_not_fit(f"state has no `{node['first']}`")
            return original
        if kind == "scalar":
            return numpy.ndarray((), node["dtype"], bytes.fromhex(node["text"]))[()]
        if kind in _FROM_TEXT:
            return _FROM_TEXT[kind](node["text"])
        items = [self.load(item) for item in node["items"]]
        if kind in _FROM_ITEMS:
            return _FROM_ITEMS[kind](items)
        found = find_class(node["class"])
        if not (isinstance(found, type) and issubclass(found, enum.Enum | tuple)):
            raise does_not_fit(f"the class {node['class']} is not defined when the loop begins")
        return found(*items)

    def _tensor(self, node: Node, original: Any) -> Tensor:
        dtype, shape = getattr(torch, node["dtype"]), tuple(node["shape"])
        if isinstance(original, Tensor) and not overlaps_itself(original):
            # A job may keep its weights in another precision than the trainer.
            both_float = original.is_floating_point() and dtype.is_floating_point
            if original.shape != shape or not (original.dtype == dtype or both_float):
                original.data = torch.empty(shape, dtype=dtype, device=original.device)
            tensor = original
        elif (sharded := self._sharded_tensor(node, dtype)) is not None:
            tensor = sharded
        else:
            # An evaler may be given no GPU.
            device = accelerator.usable(node.get("device", "cpu"))
            if "strides" in node:
                tensor = torch.empty_strided(shape, node["strides"], dtype=dtype, device=device)
            else:
                tensor = torch.empty(shape, dtype=dtype, device=device)
        if tensor.is_leaf:
            tensor.requires_grad_(node.get("trains", False))
        return self.fill(node, tensor)

    def _sharded_tensor(self, node: Node, dtype: torch.dtype) -> Tensor | None:
        """The state of a parameter is sharded if that is, whatever it was in the job that saved it."""
        if "cuts" not in node and (self.was_sharded or not dtensor.is_sharded(self.parameter)):
            return None
        return dtensor.empty(node, dtype, self.parameter, self._alive)

    def _array(self, node: Node, original: Any) -> Any:
        dtype = numpy.lib.format.descr_to_dtype(self.load(node["dtype"]))
        array = self.source.read(node["name"]).numpy().view(dtype).reshape(node["shape"])
        if not isinstance(original, numpy.ndarray) or (original.shape, original.dtype) != (array.shape, dtype):
            return array
        if original.flags.writeable:
            original[...] = array
        return original

    def generator(self, node: Node, original: Any) -> Any:
        generator = original if generators.is_generator(original) else generators.make(node["kind"])
        state = self.load(node["state"])
        if generators.kind_of(generator).partition(":")[0] == node["kind"].partition(":")[0]:
            generators.set_state(generator, state)
        else:
            # The state of a GPU's generator means nothing to the CPU's. This at least forgets what came before.
            generators.reseed(generator, 0)
        return generator

    def _container(self, node: Node, original: Any) -> Any:
        kind = CONTAINERS[node["kind"]]
        container: Any
        if isinstance(original, kind):
            container = original
            container.clear()
        elif kind is deque:
            container = deque(maxlen=node["maxlen"])
        elif kind is defaultdict:
            container = defaultdict(FACTORIES.get(node.get("factory")))
        else:
            container = kind()
        items = [self.load(item) for item in node["items"]]
        if isinstance(container, dict):
            for key, item in zip(node["keys"], items, strict=True):
                container[self.load(key)] = item
        elif isinstance(container, set):
            container.update(items)
        else:
            container.extend(items)
        return container
