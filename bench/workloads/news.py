"""Tells bench/kills.py, through the file that NEWS_FILE names, how far a script has come."""

import mmap
import os
import struct
import time

# The process, when it ended its first step, and its latest step.
LAYOUT = struct.Struct("qdq")
_file = os.environ.get("NEWS_FILE") if os.environ.get("RANK", "0") == "0" else None
_page = mmap.mmap(os.open(_file, os.O_RDWR), 0) if _file else None


def note(step: int) -> None:
    if _page is not None:
        pid, first_step_at, _ = LAYOUT.unpack(_page)
        _page[:] = LAYOUT.pack(os.getpid(), first_step_at if pid == os.getpid() else time.time(), step)
