"""What a loop needs from whoever runs it: a worker, or plain `python`."""

from typing import Protocol


class Host(Protocol):
    # The control page, as 64-bit integers.
    control: memoryview

    def warn(self, text: str) -> None: ...

    def status(self, text: str) -> None: ...

    def result(self, job: str, step: int) -> dict[str, float]:
        """Waits for a scorer's metrics for a checkpoint."""


STEP, PAUSE, LOADING, POSITION, PULSE = range(5)
