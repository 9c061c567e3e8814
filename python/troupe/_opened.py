"""Hashes the small text files that the script reads before its loop, since they are not in the code snapshot."""

import hashlib
import os
import stat
import sys
from typing import Any

from ._environment import is_own

_MAX_BYTES = 1 << 20
_MAX_FILES = 256
# A data set may open a million images.
_MAX_LOOKS = 2000
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/lib/", "/usr/share/zoneinfo/")


class OpenedFiles:
    def __init__(self, ignored_folders: list[str]) -> None:
        self._ignored = (*_SYSTEM, *(os.path.join(folder, "") for folder in ignored_folders if folder))
        # None for a file that is not to be reported.
        self._hashes: dict[str, str | None] = {}
        is_watching = self._watching = [True]

        # Such a hook cannot be removed and hears every event, so it has to return at once.
        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if is_watching and event == "open":
                self._note(arguments[0], arguments[2])

        sys.addaudithook(hook)

    def stop(self, imported: list[str]) -> dict[str, str]:
        self._watching.clear()
        code = set(imported)
        found = [(path, digest) for path, digest in self._hashes.items() if digest and path not in code]
        return dict(found[:_MAX_FILES])

    def _note(self, file: Any, flags: int) -> None:
        if isinstance(file, int):
            return
        try:
            path = os.path.abspath(os.fsdecode(file))
            if path.startswith(self._ignored) or path.endswith(".pyc") or not is_own(path):
                return
            is_new = path not in self._hashes
            if is_new and len(self._hashes) >= _MAX_LOOKS:
                return
            # What the script writes, such as its log, is expected to change.
            if flags & os.O_ACCMODE != os.O_RDONLY:
                self._hashes[path] = None
            elif is_new:
                # First, because reading it comes here again.
                self._hashes[path] = None
                self._hashes[path] = _hash_if_text(path)
        except (OSError, TypeError, ValueError):
            pass  # The script's own open() is about to report it, or it is no text.


def _hash_if_text(path: str) -> str | None:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode) or status.st_size > _MAX_BYTES:
        return None
    with open(path, "rb") as file:
        content = file.read(_MAX_BYTES)
    return None if "\0" in content.decode() else hashlib.sha256(content).hexdigest()
