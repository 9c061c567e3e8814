"""Turns values into a tree of JSON and a set of named tensors. decode.py is the way back."""

import contextlib
import enum
import functools
import math
import pathlib
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Iterator
from typing import Any

import torch
from torch import Tensor

from .._base.errors import Misuse
from .._determinism.generators import is_generator, kind_of, numpy, state_of
from .._devices import accelerator
from .._private_apis import pytorch
from . import dtensor
from .originals import Originals
from .tensors import SPELLINGS, is_dense

# A JSON value as it is, or an object whose "is" names its kind. "first" is the path of an original, and nodes with the
# same "shared" are one object.
Node = Any

CONTAINERS = {kind.__name__: kind for kind in (list, set, deque, dict, OrderedDict, Counter, defaultdict)}
_PLAIN_CONTAINERS = frozenset(CONTAINERS.values())
FACTORIES = {kind.__name__: kind for kind in (list, set, dict, int, float)}
_AS_THEY_ARE = frozenset({type(None), bool, int, str})
_MAX_DEPTH = 64


class Unsaveable(Misuse):
    def __init__(self, path: str, why: str, fix: str = "") -> None:
        usual = (
            "leave it out of state, since troupe carries it by itself; or give it state_dict() and load_state_dict()"
        )
        super().__init__(f"`{path}` in state cannot be saved: {why}", fix or usual)


@functools.cache
def _spelled(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def class_name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def find_class(name: str) -> Any:
    """Among the modules that are imported already, so that a checkpoint never makes code run."""
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, part, None)
    return found


class Saver:
    """One walk over some state. It copies nothing: `tensors` refers to the live ones."""

    def __init__(self, originals: Originals) -> None:
        self.originals = originals
        self.tensors: dict[str, Tensor] = {}
        # For those that are blocks of a sharded tensor, its shape and where they start in it.
        self.shards: dict[str, tuple[list[int], list[int]]] = {}
        # How many nodes refer to a tensor.
        self.references = 0
        # Saves what is neither a plain value, a tensor, an array nor a generator. None refuses those.
        self.save_object: Callable[[Any, str], Node] | None = None
        # True inside a state_dict(), whose containers are made for the occasion.
        self.is_transient = False
        self._names: dict[tuple[Any, ...], str] = {}
        self._seen: dict[int, tuple[object, Node]] = {}
        self._shared = 0
        self._depth = 0

    def save(self, value: Any, path: str, prefix: str = "state") -> Node:
        """Tensors are named PREFIX.PATH."""
        kind = type(value)
        if kind in _AS_THEY_ARE:
            return value
        if kind is float:
            return value if math.isfinite(value) else {"is": "float", "text": repr(value)}
        if id(value) in self._seen:
            node = self._seen[id(value)][1]
            if "shared" not in node:
                self._shared += 1
                node["shared"] = self._shared
            self.references += 1
            return node
        if self._depth >= _MAX_DEPTH:
            raise Unsaveable(path[:80], f"it holds itself, or is nested over {_MAX_DEPTH} deep", "flatten it")
        self._depth += 1
        try:
            node = self._mutable(value, path, prefix)
            if node is None:
                return self._immutable(value, path, prefix)
        finally:
            self._depth -= 1
        is_temporary = self.is_transient and node["is"] == "container"
        first = None if is_temporary else self.originals.note(value, path)
        if first is None:
            self._seen[id(value)] = (value, node)
        else:
            node["first"] = first
        return node

    def attempt(self, value: Any, path: str) -> tuple[bool, Node]:
        """Saves a value if it holds no other kind of object, and otherwise leaves no trace of it."""
        save_object, self.save_object = self.save_object, None
        try:
            with self.tentatively():
                return True, self.save(value, path)
        except Unsaveable:
            return False, None
        finally:
            self.save_object = save_object

    @contextlib.contextmanager
    def tentatively(self) -> Iterator[None]:
        """If the block raises, what it has saved is forgotten."""
        tables: list[dict[Any, Any]] = [self.tensors, self.shards, self._names, self._seen]
        sizes = [len(table) for table in tables]
        try:
            yield
        except Exception:
            for table, size in zip(tables, sizes, strict=True):
                while len(table) > size:
                    table.popitem()
            raise

    def has_saved(self, value: object) -> bool:
        """Whether it is one that was made in the loop and has a node, which a second `save` would share."""
        return id(value) in self._seen

    def store(self, name: str, tensor: Tensor) -> str:
        """Adds a dense or sharded tensor, unless it is tied to one that is there, and returns the name that it has."""
        self.references += 1
        place = _place_of(tensor)
        known = self._names.get(place)
        # Weights are only checked for NaN under a name of this kind.
        if known is not None and (known.startswith("model.") or not name.startswith("model.")):
            return known
        while name in self.tensors:
            name += "'"
        if tensor.dtype not in SPELLINGS:
            tensor = tensor.detach().resolve_conj().contiguous().view(-1).view(torch.uint8)
        elif known is None and tensor.numel():
            self._names[place] = name
        self.tensors[name] = dtensor.local(tensor)
        return name

    def name_of(self, tensor: Tensor) -> str | None:
        """The name under which it has been stored."""
        return self._names.get(_place_of(tensor)) if is_dense(dtensor.local(tensor)) else None

    def tensor(self, tensor: Tensor, path: str, prefix: str) -> Node:
        if not is_dense(tensor):
            return self._unusual_tensor(tensor, path, prefix)
        trains = tensor.requires_grad and tensor.is_leaf
        name = self.store(f"{'model' if trains else prefix}.{path}", tensor)
        node: Node = {"is": "tensor", "name": name, "dtype": _spelled(tensor.dtype), "shape": [*tensor.shape]}
        if not tensor.is_cpu:
            node["device"] = accelerator.portable_name(tensor.device)
        if not tensor.is_contiguous():
            # The layout chooses the kernel, and so the bits of a sum.
            node["strides"] = list(torch.empty_like(tensor, device="meta").stride())
        if trains:
            node["trains"] = True
        return node

    def _sharded_tensor(self, tensor: Tensor, path: str, prefix: str) -> Node:
        start, block = dtensor.start_of(tensor), dtensor.local(tensor)
        if start is None or not is_dense(block) or tensor.dtype not in SPELLINGS:
            why = f"it is a DTensor of {type(block).__name__} on {block.device} with {tensor.placements}"  # type: ignore[attr-defined]
            raise Unsaveable(path, why, "keep it in ordinary memory, with Shard or Replicate along each dimension")
        trains = tensor.requires_grad and tensor.is_leaf
        name = self.store(f"{'model' if trains else prefix}.{path}", tensor)
        node: Node = {"is": "tensor", "name": name, "dtype": _spelled(tensor.dtype), "shape": [*tensor.shape]}
        node.update(cuts=dtensor.cuts_of(tensor), mesh=dtensor.mesh_names(tensor))
        if any(cut is not None for cut in node["cuts"]):
            self.shards[name] = (node["shape"], start)
        if not block.is_cpu:
            node["device"] = block.device.type
        if trains:
            node["trains"] = True
        return node

    def _unusual_tensor(self, tensor: Tensor, path: str, prefix: str) -> Node:
        if dtensor.is_sharded(tensor):
            return self._sharded_tensor(tensor, path, prefix)
        if tensor.is_sparse:
            parts = pytorch.sparse_parts(tensor)
            nodes = [self.tensor(part, f"{path}.{index}", prefix) for index, part in enumerate(parts)]
            return {"is": "sparse", "parts": nodes, "shape": list(tensor.shape), "coalesced": tensor.is_coalesced()}
        if torch.nn.parameter.is_lazy(tensor):
            raise Unsaveable(path, "it has no shape yet", "run one batch through the lazy module before the loop")
        what = f"it is a {type(tensor).__name__} on {tensor.device} with no plain memory of its own"
        raise Unsaveable(path, what, "keep it in state as an ordinary dense tensor")

    def _mutable(self, value: Any, path: str, prefix: str) -> Node:
        if isinstance(value, Tensor):
            return self.tensor(value, path, prefix)
        if type(value) in _PLAIN_CONTAINERS or (
            isinstance(value, dict | list | set | deque) and not is_stateful(value)
        ):
            return self._container(value, path, prefix)
        if numpy and isinstance(value, numpy.ndarray):
            return self.array(value, path, prefix)
        return self.generator(value, path, prefix) if is_generator(value) else None

    def array(self, value: Any, path: str, prefix: str) -> Node:
        if value.dtype.hasobject or isinstance(value, numpy.ma.MaskedArray):
            raise Unsaveable(path, "it is an array of objects, or a masked one", "use a list, or a plain array")
        return {"is": "array", "shape": list(value.shape), **self._array(value, path, prefix)}

    def generator(self, value: Any, path: str, prefix: str) -> Node:
        is_transient, self.is_transient = self.is_transient, True
        state = self.save(state_of(value), f"{path}.state", prefix)
        self.is_transient = is_transient
        return {"is": "generator", "kind": kind_of(value), "state": state}

    def _array(self, array: Any, path: str, prefix: str) -> Node:
        flat = numpy.require(array, requirements="CW").reshape(-1).view(numpy.uint8)
        name = self.store(f"{prefix}.{path}", torch.from_numpy(flat))
        return {"name": name, "dtype": self.save(numpy.lib.format.dtype_to_descr(array.dtype), f"{path}.dtype")}

    def _container(self, value: Any, path: str, prefix: str) -> Node:
        kind = next(filter(_PLAIN_CONTAINERS.__contains__, type(value).__mro__))
        node: Node = {"is": "container", "kind": kind.__name__}
        can_be_made = type(value) is kind
        if isinstance(value, dict):
            node["keys"] = self._items(value, f"{path}.keys", prefix)
            node["items"] = self._items(value.values(), path, prefix, value)
        else:
            node["items"] = self._items(sorted(value, key=repr) if kind is set else value, path, prefix)
        if isinstance(value, deque):
            node["maxlen"] = value.maxlen
        if isinstance(value, defaultdict) and value.default_factory is not None:
            node["factory"] = next((name for name, one in FACTORIES.items() if one is value.default_factory), None)
            can_be_made = can_be_made and node["factory"] is not None
        if not (can_be_made or self.is_transient or self.originals.note(value, path)):
            why = f"it is a {type(value).__name__} that was made inside the loop"
            raise Unsaveable(path, why, "make it before the loop and change it in place, or use a plain dict or list")
        return node

    def _items(self, items: Collection[Any], path: str, prefix: str, keys: Collection[Any] | None = None) -> list[Node]:
        if _AS_THEY_ARE.issuperset(map(type, items)):
            return list(items)
        pairs = enumerate(items) if keys is None else zip(keys, items, strict=True)
        return [self.save(item, f"{path}.{key}" if path else str(key), prefix) for key, item in pairs]

    def _immutable(self, value: Any, path: str, prefix: str) -> Node:
        kind = type(value)
        if kind in (tuple, torch.Size):
            return {"is": kind.__name__, "items": self._items(value, path, prefix)}
        if kind is frozenset:
            return {"is": "frozenset", "items": self._items(sorted(value, key=repr), path, prefix)}
        if kind is range:
            return {"is": "range", "items": [value.start, value.stop, value.step]}
        if kind is bytes:
            return {"is": "bytes", "text": value.hex()}
        if kind in (complex, torch.dtype, torch.device, pathlib.PosixPath):
            return {"is": kind.__name__, "text": str(value)}
        if numpy and isinstance(value, numpy.generic) and value.dtype.fields is None:
            return {"is": "scalar", "dtype": value.dtype.str, "text": value.tobytes().hex()}
        if isinstance(value, enum.Enum | tuple) and find_class(class_name(kind)) is kind:
            if isinstance(value, enum.Enum):
                return {"is": "enum", "class": class_name(kind), "items": [self.save(value.value, path, prefix)]}
            if hasattr(kind, "_make"):
                return {"is": "named", "class": class_name(kind), "items": self._items(value, path, prefix)}
        if self.save_object is None:
            raise Unsaveable(path, f"it is a {kind.__name__}")
        return self.save_object(value, path)


def _place_of(tensor: Tensor) -> tuple[Any, ...]:
    """The same for tensors that are tied."""
    if (block := dtensor.local(tensor)) is not tensor:
        # An empty block has no address, and all replicas have to find the same ties.
        return pytorch.storage_identity(block), block.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype, tensor.device, tensor.is_conj()


def is_stateful(value: object) -> bool:
    return all(callable(getattr(type(value), name, None)) for name in ("state_dict", "load_state_dict"))
