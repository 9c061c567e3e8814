"""Takes a framework's own checkpoint files back with a restart or a rollback, so that they end as under `python`.

Each change is noted before it is made. What is removed or overwritten is only put aside, for as long as a rollback
could still need it.
"""

import contextlib
import json
import os
import shutil
from pathlib import Path
from typing import NamedTuple

from .._api.framework import Session
from .._api.job import job
from .._script_files.intercept import direct
from .setting import Setting

# The Hub's upload passes over names that begin so.
_ASIDE = "_troupe-aside"
_CHECKPOINTS_REACHED = 3


class _Change(NamedTuple):
    step: int
    path: str
    # Where what it has replaced lies, if that is kept.
    aside: str | None


class OwnCheckpoints:
    def __init__(self, setting: Setting, loop: str) -> None:
        self._setting, self._file = setting, job.dir / f".troupe-{loop}.json"
        with direct:
            self._changes = [_Change(*one) for one in json.loads(self._file.read_text())] if self._file.exists() else []
        self._source: str | None = None

    def locate(self, source: str | None) -> str | None:
        """Where the file from which the script resumes itself lies by now. Each new process reads it again."""
        self._source = source and os.path.abspath(source)
        with direct:
            kept = (one.aside for one in self._changes if one.path == self._source and one.aside)
            return next(filter(os.path.lexists, kept), source)

    def clear(self, path: object, session: Session) -> None:
        """Before the framework writes it, or in place of its removal."""
        if not self._setting.is_main or "://" in str(path):
            return
        whole = os.path.abspath(str(path))
        written = max((one.step for one in self._changes if one.path == whole), default=0)
        with direct:
            is_needed = os.path.lexists(whole) and written <= session.checkpoints[-1]
            aside = f"{os.path.dirname(whole)}/{_ASIDE}/{session.step}-{os.path.basename(whole)}" if is_needed else None
            self._changes.append(_Change(session.step, whole, aside))
            self._forget_through(session.checkpoints[-_CHECKPOINTS_REACHED:][0])
            if aside:
                _remove(aside)
                os.makedirs(os.path.dirname(aside), exist_ok=True)
                os.rename(whole, aside)
            else:
                _remove(whole)

    def undo_from(self, step: int) -> None:
        if not self._setting.is_main:
            return
        with direct:
            while self._changes and self._changes[-1].step >= step:
                _, path, aside = self._changes[-1]
                if aside is None or os.path.lexists(aside):
                    _remove(path)
                if aside is not None and os.path.lexists(aside):
                    os.rename(aside, path)
                    _tidy(aside)
                self._changes.pop()
                self._store()

    def end(self) -> None:
        """No rollback follows. A new process still reads the source."""
        if self._setting.is_main:
            with direct:
                self._forget_through(max((one.step for one in self._changes), default=0))

    def _forget_through(self, step: int) -> None:
        source = next((one for one in self._changes if one.path == self._source and one.aside), None)
        done = [one for one in self._changes if one.step <= step and one is not source]
        for change in done:
            if change.aside:
                _remove(change.aside)
                _tidy(change.aside)
        self._changes = [one for one in self._changes if one.step > step or one is source]
        self._store()

    def _store(self) -> None:
        if not self._changes:
            return self._file.unlink(missing_ok=True)
        self._file.with_suffix(".partial").write_text(json.dumps(self._changes))
        self._file.with_suffix(".partial").replace(self._file)
        return None


def _remove(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path, ignore_errors=True)
    else:
        Path(path).unlink(missing_ok=True)


def _tidy(aside: str) -> None:
    with contextlib.suppress(OSError):
        os.rmdir(os.path.dirname(aside))
