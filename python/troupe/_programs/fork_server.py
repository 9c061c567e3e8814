"""A machine's fork server: it imports PyTorch once, and forks a keeper for each job. It never touches CUDA."""

import os
import select
import socket
import traceback
from typing import NoReturn

from .._base.errors import Misuse, shortened
from .._base.leaving import leave
from .._private_apis import cpython
from .._process import descendants
from .._protocol.link import Link
from . import imports, keeper

_MAX_TOLD_BYTES = 64 << 10


def main(descriptor: int, preloads: list[str]) -> NoReturn:
    descendants.die_with_parent()
    link = Link(descriptor)
    try:
        can_fork = imports.import_all(preloads)
    except Misuse as mistake:
        link.send({"type": "unusable", "text": shortened(str(mistake)), "was_killed": False})
        leave(2)
    link.send({"type": "started"})
    # What later imports print, the job that made them first has printed.
    with open(os.devnull, "wb") as nowhere:
        for stream in (1, 2):
            os.dup2(nowhere.fileno(), stream)
    _Server(link, preloads, can_fork).serve()
    # Imports leave temporary folders to these.
    cpython.run_exit_functions()
    leave(0)


class _Server:
    def __init__(self, link: Link, preloads: list[str], can_fork: bool) -> None:
        self._link, self._preloads, self._can_fork = link, preloads, can_fork
        # On which jobs tell of the imports that later ones can share.
        self._hearing, self._telling = socket.socketpair(type=socket.SOCK_DGRAM)
        self._keepers: set[int] = set()
        descendants.adopt_orphans()
        self._watch = descendants.ChildWatch()

    def serve(self) -> None:
        """Until the other end of its socket is closed. Its jobs go on without it."""
        while True:
            ready, _, _ = select.select([self._hearing, self._link.socket, self._watch], [], [])
            self._reap()
            # Imports first, so that a job which waits does not make them again.
            if self._hearing in ready:
                statements = self._hearing.recv(_MAX_TOLD_BYTES)
                self._can_fork = self._can_fork and (not statements or imports.import_for_later_jobs(statements))
            elif self._link.socket in ready:
                if self._link.receive() is None:
                    return
                self._fork_keeper(*self._link.descriptors)

    def _fork_keeper(self, worker: int) -> None:
        if pid := os.fork():
            self._keepers.add(pid)
            os.close(worker)
            return
        try:
            self._watch.close()
            self._hearing.close()
            self._link.socket.close()
            keeper.keep(Link(worker), self._telling if self._can_fork else None, self._preloads)
        except BaseException:
            traceback.print_exc()
        leave(1)

    def _reap(self) -> None:
        while (child := self._watch.ended()) is not None:
            was_keeper = child in self._keepers
            self._keepers.discard(child)
            # One that was killed has left its job's processes to this one.
            if descendants.reap(child) != 0 and was_keeper:
                descendants.end_children(spared=self._keepers)
