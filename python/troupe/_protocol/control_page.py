"""The memory in which a worker and a script tell each other things with no frame. It holds 64-bit integers."""

import mmap

STEP, PAUSE, LOADING, POSITION, PULSE, DOING = range(6)
# What DOING holds.
USUAL, COMPILING, SPINNING = range(3)
# A ring of steps' records follows. Each has the step, its batch's digest, and as a double the sum of its losses.
FIRST_RECORD, RECORDS = 6, 1024
_BYTES = 8 * (FIRST_RECORD + 3 * RECORDS)


def open_page(descriptor: int = -1) -> memoryview:
    """With no descriptor, it is shared with no worker."""
    return memoryview(mmap.mmap(descriptor, _BYTES)).cast("q")
