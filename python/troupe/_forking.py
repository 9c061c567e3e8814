"""The fork server: it imports PyTorch once, and gives each job a clean copy of itself. It never touches CUDA."""

import atexit
import contextlib
import ctypes
import importlib
import os
import re
import select
import signal
import sys
import traceback
import weakref
from collections.abc import Iterator
from typing import NoReturn

from . import _environment, _failures, _openmp
from ._collector import keeping_for_good
from ._files import intercept
from ._frames import Link, flush_output
from ._misuse import Misuse

_OLDEST_PYTORCH = (2, 5)
_PR_SET_PDEATHSIG = 1
# The first argument of a job that could not be forked. Its three descriptors follow.
_AFRESH = "--job"


def main(socket: int, arguments: list[str]) -> NoReturn:
    if arguments[:1] == [_AFRESH]:
        with keeping_for_good():
            _import_all(arguments[4:])
        _run_job([int(descriptor) for descriptor in arguments[1:4]])
    link = Link(socket)
    try:
        with keeping_for_good():
            can_fork = _import_all(arguments)
    except Misuse as mistake:
        link.send("failed", kind="misuse", text=_failures.shortened(str(mistake)))
        os._exit(2)
    link.send("started")
    while (frame := link.receive()) is not None:
        flush_output()
        hearing, telling = os.pipe()
        server, pid = os.getpid(), os.fork()
        if pid == 0:
            try:
                os.close(hearing)
                _become_job(link, server, frame["env"], telling if can_fork else None, arguments)
            except BaseException:
                traceback.print_exc()
            os._exit(1)
        # On both sides, since either may come first.
        with contextlib.suppress(OSError):
            os.setpgid(pid, pid)
        for descriptor in [*link.descriptors, telling]:
            os.close(descriptor)
        link.send("forked", pid=pid)
        for statements in _wait(pid, link, hearing):
            can_fork = _import_for_later_jobs(statements)
        os.close(hearing)
        # Before the reaping, while the id cannot belong to another process.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)
        link.send("exited", code=os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    # Imports leave temporary folders to these. A full exit would wait for a preload's threads.
    atexit._run_exitfuncs()
    os._exit(0)


def _import_all(preloads: list[str]) -> bool:
    """Returns whether a fork of this process can still use threads and CUDA."""
    fix = "install PyTorch 2.5 or later there, or set task.python to an interpreter that has it"
    intercept.install()
    try:
        import torch
    except Exception as error:
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == "torch"
        what = "has no PyTorch" if is_absent else f"cannot import PyTorch: {type(error).__name__}: {error}"
        raise Misuse(f"{sys.executable} {what}", fix) from None
    _openmp.leave_no_files()
    version = str(getattr(torch, "__version__", "0.0"))
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_PYTORCH:
        raise Misuse(f"{sys.executable} has PyTorch {version}, which is too old", fix)
    # The first optimizer imports Dynamo, which takes almost as long as PyTorch does.
    with contextlib.suppress(Exception):
        importlib.import_module("torch._dynamo")
    intercept.install_for_savers()
    importlib.import_module("troupe._launch")
    _environment.note_libraries()
    _leave_operators_at_exit()
    # Each job's first import would have to free these.
    sys.path_importer_cache.clear()
    threads = _listed("task")
    for name in preloads:
        try:
            importlib.import_module(name)
        except (Exception, SystemExit) as error:
            what = f"task.preload names {name}, which {sys.executable} cannot import: {type(error).__name__}: {error}"
            raise Misuse(what, "install it there, or take it out of task.preload") from None
    return _can_still_fork(threads)


def _leave_operators_at_exit() -> None:
    """PyTorch takes its operators back one by one, which costs each job's end 50 ms and changes nothing outside it."""
    for finalizer in list(getattr(weakref.finalize, "_registry", ())):
        if (found := finalizer.peek()) and isinstance(found[0], sys.modules["torch"].library.Library):
            finalizer.atexit = False


def _import_for_later_jobs(statements: bytes) -> bool:
    threads = _listed("task")
    # A job that finds them missing makes them itself.
    with keeping_for_good(), contextlib.suppress(Exception, SystemExit):
        exec(statements, {})
    return _can_still_fork(threads)


def _can_still_fork(threads: set[str]) -> bool:
    return _listed("task") <= threads and not sys.modules["torch"].cuda.is_initialized() and not _has_opened_gpu()


def _listed(folder: str) -> set[str]:
    return set(os.listdir(f"/proc/self/{folder}"))


def _has_opened_gpu() -> bool:
    """Even torch.cuda.is_available() starts the driver, which does not survive a fork."""
    return any(
        os.path.realpath(f"/proc/self/fd/{one}").startswith(("/dev/nvidia", "/dev/kfd")) for one in _listed("fd")
    )


def _become_job(link: Link, server: int, env: dict[str, str], pipe: int | None, preloads: list[str]) -> NoReturn:
    """With no pipe to tell the server of its imports, it has to start afresh."""
    os.environ.update(env)
    os.setpgid(0, 0)
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != server:
        os._exit(1)
    link.socket.close()
    *descriptors, output = link.descriptors
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    if pipe is not None and not sys.modules["torch"].cuda._is_in_bad_fork():
        from . import _leading_imports

        _leading_imports.pipe = pipe
        _run_job(descriptors)
    for descriptor in descriptors:
        os.set_inheritable(descriptor, True)
    script = os.path.join(os.path.dirname(__file__), "_server.py")
    os.execv(sys.executable, [sys.executable, script, _AFRESH, *map(str, descriptors), *preloads])


def _run_job(descriptors: list[int]) -> NoReturn:
    from ._launch import run_job

    run_job(*descriptors)


def _wait(pid: int, link: Link, hearing: int) -> Iterator[bytes]:
    """Until the job has ended or the worker is gone, with what the job tells. conda's Python has no pidfd_open."""
    reading, writing = os.pipe2(os.O_NONBLOCK)
    signal.signal(signal.SIGCHLD, lambda number, frame: None)
    signal.set_wakeup_fd(writing, warn_on_full_buffer=False)
    poll = select.poll()
    poll.register(reading, select.POLLIN)
    poll.register(hearing, select.POLLIN)
    # Not POLLIN: the worker may send the next request before it has heard of this job's end.
    poll.register(link.socket, select.POLLRDHUP)
    while os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None:
        ready = dict(poll.poll())
        if link.socket.fileno() in ready:
            break
        if reading in ready:
            os.read(reading, 4096)
        if hearing in ready:
            poll.unregister(hearing)
            if statements := os.read(hearing, select.PIPE_BUF):
                yield statements
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.close(reading)
    os.close(writing)
