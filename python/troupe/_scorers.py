"""The functions that a script marks as evalers and decoders."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, overload

from ._misuse import refuse

Function = TypeVar("Function", bound=Callable[..., Any])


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


# By job, in order of definition, until a loop takes them.
defined: dict[str, Scorer] = {}
# True once a supervised loop has told the worker which there are.
is_too_late = False


@overload
def evaler(function: Function, /) -> Function: ...
@overload
def evaler(*, optimizers: bool = False) -> Callable[[Function], Function]: ...
def evaler(function: Any = None, /, *, optimizers: bool = False) -> Any:
    """Makes a function the job `evaler.NAME`, which scores each checkpoint beside training.

    It is called under `no_grad`, with the checkpoint in `state` and the modules in eval mode. It may take a
    `Checkpoint`, and returns a dict of numbers for the whole set. `optimizers=True` loads the optimizers' state too.
    """
    return _decorate("evaler", function, optimizers)


@overload
def decoder(function: Function, /) -> Function: ...
@overload
def decoder(*, optimizers: bool = False) -> Callable[[Function], Function]: ...
def decoder(function: Any = None, /, *, optimizers: bool = False) -> Any:
    """Makes a function the job `decoder.NAME`. It is like an evaler, but yields a dict for each row of `decodes/`.

    It may also return a dict of numbers.
    """
    return _decorate("decoder", function, optimizers)


def _decorate(kind: str, function: Any, optimizers: bool) -> Any:
    if function is None:
        return lambda function: _decorate(kind, function, optimizers)
    name = getattr(function, "__name__", "")
    if not callable(function) or not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        fix = f"put @troupe.{kind} on a def whose name has up to 64 ASCII letters, digits and _"
        refuse(f"{function!r:.100} has no name that a job can have", fix)
    job = f"{kind}.{name}"
    if job in defined:
        refuse(f"the script defines {job} twice", "give each function its own name")
    if is_too_late:
        refuse(f"{job} is defined after the loop has begun, so it would never run", "define it above troupe.steps")
    signature = inspect.signature(function)
    if not (_accepts(signature, 0) or _accepts(signature, 1)):
        refuse(f"{job} needs more than one argument", "let it take none, or one for the checkpoint's number and epoch")
    # An argument with a default, as in valid(loader=held_out), is not asking for the checkpoint unless that is None.
    first = next(iter(signature.parameters.values()), None)
    asks = not _accepts(signature, 0) or (_accepts(signature, 1) and first is not None and first.default is None)
    defined[job] = Scorer(job, function, asks, optimizers)
    return function


def _accepts(signature: inspect.Signature, count: int) -> bool:
    try:
        signature.bind(*[None] * count)
    except TypeError:
        return False
    return True
