"""The one way in which troupe ends a process."""

import os
import sys
from typing import NoReturn


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        try:
            if stream is not None:
                stream.flush()
        except (AttributeError, OSError, RuntimeError, ValueError):
            pass  # The script may have closed or replaced it.


def leave(status: int, flush: bool = True) -> NoReturn:
    """At once. An ordinary exit would wait for threads, and run what a fork has inherited from its parent."""
    if flush:
        flush_output()
    os._exit(status)
