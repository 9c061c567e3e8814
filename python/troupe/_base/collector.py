"""Keeps the garbage collector away from work that makes many objects and no garbage."""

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


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Or it would go through all that the script holds while training waits."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
