"""Small summaries of values, by which to tell later that they have changed."""

import itertools
import operator
import sys
import types
import zlib
from collections import deque
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, Sampler

from .._base.project_files import file_of, is_own
from .._determinism.generators import is_generator, is_global, numpy, state_of
from .._private_apis import pytorch
from .._state.encode import is_stateful
from .._state.modules import unwrap
from .._state.tensors import is_dense, memory_of

_MAX_DEPTH = 5
_MAX_ITEMS = 200
_MAX_VALUES_A_VARIABLE = 2000
_MAX_VALUES = 100_000
# A larger tensor is sampled.
_MAX_ELEMENTS = 1 << 16
_IGNORED = (type, types.ModuleType, types.FunctionType, types.MethodType, DataLoader, Dataset, Sampler)


class Fingerprints:
    """One look at the script's values. What is saved, or is part of the data, counts only by its identity."""

    def __init__(self, kept: dict[int, Any]) -> None:
        self._kept = kept
        self._storages = {_storage(one) for one in kept.values() if isinstance(one, Tensor) and is_dense(one)}
        self._left = _MAX_VALUES
        self._left_here = 0

    def of(self, value: Any, path: str) -> Iterator[tuple[str, Any, bool]]:
        """A path, a fingerprint and whether it is a module: for the value, or for each attribute of an object."""
        self._left_here = _MAX_VALUES_A_VARIABLE
        return self._paths(value, path, set())

    def _paths(self, value: Any, path: str, above: set[int]) -> Iterator[tuple[str, Any, bool]]:
        is_module = issubclass(type(value), nn.Module)
        if id(value) in self._kept or is_module or not _is_open(value) or len(above) > 2:
            yield path, self._print(value, 0), is_module
        elif id(value) not in above:
            yield path, type(value), False
            for name, attribute in list(vars(value).items())[:_MAX_ITEMS]:
                yield from self._paths(attribute, f"{path}.{name}", above | {id(value)})
        if is_module and id(unwrap(value)) in self._kept:
            # Such objects are the one thing in a module that is not saved with it.
            for where, part in value.named_modules(prefix=path):
                for name in vars(part).keys() - pytorch.MODULE_ATTRIBUTES:
                    attribute = vars(part)[name]
                    if _is_open(attribute) and id(attribute) not in above and len(above) <= 2:
                        yield from self._paths(attribute, f"{where}.{name}", above | {id(value)})

    def _print(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, float, complex):
            # NaN differs from itself.
            return value if value == value else "nan"
        if kind in (str, bytes):
            return hash(value)
        if issubclass(kind, nn.Module):
            value = unwrap(value)
        if id(value) in self._kept:
            return "kept", id(value)
        self._left, self._left_here = self._left - 1, self._left_here - 1
        if depth > _MAX_DEPTH or min(self._left, self._left_here) < 0 or issubclass(kind, _IGNORED):
            return None
        if issubclass(kind, Tensor):
            return self._tensor(value)
        if issubclass(kind, nn.Module):
            return [self._print(one, depth) for one in itertools.chain(value.parameters(), value.buffers())]
        if issubclass(kind, dict | list | tuple | set | frozenset | deque):
            items = value.values() if isinstance(value, dict) else value
            return len(value), [self._print(item, depth + 1) for item in itertools.islice(items, _MAX_ITEMS)]
        if is_generator(value):
            state = None if is_global(value) else state_of(value)
            return self._tensor(state) if isinstance(state, Tensor) else hash(repr(state))
        if numpy and issubclass(kind, numpy.ndarray | numpy.generic):
            sample = value.flat[:: max(1, value.size // (256 if isinstance(value, numpy.memmap) else _MAX_ELEMENTS))]
            return value.shape, zlib.crc32(sample.tobytes())
        if hasattr(kind, "__next__"):
            return self._iterator(value, depth)
        return self._print(dict(vars(value)), depth + 1) if _is_open(value) else None

    def _tensor(self, tensor: Tensor) -> Any:
        if not is_dense(tensor) or not tensor.numel():
            return None
        if _storage(tensor) in self._storages:
            return "kept", tensor.data_ptr()
        # A sample may miss a change, and the version misses those that are made through .data.
        is_sampled = tensor.numel() > _MAX_ELEMENTS
        version = pytorch.count_of_writes(tensor) if is_sampled and not tensor.is_inference() else 0
        sample = tensor.detach()
        while sample.numel() > _MAX_ELEMENTS:
            longest = max(range(sample.dim()), key=sample.size)
            sample = sample[(slice(None),) * longest + (slice(None, None, 7),)]
        sample = torch.empty(sample.shape, dtype=sample.dtype, device="cpu").copy_(sample)
        return tensor.shape, version, zlib.crc32(memory_of(sample))

    def _iterator(self, iterator: Any, depth: int) -> Any:
        if isinstance(iterator, types.GeneratorType):
            # troupe's own steps, or a progress bar around them, are no state of the script's.
            frame = iterator.gi_frame
            if frame is None or not is_own(frame.f_code.co_filename):
                return None
            return frame.f_lasti, self._print(dict(frame.f_locals), depth + 1)
        if isinstance(iterator, itertools.count):
            return repr(iterator)
        if type(iterator).__module__ == "builtins":
            return operator.length_hint(iterator)
        if _is_open(iterator):
            return self._print(dict(vars(iterator)), depth + 1)
        return pytorch.batches_yielded(iterator)


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _is_open(value: object) -> bool:
    """Whether its attributes may be training's state. Those of a progress bar, a logger or a file are not."""
    kind = type(value)
    if issubclass(kind, (*_IGNORED, nn.Module, Tensor, dict, list, tuple)) or not kind.__dictoffset__:
        return False
    path = file_of(sys.modules.get(kind.__module__))
    is_namespace = kind.__name__ in ("Namespace", "SimpleNamespace")
    return kind.__module__ == "__main__" or is_namespace or is_stateful(value) or bool(path and is_own(path))
