"""What a loop needs from whoever runs it: a worker, or plain `python`."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeVar, cast

from .blame import acts_for_script

InexactCause = Literal["replay", "not_restored", "data_order", "set_up_differs", "replicas_differ", "other_weights"]
Method = TypeVar("Method", bound=Callable[..., Any])


@dataclass(frozen=True)
class JobFacts:
    """What `troupe.job` shows."""

    name: str
    trial: int
    rank: int
    is_main: bool
    id: str
    seed: int
    dir: str


@dataclass(frozen=True)
class Loss:
    """Something that makes a result differ from what an undisturbed script would have given."""

    cause: InexactCause
    name: str
    text: str
    fix: str


class Host(Protocol):
    # The control page, as 64-bit integers.
    control: memoryview

    def warn(self, text: str) -> None: ...

    def status(self, text: str) -> None: ...

    def report_loss(self, step: int, loss: Loss, scorer: str = "") -> None: ...

    def conditions(self) -> str:
        """Two processes with the same have to set up alike."""

    def result(self, job: str, step: int) -> dict[str, float]:
        """Waits for a scorer's metrics for a checkpoint."""

    def escalate(self, error: Exception) -> None:
        """Under a worker, it ends the job unless the error is the script's own to handle."""


def called_by_script(method: Method) -> Method:
    """For a method of an object with `escalate`. The script could catch what it raises, and go on unaware."""

    @functools.wraps(method)
    @acts_for_script
    def guarded(self: Any, /, *arguments: Any, **options: Any) -> Any:
        try:
            return method(self, *arguments, **options)
        except Exception as error:
            self.escalate(error)
            raise

    return cast(Method, guarded)
