"""Puts itself between Python code and the file system. Code in C and other programs go past it.

The fork server installs it before any library can keep a reference to the plain functions.
"""

import builtins
import contextlib
import functools
import importlib
import io
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._private_apis import cpython

if TYPE_CHECKING:
    from .job_files import JobFiles

Plain = Callable[..., Any]

_job: "JobFiles | None" = None


class _Direct(threading.local):
    """Inside it, this thread's calls are left alone."""

    depth = 0

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(self, *_: object) -> None:
        self.depth -= 1


direct = _Direct()


class _Intercepted:
    """Like a built-in function, and unlike one in Python, it does not become a method in a class."""

    def __init__(self, plain: Plain, handler: Plain) -> None:
        functools.update_wrapper(self, plain)
        self._plain, self._handler = plain, handler

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        if _job is None or direct.depth:
            return self._plain(*arguments, **options)
        return self._handler(_job, self._plain, *arguments, **options)

    # For `os.stat in os.supports_fd`.
    def __eq__(self, other: object) -> bool:
        return other is self or other is self._plain

    def __hash__(self) -> int:
        return hash(self._plain)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (_Module(self._plain.__module__), self._plain.__name__)


class _Module:
    def __init__(self, name: str) -> None:
        self._name = name

    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, (self._name,)


def hand_to(job: "JobFiles | None") -> None:
    global _job
    _job = job


def install() -> None:
    if isinstance(io.open, _Intercepted):
        return
    handlers: dict[Plain, Plain] = {
        builtins.open: _open,
        os.open: _open_descriptor,
        os.getcwd: lambda job, plain: job.overlay.seen_as(plain()),
        os.system: _start_program,
        os.listdir: _list,
        os.scandir: _list,
        os.rename: _rename,
        os.replace: _rename,
        os.link: _link,
        os.symlink: _link,
        os.mkdir: _changing("make_folder"),
    }
    handlers |= dict.fromkeys((os.stat, os.lstat, os.access, os.readlink, os.chdir, os.listxattr), _look)
    handlers |= dict.fromkeys((os.remove, os.unlink, os.rmdir), _changing("remove"))
    handlers |= dict.fromkeys((os.chmod, os.utime, os.truncate), _changing("alter"))
    wrappers = {id(plain): _Intercepted(plain, handler) for plain, handler in handlers.items()}
    holders = [cpython.pathlib_accessor()]
    holders += [module for name, module in sys.modules.items() if name not in ("posix", "_io")]
    for holder in holders:
        for name, value in list(getattr(holder, "__dict__", {}).items()):
            if id(value) in wrappers:
                setattr(holder, name, wrappers[id(value)])

    start = subprocess.Popen.__init__

    @functools.wraps(start)
    def start_noted(*arguments: Any, **options: Any) -> None:
        if _job is not None:
            _job.inputs.note_program()
        start(*arguments, **options)

    subprocess.Popen.__init__ = start_noted  # type: ignore[method-assign]


def install_for_savers() -> None:
    """These two open their files in C. Call it once PyTorch is imported."""
    import torch

    torch.save = torch.serialization.save = _saving(torch.save, "f")
    with contextlib.suppress(ImportError):
        library: Any = importlib.import_module("safetensors")
        library.serialize_file = _saving(library.serialize_file, "filename")


def _saving(plain: Plain, option: str) -> Any:
    @functools.wraps(plain)
    def save(*arguments: Any, **options: Any) -> Any:
        file = arguments[1] if len(arguments) > 1 else options.get(option)
        if _job is not None and not direct.depth and _is_path(file):
            file = _job.place_to_open(file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
            if len(arguments) > 1:
                arguments = (arguments[0], file, *arguments[2:])
            else:
                options[option] = file
        return plain(*arguments, **options)

    return save


def _is_path(value: object) -> bool:
    return isinstance(value, (str, bytes, os.PathLike))


def _open(job: "JobFiles", plain: Plain, /, file: Any, mode: str = "r", *rest: Any, **options: Any) -> Any:
    # An opener of the caller's own comes to os.open.
    is_read = mode in ("r", "rb", "rt")
    if not _is_path(file) or len(rest) > 5 or options.get("opener") or (is_read and job.passes_over(file)):
        return plain(file, mode, *rest, **options)
    return job.open(file, lambda opener: plain(file, mode, *rest, **{**options, "opener": opener}))


def _open_descriptor(job: "JobFiles", plain: Plain, /, path: Any, flags: int, *rest: Any, **options: Any) -> Any:
    return plain(job.place_to_open(path, flags, options.get("dir_fd")), flags, *rest, **options)


def _look(job: "JobFiles", plain: Plain, /, path: Any = None, *rest: Any, **options: Any) -> Any:
    return plain(job.place_to_look(path, options.get("dir_fd")) if _is_path(path) else path, *rest, **options)


def _list(job: "JobFiles", plain: Plain, /, path: Any = ".") -> Any:
    if not job.overlay.is_used or path is None:
        return plain(path)
    with direct:
        return job.overlay.list(plain, path)


def _changing(method: str) -> Plain:
    def change(job: "JobFiles", plain: Plain, /, path: Any, *rest: Any, **options: Any) -> Any:
        if not _is_path(path):
            return plain(path, *rest, **options)
        with direct:
            whole = job.overlay.whole(path, options.get("dir_fd"))
            if plain.__name__ in ("remove", "unlink", "truncate"):
                job.note_change(whole)
            act = getattr(job.overlay, method)
            return act(whole, lambda place: plain(job.overlay.spelled(path, whole, place), *rest, **options))

    return change


def _rename(job: "JobFiles", plain: Plain, /, src: Any, dst: Any, **options: Any) -> Any:
    with direct:
        source = job.overlay.whole(src, options.get("src_dir_fd"))
        target = job.overlay.whole(dst, options.get("dst_dir_fd"))
        job.note_change(source)
        job.note_change(target)
        return job.overlay.rename(source, target, lambda: plain(src, dst, **options))


def _link(job: "JobFiles", plain: Plain, /, src: Any, dst: Any, *rest: Any, **options: Any) -> Any:
    with direct:
        whole = job.overlay.whole(dst, options.get("dir_fd", options.get("dst_dir_fd")))
        place = job.overlay.for_writing(whole, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
        return plain(src, job.overlay.spelled(dst, whole, place), *rest, **options)


def _start_program(job: "JobFiles", plain: Plain, /, command: Any) -> Any:
    job.inputs.note_program()
    return plain(command)
