"""Mistakes in a script, which no retry would mend."""

from collections.abc import Callable
from typing import NoReturn


class Misuse(Exception):
    """Names a mistake, and on a second line its fix."""

    def __init__(self, what: str, fix: str) -> None:
        super().__init__(what, fix)

    def __str__(self) -> str:
        return f"{self.args[0]}\n  fix: {self.args[1]}"


# A supervised job sets this to report the mistake and exit, since the script could catch an exception and go on.
handler: Callable[[Misuse], NoReturn] | None = None


def refuse(what: str, fix: str) -> NoReturn:
    """For code that the script calls. Code that only troupe calls may simply raise."""
    if handler is not None:
        handler(Misuse(what, fix))
    raise Misuse(what, fix)


def in_child_process() -> Misuse:
    fix = "run the loop in the script's own process; for several trainers, set train.replicas and let troupe start them"
    return Misuse("troupe.steps is used in a process that the script started or forked", fix)


def left_early() -> Misuse:
    fix = "call step.stop() to make a step the last, and let the loop end by itself"
    return Misuse("the loop over troupe.steps was left by `break`, `return` or an exception that was caught", fix)
