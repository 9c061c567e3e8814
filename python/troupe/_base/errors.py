"""Why a job fails. Code raises these, and each call from the script into troupe hands them to its host."""

from typing import ClassVar, Literal

FailureKind = Literal["error", "misuse", "lost_peer", "needs_new_process", "internal", "device_is_full"]
_MAX_CHARACTERS = 16_000


class Failure(Exception):
    """As it is, it is the script's own error, which another attempt may not meet."""

    kind: ClassVar[FailureKind] = "error"


class Misuse(Failure):
    """Names a mistake, and on a second line its fix."""

    kind = "misuse"

    def __init__(self, what: str, fix: str) -> None:
        super().__init__(what, fix)

    def __str__(self) -> str:
        return f"{self.args[0]}\n  fix: {self.args[1]}"


class LostPeer(Failure):
    """It only follows from another replica's end."""

    kind = "lost_peer"


class NeedsNewProcess(Failure):
    """Nobody's fault. The options say how the new one has to differ."""

    kind = "needs_new_process"

    def __init__(
        self, why: str, early_variables: dict[str, str] | None = None, devices: int | None = None, kernel: str = ""
    ) -> None:
        super().__init__(why)
        # What its server is started with, how many replicas it has, and the operation for which it cannot be strict.
        self.early_variables, self.devices, self.kernel = early_variables, devices, kernel


class DeviceIsFull(Failure):
    kind = "device_is_full"


class Bug(Failure):
    """One of troupe's own, which ends the command."""

    kind = "internal"


def shortened(text: str) -> str:
    half = _MAX_CHARACTERS // 2
    return text if len(text) <= _MAX_CHARACTERS else f"{text[:half]}\n...\n{text[-half:]}"


def does_not_fit(what: str) -> Misuse:
    fix = "undo that change to the script, or start a new run in another directory"
    return Misuse(f"the checkpoint does not fit the script: {what}", fix)


def in_child_process() -> Misuse:
    fix = "run the loop in the script's own process; for several trainers, set train.replicas and let troupe start them"
    return Misuse("troupe.steps is used in a process that the script started or forked", fix)


def never_run(job: str) -> Misuse:
    return Misuse(f"{job} is defined after the loop has begun, so it would never run", "define it above troupe.steps")


def left_early() -> Misuse:
    fix = "call step.stop() to make a step the last, and let the loop end by itself"
    return Misuse("the loop over troupe.steps was left by `break`, `return` or an exception that was caught", fix)
