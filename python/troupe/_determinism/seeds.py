"""Randomness as a function of position."""

import contextlib
import hashlib
import random
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from .._devices import accelerator
from .generators import numpy, set_state, state_of

_PYTHON = random.random.__self__  # type: ignore[attr-defined]
# These run before every step. random.seed() and torch.manual_seed() do the same with more ado, the latter 200 times.
_seed_python = super(random.Random, _PYTHON).seed
_seed_torch = torch.default_generator.manual_seed
_latest = 0
# What unseeded.py has counted since the global generators were last seeded.
draws = Counter[object]()


class Stream:
    """32-bit seeds, since the generators use no more. No two numbers below 2**32 have the same one."""

    def __init__(self, *key: object) -> None:
        digest = hashlib.sha256(repr(key).encode()).digest()
        self._start = int.from_bytes(digest[:4], "little")
        self._stride = int.from_bytes(digest[4:8], "little") | 1

    def at(self, number: int) -> int:
        return (self._start + number * self._stride) & 0xFFFFFFFF


def seed_host(seed: int) -> None:
    """The global generators but for the GPUs', which a forked loader worker must not touch."""
    draws.clear()
    _seed_torch(seed)
    _seed_python(seed)
    _PYTHON.gauss_next = None
    if numpy:
        # It is the same algorithm as PyTorch's, and would give the same bits.
        numpy.random.seed(seed ^ 0x5BD1E995)


def seed_all(seed: int) -> None:
    global _latest
    _latest = seed
    seed_host(seed)
    for generator in accelerator.generators():
        generator.manual_seed(seed)


def seed_device_when_it_starts() -> None:
    """For a script that first uses its GPU inside a step, which after a restart is another step."""

    def seed() -> None:
        for generator in accelerator.generators():
            generator.manual_seed(_latest)

    accelerator.seed_when_started(seed)


def seed_script(seed: int) -> None:
    """What a script that seeds itself would do."""
    torch.manual_seed(seed)
    random.seed(seed)
    if numpy:
        numpy.random.seed(seed & 0xFFFFFFFF)


@contextlib.contextmanager
def undisturbed(generators: Iterable[Any]) -> Iterator[None]:
    """Puts the generators back as they were."""
    states = [(generator, state_of(generator)) for generator in generators]
    try:
        yield
    finally:
        for generator, state in states:
            set_state(generator, state)
