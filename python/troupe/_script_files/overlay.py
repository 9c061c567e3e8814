"""Keeps a process's writes from the files that exist, by sending them to a scratch folder that mirrors the whole tree.

The process sees its own writes and removals as if they had happened. Call all this inside `intercept.direct`.
"""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from typing import Any

# A larger file is not copied: to append to it starts an empty one, and to update it in place gets the real one.
_LARGEST_COPY = 16 << 20

Act = Callable[[str], Any]


class Overlay:
    def __init__(self, scratch: str, is_exempt: Callable[[str], bool], may_create: Callable[[str], bool]) -> None:
        """With no `scratch` it lets everything through."""
        self.scratch = os.path.realpath(scratch) if scratch else ""
        self._is_exempt, self._may_create = is_exempt, may_create
        # Once it has stopped hiding, the scratch folder serves only for what exists nowhere else.
        self._is_hiding = bool(scratch)
        self.is_used = False
        self._made: set[str] = set()
        self._removed: set[str] = set()

    def whole(self, path: Any, folder: int | None = None) -> str:
        """The absolute path that the process means."""
        text = os.fsdecode(path)
        if not text.startswith("/"):
            text = f"{self.seen_as(os.getcwd() if folder is None else os.readlink(f'/proc/self/fd/{folder}'))}/{text}"
        # After a link, ".." is not what it looks like.
        if "/.." in text and not self.is_used:
            text = os.path.join(os.path.realpath(os.path.dirname(text)), os.path.basename(text))
        return self.seen_as(os.path.normpath(text))

    def seen_as(self, place: str) -> str:
        return place[len(self.scratch) :] if self.is_used and place.startswith(f"{self.scratch}/") else place

    def spelled(self, path: Any, whole: str, place: str) -> Any:
        """What to give the kernel: the caller's own words where they will do, so that an error shows those."""
        return path if place == whole and not (self.is_used and os.getcwd().startswith(self.scratch)) else place

    def find(self, path: str) -> str:
        if not self.is_used:
            return path
        shadow = self.scratch + path
        if self._is_removed(path):
            return shadow
        is_real_first = not self._is_hiding or os.path.isdir(path)
        return shadow if os.path.lexists(shadow) and not (is_real_first and os.path.lexists(path)) else path

    def for_writing(self, path: str, flags: int) -> str:
        found = self.find(path)
        exists = os.path.lexists(found)
        if exists and (found != path or flags & os.O_EXCL or not os.path.isfile(path) or not self._guards(path)):
            return found
        folder = os.path.dirname(path)
        is_new_here = not exists and found == path and self.find(folder) == folder
        if is_new_here and (not self._guards(path) or self._may_create(path)):
            if self._is_hiding:
                self._made.add(path)
            return path
        if not (exists or (flags & os.O_CREAT and os.path.isdir(self.find(folder)))):
            return found
        keeps = exists and not flags & os.O_TRUNC
        is_large = keeps and os.path.getsize(path) > _LARGEST_COPY
        if is_large and not flags & os.O_APPEND:
            return path
        self.is_used = True
        shadow = self.scratch + path
        os.makedirs(self.scratch + folder, exist_ok=True)
        if exists:
            shutil.copyfile(path if keeps and not is_large else os.devnull, shadow)
            shutil.copymode(path, shadow)
        return shadow

    def make_folder(self, path: str, act: Act) -> Any:
        return act(self.for_writing(path, os.O_CREAT | os.O_EXCL))

    def alter(self, path: str, act: Act) -> Any:
        return act(self.for_writing(path, os.O_RDWR))

    def remove(self, path: str, act: Act) -> None:
        found = self.find(path)
        is_hidden = self._guards(path) and os.path.lexists(path)
        if found != path or not is_hidden:
            act(found)
        if is_hidden:
            self.is_used = True
            self._removed.add(path)
            shutil.rmtree(self.scratch + path, ignore_errors=True)

    def rename(self, source: str, target: str, act: Callable[[], None]) -> None:
        found = self.find(source)
        if not os.path.lexists(found):
            return act()
        place = self.for_writing(target, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        is_ours = found != source or not self._guards(source)
        if is_ours and (found, place) == (source, target):
            return os.replace(source, target) if self.is_used else act()
        if is_ours:
            shutil.move(found, place)
        elif os.path.isdir(source):
            # It may be a whole data set, which its new name then leads to for as long as this process runs.
            self.is_used = True
            os.makedirs(os.path.dirname(self.scratch + target), exist_ok=True)
            os.symlink(source, self.scratch + target)
        else:
            shutil.copy2(source, place)
        if self._guards(source) and os.path.lexists(source):
            self.is_used = True
            self._removed.add(source)
        return None

    def list(self, plain: Callable[[Any], Any], given: Any) -> Any:
        """For os.listdir and os.scandir."""
        path = self.whole(".", given) if isinstance(given, int) else self.whole(given)
        shadow, found = self.scratch + path, self.find(path)
        is_altered = os.path.isdir(shadow) or any(os.path.dirname(one) == path for one in self._removed)
        if found != path or not is_altered:
            return plain(given if isinstance(given, int) else self.spelled(given, path, found))
        with os.scandir(self.spelled(given, path, path) if not isinstance(given, int) else path) as real:
            entries = {os.fsdecode(one.name): one for one in real}
        entries = {name: one for name, one in entries.items() if f"{path}/{name}" not in self._removed}
        with contextlib.suppress(OSError), os.scandir(shadow) as own:
            entries |= {one.name: one for one in own if self.find(f"{path}/{one.name}") == one.path}
        return [one.name for one in entries.values()] if plain.__name__ == "listdir" else _Entries(entries.values())

    def stop_hiding(self) -> None:
        self._is_hiding = False
        self._removed.clear()

    def apply(self, keeps_real: Callable[[str, str], bool]) -> None:
        """Puts what was written in the place of the real files, unless `keeps_real`. Removals are dropped."""
        held = _descriptors_below(self.scratch) if self.is_used else {}
        working = self.seen_as(os.getcwd())
        for folder, _, names in os.walk(self.scratch) if self.is_used else ():
            os.makedirs(self.seen_as(f"{folder}/"), exist_ok=True)
            for name in names:
                shadow = f"{folder}/{name}"
                path = self.seen_as(shadow)
                is_kept = os.path.exists(path) and keeps_real(path, shadow)
                if not is_kept:
                    # Where this is a rename, a memory map of it goes along.
                    shutil.move(shadow, path if os.path.islink(shadow) else os.path.realpath(path))
                for descriptor in held.get(shadow, ()):
                    _point(descriptor, path, is_kept)
        if self.is_used:
            os.chdir(working)
            shutil.rmtree(self.scratch, ignore_errors=True)
            with contextlib.suppress(OSError):
                os.rmdir(os.path.dirname(self.scratch))
        self.stop_hiding()
        self.is_used = False

    def _guards(self, path: str) -> bool:
        return self._is_hiding and not (self._is_exempt(path) or _is_below_any(path, self._made))

    def _is_removed(self, path: str) -> bool:
        return _is_below_any(path, self._removed)


class _Entries:
    """What os.scandir returns."""

    def __init__(self, entries: Any) -> None:
        self._entries = iter(list(entries))

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return next(self._entries)

    def __enter__(self) -> "_Entries":
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def close(self) -> None:
        pass


def _is_below_any(path: str, tops: set[str]) -> bool:
    while tops and path:
        if path in tops:
            return True
        path = path.rpartition("/")[0]
    return False


def _descriptors_below(folder: str) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            if (path := os.readlink(f"/proc/self/fd/{name}")).startswith(f"{folder}/"):
                found.setdefault(path, []).append(int(name))
    return found


def _point(descriptor: int, path: str, at_end: bool) -> None:
    offset = os.path.getsize(path) if at_end else os.lseek(descriptor, 0, os.SEEK_CUR)
    real = os.open(path, fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_APPEND))
    os.lseek(real, offset, os.SEEK_SET)
    os.dup2(real, descriptor, inheritable=os.get_inheritable(descriptor))
    os.close(real)
