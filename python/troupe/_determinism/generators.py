"""The random generators of PyTorch, Python and NumPy, treated alike."""

import random
from typing import Any

import torch

from .._private_apis import cpython, pytorch

numpy: Any
try:
    import numpy.random
except ImportError:
    numpy = None

GENERATORS: tuple[type, ...] = (torch.Generator, random.Random)
if numpy:
    GENERATORS += (numpy.random.Generator, numpy.random.RandomState)


def is_generator(value: object) -> bool:
    return issubclass(type(value), GENERATORS) and not isinstance(value, random.SystemRandom)


def is_global(generator: object) -> bool:
    return any(generator is one for one in global_generators())


def global_generators() -> list[Any]:
    """Those that troupe seeds before each step."""
    found = [torch.default_generator, cpython.global_generator(), *torch.cuda.default_generators]
    return [*found, pytorch.numpy_global_generator(numpy)] if numpy else found


def state_of(generator: Any) -> Any:
    if isinstance(generator, torch.Generator):
        return generator.get_state()
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, numpy.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.bit_generator.state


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
        return torch.Generator(detail if torch.cuda.is_available() else "cpu")
    if family == "python":
        return random.Random()
    bits = getattr(numpy.random, detail)()
    return numpy.random.RandomState(bits) if family == "legacy" else numpy.random.Generator(bits)
