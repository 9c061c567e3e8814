"""The memory in which a worker and a script tell each other things with no frame. It holds 64-bit integers."""

import mmap

STEP, PAUSE, LOADING, POSITION, PULSE = range(5)
_BYTES = 4096


def open_page(descriptor: int = -1) -> memoryview:
    """With no descriptor, it is shared with no worker."""
    return memoryview(mmap.mmap(descriptor, _BYTES)).cast("q")
