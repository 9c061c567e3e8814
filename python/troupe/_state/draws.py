"""The states of several generators as one string of bytes, which is quick to send and to save."""

import marshal
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from .._determinism.generators import numpy, set_state, state_of
from .decode import Loader
from .encode import Node, Saver
from .tensors import memory_of

# The newest that has no references, and so is the same for equal values.
_MARSHAL_FORMAT = 2


def frozen(generators: Iterable[Any]) -> bytes:
    return packed([state_of(one) for one in generators])


def packed(states: list[Any]) -> bytes:
    return marshal.dumps(list(map(_plain, states)), _MARSHAL_FORMAT)


def thaw(generators: Sequence[Any], states: bytes | None) -> None:
    """A job may have fewer devices than the one that saved them."""
    for generator, state in zip(generators, marshal.loads(states) if states else (), strict=False):
        set_state(generator, _as_it_was(state))


def save(states: Sequence[bytes | None], name: str, saver: Saver) -> Node:
    joined = bytearray(b"".join(one or b"" for one in states))
    tensor = torch.frombuffer(joined, dtype=torch.uint8) if joined else torch.empty(0, dtype=torch.uint8, device="cpu")
    return {"sizes": [len(one or b"") for one in states], "tensor": saver.store(f"state.{name}", tensor)}


def load(node: Node, loader: Loader) -> list[bytes | None]:
    tensor, start, states = loader.source.read(node["tensor"]), 0, []
    joined = bytes(memory_of(tensor)) if tensor.numel() else b""
    for size in node["sizes"]:
        states.append(joined[start : (start := start + size)] or None)
    return states


def _plain(state: Any) -> Any:
    if isinstance(state, torch.Tensor):
        return bytes(memory_of(state))
    if numpy and isinstance(state, numpy.ndarray):
        return [state.dtype.str, state.tobytes()]
    return {key: _plain(value) for key, value in state.items()} if isinstance(state, dict) else state


def _as_it_was(state: Any) -> Any:
    if isinstance(state, bytes):
        return torch.frombuffer(bytearray(state), dtype=torch.uint8)
    if isinstance(state, list):
        return numpy.frombuffer(state[1], state[0])
    return {key: _as_it_was(value) for key, value in state.items()} if isinstance(state, dict) else state
