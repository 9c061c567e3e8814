"""Leaves a digest of each step in the worker's memory, where it outlives a kill, for the worker to compare."""

import math

from .._determinism import kernels
from .._protocol.control_page import FIRST_RECORD, RECORDS
from .logbook import Value, read_values


class StepRecords:
    def __init__(self, control: memoryview, is_exact: bool) -> None:
        self._whole, self._real = control, control.cast("B").cast("d")
        self._is_exact = is_exact
        # For steps whose losses are still on a GPU: where the sum goes, and those.
        self._unread: list[tuple[int, list[Value]]] = []

    def note(self, number: int, batch: int, losses: list[Value], are_read: bool) -> None:
        if not self._is_exact or kernels.may_differ():
            return
        at = FIRST_RECORD + 3 * (number % RECORDS)
        self._whole[at + 1] = batch
        self._real[at + 2] = sum(losses) if are_read else math.nan  # type: ignore[arg-type]
        # Last, since it says that the record is whole.
        self._whole[at] = number
        if not are_read:
            self._unread.append((at + 2, losses))

    def fill_in(self) -> None:
        unread, self._unread = self._unread, []
        values = iter(read_values([loss for _, losses in unread for loss in losses]))
        for at, losses in unread:
            self._real[at] = sum(next(values) for _ in losses)
