"""Keeps TensorBoard from showing a step twice. Its files are written by a thread, and cannot be cut."""

from collections.abc import Callable
from typing import Any


class EventFiles:
    """It goes in `state`, so that what was logged before a checkpoint is on the disk by then."""

    def __init__(self, find_writers: Callable[[], list[Any]]) -> None:
        self._find_writers = find_writers

    def state_dict(self) -> dict[str, Any]:
        for writer in self._writers():
            writer.flush()
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass

    def discard_from(self, step: int) -> None:
        """A writer that opens its next file with this set tells TensorBoard to."""
        for writer in self._writers():
            writer.close()
            writer.purge_step = step

    def _writers(self) -> list[Any]:
        return [one for one in self._find_writers() if hasattr(one, "purge_step")]
