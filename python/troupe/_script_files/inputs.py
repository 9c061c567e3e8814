"""Tells the run which of the user's files a job uses, and reads those that the run has pinned from their copies."""

import contextlib
import os
import stat
import time
from collections import Counter, deque
from collections.abc import Callable

from . import pinned_code

# A data set may open a million images, and a few of those are enough to tell it from another.
_MOST_OF_A_KIND = 128
_MOST_FILES = 2000
_MOST_REMEMBERED = 100_000
# The clock that a file's times are taken from.
_CLOCK_REALTIME_COARSE = 5

Report = Callable[[dict[str, int], list[str]], None]


class Inputs:
    """Call all this inside `intercept.direct`."""

    def __init__(self, is_foreign: Callable[[str], bool], mirror: str = "") -> None:
        self._is_foreign = is_foreign
        self._mirror = mirror
        self._report: Report | None = None
        self._pid = os.getpid()
        self._unreported: tuple[dict[str, int], list[str]] = ({}, [])
        self._counts: Counter[str] = Counter()
        # When each was last read.
        self._read: dict[str, int] = {}
        self._written: set[str] = set()
        self._programs: deque[int] = deque(maxlen=1000)
        self._pinned_names: set[str] = set()

    def find_pinned(self) -> None:
        """Once the run's copy is known."""
        self._pinned_names = {name for _, _, names in os.walk(pinned_code.copy_folder()) for name in names}

    def may_be_pinned(self, path: str) -> bool:
        return path.rpartition("/")[2] in self._pinned_names

    def has_seen_enough_like(self, path: str) -> bool:
        return self._counts[_kind_of(path)] >= _MOST_OF_A_KIND or len(self._read) >= _MOST_FILES

    def to_look_at(self, path: str) -> str:
        return path if path in self._written or self._is_foreign(path) else pinned_code.copied_file(path) or path

    def to_read(self, path: str) -> str:
        if path in self._written or self._is_foreign(path):
            return path
        last_read = self._read.get(path)
        change = _last_change(path)
        # As a script that has a program score its output, and then reads the score.
        program = next((began for began in self._programs if began >= (last_read or 0)), None)
        if program is not None and change is not None and change >= program:
            self.note_write(path)
            return path
        place = pinned_code.copied_file(path) or path
        if last_read is not None or ((place != path or change is not None) and self._count_in(path)):
            self._note_read(path, change)
            if place != path:
                self._pinned_names.add(os.path.basename(path))
        return place

    def note_import(self, path: str) -> None:
        if path not in self._read and path not in self._written:
            self._note_read(path, _last_change(path))

    def note_write(self, path: str) -> None:
        if path in self._written or self._is_foreign(path):
            return
        if len(self._written) < _MOST_REMEMBERED or path in self._read:
            self._written.add(path)
        if path in self._read or self.may_be_pinned(path) or self._count_in(path, "written "):
            self._unreported[1].append(path.removeprefix(self._mirror))
            self._flush()

    def note_program(self) -> None:
        self._programs.append(time.clock_gettime_ns(_CLOCK_REALTIME_COARSE))

    def note_files_in_use(self) -> None:
        """Those that a library in C holds open for reading, as for HDF5, LMDB or Arrow."""
        with open("/proc/self/maps", errors="surrogateescape") as maps:
            mapped = [line.rstrip("\n").split(None, 5) for line in maps]
        paths = {fields[5] for fields in mapped if len(fields) == 6 and fields[1] != "rw-s"}
        for name in os.listdir("/proc/self/fd"):
            with contextlib.suppress(OSError):
                if not os.lstat(f"/proc/self/fd/{name}").st_mode & stat.S_IWUSR:
                    paths.add(os.readlink(f"/proc/self/fd/{name}"))
        for path in sorted(paths):
            if path.startswith("/") and ".so" not in os.path.basename(path):
                self.to_read(path)

    def take_unreported(self) -> tuple[dict[str, int], list[str]]:
        found, self._unreported = self._unreported, ({}, [])
        return found

    def report_to(self, report: Report) -> None:
        """What has been used so far, and from now on each file at once."""
        self._report = report
        self._flush()

    def _count_in(self, path: str, purpose: str = "") -> bool:
        kind = purpose + _kind_of(path)
        if self._counts[kind] >= _MOST_OF_A_KIND or self._counts.total() >= _MOST_FILES:
            return False
        self._counts[kind] += 1
        return True

    def _note_read(self, path: str, change: int | None) -> None:
        is_new = path not in self._read
        self._read[path] = time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)
        if is_new:
            self._unreported[0][path.removeprefix(self._mirror)] = change or 0
            self._flush()

    def _flush(self) -> None:
        # A loader's worker has no link of its own.
        if self._report is not None and any(self._unreported) and os.getpid() == self._pid:
            self._report(*self.take_unreported())


def _kind_of(path: str) -> str:
    _, dot, ending = path.rpartition("/")[2].rpartition(".")
    return ending if dot else ""


def _last_change(path: str) -> int | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_mtime_ns if stat.S_ISREG(status.st_mode) else None
