"""The functions that a script marks as evalers and decoders."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .._base.errors import Misuse


@dataclass(frozen=True)
class Checkpoint:
    """What an evaler or decoder is given, if it takes an argument."""

    number: int
    """The number of the last step before the checkpoint."""
    epoch: int
    """That step's epoch, from 1."""


@dataclass(frozen=True)
class Scorer:
    job: str
    function: Callable[..., Any]
    takes_checkpoint: bool
    needs_optimizers: bool


def scorer_for(kind: str, function: Any, optimizers: bool) -> Scorer:
    name = getattr(function, "__name__", "")
    if not callable(function) or not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        fix = f"put @troupe.{kind} on a def whose name has up to 64 ASCII letters, digits and _"
        raise Misuse(f"{function!r:.100} has no name that a job can have", fix)
    job, signature = f"{kind}.{name}", inspect.signature(function)
    if not (_accepts(signature, 0) or _accepts(signature, 1)):
        fix = "let it take none, or one for the checkpoint's number and epoch"
        raise Misuse(f"{job} needs more than one argument", fix)
    # An argument with a default, as in valid(loader=held_out), is not asking for the checkpoint unless that is None.
    first = next(iter(signature.parameters.values()), None)
    asks = not _accepts(signature, 0) or (_accepts(signature, 1) and first is not None and first.default is None)
    return Scorer(job, function, asks, optimizers)


def _accepts(signature: inspect.Signature, count: int) -> bool:
    try:
        signature.bind(*[None] * count)
    except TypeError:
        return False
    return True
