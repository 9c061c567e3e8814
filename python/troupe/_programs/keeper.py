"""A job's parent. It ends all that the job has started, however the job ends, and as soon as its worker does."""

import contextlib
import os
import select
import signal
import socket
import sys
from typing import NoReturn

from .._base.leaving import leave
from .._process import descendants
from .._protocol.link import Link
from . import bootstrap


def keep(worker: Link, tell_server: socket.socket | None, preloads: list[str]) -> NoReturn:
    """With no server to tell of its imports, the job cannot be a fork, and starts afresh."""
    # Out of the server's group, which is killed with the server.
    os.setpgid(0, 0)
    request = worker.receive()
    if request is None or request["type"] != "fork":
        leave(0)
    # The lifeline stays open until this process has ended.
    own, lifeline = worker.descriptors[:4], worker.descriptors[4:]
    descendants.adopt_orphans()
    keeper, job = os.getpid(), os.fork()
    if job == 0:
        worker.socket.close()
        for descriptor in lifeline:
            os.close(descriptor)
        os.environ.update(request["env"])
        _become_job(keeper, own, tell_server, preloads)
    # On both sides, since either may come first.
    with contextlib.suppress(OSError):
        os.setpgid(job, job)
    for descriptor in own:
        os.close(descriptor)
    descendants.name_process("troupe-keeper")
    try:
        worker.send({"type": "forked", "pid": job, "keeper": keeper}, or_leave=False)
        _wait(job, worker)
    finally:
        # Before the reaping, while the id cannot belong to another process.
        for kill in (os.kill, os.killpg):
            with contextlib.suppress(ProcessLookupError):
                kill(job, signal.SIGKILL)
        code = descendants.reap(job)
        descendants.end_children()
    worker.send({"type": "exited", "code": code}, or_leave=False)
    leave(0)


def _wait(job: int, worker: Link) -> None:
    """Until the job has ended, or the worker has closed its end."""
    watch = descendants.ChildWatch()
    while (child := watch.ended()) != job:
        if child is not None:
            descendants.reap(child)
        elif worker.socket in select.select([worker.socket, watch], [], [])[0]:
            return


def _become_job(
    keeper: int, descriptors: list[int], tell_server: socket.socket | None, preloads: list[str]
) -> NoReturn:
    from .._private_apis import pytorch
    from .job import run_job

    os.setpgid(0, 0)
    descendants.die_with_parent()
    if os.getppid() != keeper:
        leave(1)
    link, control, snapshot, output = descriptors
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    if tell_server is not None and not pytorch.is_in_bad_fork():
        run_job(link, control, snapshot, tell_server)
    for descriptor in (link, control, snapshot):
        os.set_inheritable(descriptor, True)
    arguments = ["fresh_job", str(link), str(control), str(snapshot), *preloads]
    os.execv(sys.executable, [sys.executable, bootstrap.FILE, *arguments])
