"""The decorators that make a script's functions evalers and decoders."""

from collections.abc import Callable
from typing import Any, TypeVar, overload

from .._session.session import current

Function = TypeVar("Function", bound=Callable[..., Any])


@overload
def evaler(function: Function, /) -> Function: ...
@overload
def evaler(*, optimizers: bool = False) -> Callable[[Function], Function]: ...
def evaler(function: Any = None, /, *, optimizers: bool = False) -> Any:
    """Makes a function the job `evaler.NAME`, which evaluates each checkpoint beside training.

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
    current().add_scorer(kind, function, optimizers)
    return function
