"""Keeps the garbage collector away from what is imported."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def keeping_for_good() -> Iterator[None]:
    """It would slow the imports, take a tenth of a second each time after them, and copy their pages into each fork."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
