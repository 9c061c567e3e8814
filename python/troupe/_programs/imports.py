"""What is imported once, for all jobs."""

import contextlib
import importlib
import os
import re
import sys

from .._base import project_files
from .._base.collector import keeping_for_good
from .._base.errors import Misuse
from .._private_apis import cpython
from .._process import openmp
from .._script_files import intercept

_OLDEST_PYTORCH = (2, 5)


@keeping_for_good()
def import_all(preloads: list[str]) -> bool:
    """Returns whether a fork of this process can still use threads and CUDA."""
    intercept.install()
    _import_pytorch()
    from .._private_apis import probes, pytorch

    pytorch.import_compiler()
    # Jobs inherit the answers.
    probes.require(probes.Feature.TRAINING)
    for name in ("LIVENESS", "SEEDED_SET_UP", "EARLY_BREAK", "SPINNING", "GRAPH_SHAPES", "SHARED_IMPORTS"):
        probes.missing(probes.Feature[name])
    intercept.install_for_savers()
    importlib.import_module(".job", __package__)
    project_files.note_libraries()
    _leave_operators_at_exit()
    # Each job's first import would have to free these.
    sys.path_importer_cache.clear()
    threads = _listed("task")
    preload(preloads)
    return _can_still_fork(threads)


def preload(names: list[str]) -> None:
    for name in names:
        try:
            importlib.import_module(name)
        except (Exception, SystemExit) as error:
            what = f"task.preload names {name}, which {sys.executable} cannot import: {type(error).__name__}: {error}"
            raise Misuse(what, "install it there, or take it out of task.preload") from None


@keeping_for_good()
def import_for_later_jobs(statements: bytes) -> bool:
    """Returns the same."""
    threads = _listed("task")
    # A job that finds them missing makes them itself.
    with contextlib.suppress(Exception, SystemExit):
        importlib.import_module(".._process.leading_imports", __package__).import_in_server(statements)
    return _can_still_fork(threads)


def _import_pytorch() -> None:
    fix = "install PyTorch 2.5 or later there, or set task.python to an interpreter that has it"
    try:
        import torch
    except Exception as error:
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == "torch"
        what = "has no PyTorch" if is_absent else f"cannot import PyTorch: {type(error).__name__}: {error}"
        raise Misuse(f"{sys.executable} {what}", fix) from None
    openmp.leave_no_files()
    version = str(getattr(torch, "__version__", "0.0"))
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_PYTORCH:
        raise Misuse(f"{sys.executable} has PyTorch {version}, which is too old", fix)


def _leave_operators_at_exit() -> None:
    """PyTorch takes its operators back one by one, which costs each job's end 50 ms and changes nothing outside it."""
    for finalizer in cpython.pending_finalizers():
        if (found := finalizer.peek()) and isinstance(found[0], sys.modules["torch"].library.Library):
            finalizer.atexit = False


def _can_still_fork(threads: set[str]) -> bool:
    from .._devices import accelerator

    return _listed("task") <= threads and accelerator.started() is None and not _has_opened_gpu()


def _listed(folder: str) -> set[str]:
    return set(os.listdir(f"/proc/self/{folder}"))


def _has_opened_gpu() -> bool:
    """Even torch.cuda.is_available() starts the driver, which does not survive a fork."""
    files = (os.path.realpath(f"/proc/self/fd/{one}") for one in _listed("fd"))
    return any(file.startswith(("/dev/nvidia", "/dev/kfd")) for file in files)
