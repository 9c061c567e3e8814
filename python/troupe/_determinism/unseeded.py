"""Seeds the generators that a script makes with no seed, such as `default_rng()`, so that every job draws alike."""

import hashlib
import os
import random
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from .._base.project_files import is_own
from .._private_apis import cpython, probes, pytorch
from . import seeds
from .generators import numpy


def seed_the_unseeded(seed: int, rank: int, warn: Callable[[str], None]) -> None:
    """From the latest seed of the global generators, the function that asks, and how often it has asked since."""

    def draw(bits: int, caller: FrameType) -> int:
        # Not by the line, which an edit would move.
        place = caller.f_globals.get("__name__"), caller.f_code.co_name
        seeds.draws[place] += 1
        key = seed, rank, torch.initial_seed(), seeds.draws[_LINEAGE], place, seeds.draws[place]
        return int.from_bytes(hashlib.sha256(repr(key).encode()).digest(), "little") % (1 << bits)

    def seed_python(self: random.Random, a: Any = None, version: int = 2) -> None:
        caller = cpython.caller_frame(1)
        caller = caller.f_back or caller if caller.f_code is random.Random.__init__.__code__ else caller
        # A library's is for the names of temporary files and the like, which have to differ.
        usual(self, draw(128, caller) if a is None and is_own(caller.f_code.co_filename) else a, version)

    usual = random.Random.seed
    random.Random.seed = seed_python  # type: ignore[method-assign]
    if numpy and probes.allows(probes.Feature.SEEDED_SET_UP, warn):
        pytorch.replace_numpy_entropy(numpy, lambda bits: draw(bits, cpython.caller_frame(1)))
    os.register_at_fork(before=lambda: seeds.draws.update([_FORKS]), after_in_child=_note_fork)


_FORKS, _LINEAGE = "forks", "lineage"


def _note_fork() -> None:
    """Each child draws others, as it would from the system."""
    seeds.draws[_LINEAGE] = hash((seeds.draws[_LINEAGE], seeds.draws[_FORKS]))
