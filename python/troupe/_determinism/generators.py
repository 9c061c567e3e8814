"""The random generators of PyTorch, Python and NumPy, treated alike."""

import ctypes
import random
from typing import Any

import torch

from .._devices import accelerator
from .._private_apis import cpython, pytorch

numpy: Any
try:
    import numpy.random
except ImportError:
    numpy = None

# 624 words and the place among them.
_TWISTER_BYTES = 2500

GENERATORS: tuple[type, ...] = (torch.Generator, random.Random)
if numpy:
    GENERATORS += (numpy.random.Generator, numpy.random.RandomState)


def is_generator(value: object) -> bool:
    return issubclass(type(value), GENERATORS) and not isinstance(value, random.SystemRandom)


def is_global(generator: object) -> bool:
    return any(generator is one for one in global_generators())


def global_generators() -> list[Any]:
    """Those that troupe seeds before each step."""
    return [*host_generators(), *accelerator.generators()]


def host_generators() -> list[Any]:
    found = [torch.default_generator, cpython.global_generator()]
    return [*found, pytorch.numpy_global_generator(numpy)] if numpy else found


def state_of(generator: Any) -> Any:
    if isinstance(generator, torch.Generator):
        return generator.get_state()
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, numpy.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.bit_generator.state


class HostStates:
    """Reads those of `host_generators`, once for each batch. NumPy's takes ten times as long as the others."""

    def __init__(self) -> None:
        self._generators = host_generators()
        self._words, self._numpy_state = b"", None

    def read(self) -> list[Any]:
        states = [state_of(one) for one in self._generators[:2]]
        return [*states, self._read_numpy()] if numpy else states

    def _read_numpy(self) -> Any:
        bits = numpy.random.get_bit_generator() if hasattr(numpy.random, "get_bit_generator") else None
        is_known = type(bits) is numpy.random.MT19937
        words = ctypes.string_at(bits.ctypes.state_address, _TWISTER_BYTES) if bits and is_known else b""
        if not words or words != self._words:
            self._numpy_state = state = state_of(self._generators[2])
            # A normal draw that it has in store is used up with no change to the words.
            self._words = b"" if state["has_gauss"] else words
        return self._numpy_state


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, random.Random):
        generator.setstate(state)
    elif hasattr(generator, "set_state"):
        generator.set_state(state)
    else:
        generator.bit_generator.state = state


def reseed(generator: Any, seed: int) -> None:
    """`seed` has 32 bits."""
    if isinstance(generator, torch.Generator):
        generator.manual_seed(seed)
    elif hasattr(generator, "seed"):
        generator.seed(seed)
    else:
        generator.bit_generator.state = type(generator.bit_generator)(seed).state


def kind_of(generator: Any) -> str:
    if isinstance(generator, torch.Generator):
        return f"torch {generator.device}"
    if isinstance(generator, random.Random):
        return "python"
    family = "legacy" if isinstance(generator, numpy.random.RandomState) else "numpy"
    return f"{family} {state_of(generator)['bit_generator']}"


def make(kind: str) -> Any:
    """A new generator for what kind_of() returned."""
    family, _, detail = kind.partition(" ")
    if family == "torch":
        return torch.Generator(accelerator.usable(detail))
    if family == "python":
        return random.Random()
    bits = getattr(numpy.random, detail)()
    return numpy.random.RandomState(bits) if family == "legacy" else numpy.random.Generator(bits)
