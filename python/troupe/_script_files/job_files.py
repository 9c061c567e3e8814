"""Decides where each of a job's reads and writes goes."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from typing import Any

from .._base.project_files import is_own
from . import pinned_code
from .inputs import Inputs
from .intercept import direct
from .logs import Lengths, Logs
from .overlay import Overlay

_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/run/", "/usr/", "/lib/", "/var/cache/", "/var/lib/")
_CACHES = ["XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "TORCH_HOME", "TORCH_EXTENSIONS_DIR"]
_CACHES += ["TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"]


class JobFiles:
    def __init__(self, directory: str, own: str = "", scratch: str = "", mirror: str = "") -> None:
        """It lets all writes through until told otherwise. `own` is troupe.job.dir."""
        self._directory, self._own, self._scratch = os.path.realpath(directory), own and os.path.realpath(own), scratch
        self._temporary = f"{os.path.realpath(tempfile.gettempdir())}/"
        # Libraries share their caches between processes, and hand what is there to compilers.
        foreign = [*_SYSTEM, os.path.expanduser("~/."), f"{sys.prefix}/", f"{self._temporary}torchinductor_"]
        foreign += [os.path.join(os.path.abspath(os.environ[name]), "") for name in _CACHES if os.environ.get(name)]
        self._foreign = tuple(start for start in foreign if not f"{self._directory}/".startswith(start))
        self._of_the_run = tuple(f"{one}/" for one in (own, self._own, scratch) if one)
        self.inputs = Inputs(lambda path: self._is_foreign(path) or path.startswith(self._of_the_run), mirror)
        self.overlay = Overlay("", self._is_exempt, lambda _: True)
        self.logs: Logs | None = None
        self._mirror = mirror

    def read_pinned(self, root: str, copy: str) -> None:
        pinned_code.read_from_copy(root, copy, self._mirror)
        pinned_code.watch_imports(self.inputs.note_import)
        self._of_the_run += (f"{copy}/",) if copy else ()
        with direct:
            self.inputs.find_pinned()

    def protect_existing(self, may_create: bool) -> None:
        shutil.rmtree(self._scratch, ignore_errors=True)
        self.overlay = Overlay(self._scratch, self._is_exempt, lambda path: may_create or self._is_temporary(path))

    def keep_logs(self, folder: str, rank: int, warn: Callable[[str], None], may_have_moved: bool = False) -> None:
        self.logs = Logs(folder, rank, {"job": self._own, ".": self._directory}, warn)
        self.logs.may_have_moved = may_have_moved

    def begin_training(self, step: Callable[[], int]) -> None:
        """For a trainer that has no checkpoint to go on from."""
        if self.logs is not None and not self.logs.has_begun:
            with direct:
                self.logs.start_afresh()
                self.overlay.apply(lambda path, written: False)
                self.logs.begin(step)

    def restore(self, number: int, saved: Lengths, step: Callable[[], int]) -> None:
        if self.logs is None:
            return
        with direct:
            if not self.logs.has_begun:
                self.overlay.apply(self.logs.prepare_restart(number, saved))
                self.logs.begin(step)
            self.logs.rewind(number, saved)

    def lengths(self, is_durable: bool) -> Lengths:
        with direct:
            return self.logs.lengths(is_durable) if self.logs else {}

    def note_scored(self, number: int) -> None:
        if self.logs is not None:
            with direct:
                self.logs.note_scored(number)

    def passes_over(self, path: Any) -> bool:
        """Whether a file can be read with no more ado, as most of a large data set's are."""
        name = os.fspath(path)
        if self.overlay.is_used or not isinstance(name, str):
            return False
        return self.inputs.has_seen_enough_like(name) and not self.inputs.may_be_pinned(name)

    def open(self, path: Any, open_with: Callable[[Callable[[Any, int], int]], Any]) -> Any:
        written: list[tuple[str, int]] = []

        def opener(name: Any, flags: int) -> int:
            with direct:
                whole = self.overlay.whole(name)
                if self.logs and flags & os.O_ACCMODE != os.O_RDONLY and not self._is_exempt(whole):
                    flags = self.logs.flags_for(self._resolved(whole), flags)
                    written.append((self._resolved(whole), flags))
                return os.open(self._place_to_open(name, whole, flags), flags, 0o666)

        file = open_with(opener)
        if written and self.logs:
            with direct:
                self.logs.watch(file, *written[0])
        return file

    def place_to_open(self, path: Any, flags: int, folder: int | None = None) -> Any:
        with direct:
            return self._place_to_open(path, self.overlay.whole(path, folder), flags)

    def place_to_look(self, path: Any, folder: int | None) -> Any:
        name = os.fspath(path)
        may_be_pinned = isinstance(name, str) and self.inputs.may_be_pinned(name)
        if not name or not (self.overlay.is_used or may_be_pinned):
            return path
        with direct:
            whole = self.overlay.whole(path, folder)
            place = self.overlay.find(whole)
            return self.overlay.spelled(
                path, whole, self.inputs.to_look_at(whole) if place == whole and may_be_pinned else place
            )

    def note_change(self, whole: str) -> None:
        """Of a file's content as a whole."""
        self.inputs.note_write(whole)
        if self.logs and not self._is_exempt(whole):
            self.logs.note_rewrite(self._resolved(whole))

    def _place_to_open(self, path: Any, whole: str, flags: int) -> Any:
        if not os.fspath(path) or flags & os.O_TMPFILE == os.O_TMPFILE:
            return path
        if flags & os.O_ACCMODE == os.O_RDONLY and not flags & os.O_CREAT:
            place = self.overlay.find(whole)
            return self.overlay.spelled(path, whole, self.inputs.to_read(whole) if place == whole else place)
        if flags & os.O_TRUNC:
            self.note_change(whole)
        else:
            self.inputs.note_write(whole)
        return self.overlay.spelled(path, whole, self.overlay.for_writing(whole, flags))

    def _resolved(self, whole: str) -> str:
        """A log has one name, by whichever links it is reached."""
        return os.path.join(os.path.realpath(os.path.dirname(whole)), os.path.basename(whole))

    def _is_foreign(self, path: str) -> bool:
        if path.startswith(self._of_the_run):
            return False
        return path.startswith(self._foreign) or not is_own(path) or "/__pycache__" in path

    def _is_exempt(self, path: str) -> bool:
        # A lock is of use only if all processes have the same one.
        return self._is_foreign(path) or path.endswith(".lock")

    def _is_temporary(self, path: str) -> bool:
        """A project that lies in the temporary folder is not."""
        if self._temporary.startswith(f"{self._directory}/"):
            return path.startswith(self._temporary) and self._temporary != f"{self._directory}/"
        return path.startswith(self._temporary) and not path.startswith((f"{self._directory}/", *self._of_the_run))
