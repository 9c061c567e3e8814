"""A job's process, from the fork to its end."""

import io
import os
import socket
import sys
import traceback
from collections.abc import Callable
from typing import NoReturn

import torch

from .._base import errors
from .._base.errors import Failure, Misuse
from .._base.host import JobFacts
from .._base.leaving import leave
from .._data_position import worker_states
from .._determinism import kernels
from .._determinism.seeds import seed_script
from .._determinism.unseeded import seed_the_unseeded
from .._distributed.rendezvous import open_store
from .._frameworks import attach
from .._frameworks.setting import Setting
from .._frameworks.watcher import Stopped
from .._private_apis import ddp, probes
from .._process import children, early_variables, failures, script, stacks, vitals
from .._process.shutdown import wind_up
from .._protocol.link import Link
from .._session import accounts
from .._session import session as sessions
from .._session.session import Session
from .._session.supervised import Supervised
from . import spawned

# Many scripts would take them for their rank and their world's size.
_SLURMS_RANKS = ("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NTASKS")


def run_job(
    worker: int,
    control: int,
    snapshot: int,
    tell_server: socket.socket | None,
    preload: Callable[[], None] = lambda: None,
) -> NoReturn:
    children.shield_from_stop_signals()
    for descriptor in (control, snapshot):
        os.set_inheritable(descriptor, False)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True)
    stacks.offer(control)
    link = Link(worker)
    start = link.receive()
    if start is None or start["type"] != "start":
        leave(1)
    try:
        store = open_store(start["store"], start, link) if start["store"] else None
    except Misuse as mistake:
        link.send(accounts.failed(mistake))
        leave(2)
    supervised = Supervised(link, start, control, snapshot)
    job = JobFacts(
        start["job"], start["trial"], start["rank"], start["is_main"], start["id"], start["seed"], start["dir"]
    )
    session = sessions.start(job, supervised)
    alarm = children.Alarm()
    error = watcher = None
    try:
        for name in _SLURMS_RANKS:
            os.environ.pop(name, None)
        vitals.watch(supervised.control, start["hang_timeout_secs"], supervised.warn)
        preload()
        spawned.prepare(start)
        early = early_variables.take_back(start["before_early"])
        if start["deterministic"]:
            kernels.prepare_libraries()
        usual_threads = None if early_variables.sets_threads(early) else torch.get_num_threads()
        if usual_threads is not None:
            torch.set_num_threads(start["threads"])
        if start["rights"] == "none":
            worker_states.note_rows()
        seed_script(start["seed"])
        seed_the_unseeded(start["seed"], start["rank"], supervised.warn)
        if store is not None and start["replicas"] > 1:
            supervised.meet_replicas(store)
            ddp.fix_buckets()
        if not probes.allows(probes.Feature.SHARED_IMPORTS, supervised.warn):
            tell_server = None
        os.chdir(start["directory"])
        os.environ["PWD"] = start["directory"]
        watcher = attach.to_script(Setting(start, supervised, usual_threads))
        supervised.watch_top(early)
        if start["module"]:
            script.run_module(start["module"], start["args"])
        else:
            script.run_file(start["file"], start["args"], tell_server, has_replicas=store is not None)
    except BaseException as raised:
        error = raised
    if supervised.is_forked:
        _end_forked_child(error)
    if watcher is not None and (error is None or (isinstance(error, SystemExit) and error.code in (None, 0))):
        watcher.end()
    if (
        failure := errors.in_child_process() if alarm.has_rung() else _failure_of(session, supervised, error)
    ) is not None:
        supervised.fail(failure)
    supervised.finish()


def _failure_of(session: Session, supervised: Supervised, error: BaseException | None) -> BaseException | None:
    """None if the script has ended as it should."""
    if isinstance(error, Stopped):
        error = None
    if isinstance(error, SystemExit):
        error = failures.cause_of_exit(error) or error
    if error is not None and not isinstance(error, SystemExit):
        return error
    if session.has_ended:
        if session.declared.scorers:
            return errors.never_run(next(iter(session.declared.scorers)))
        wind_up()
        is_bad = error is not None and error.code not in (None, 0)
        return Failure(failures.exit_mistake(error, "after the loop").args[0]) if error and is_bad else None
    if not session.has_begun:
        return failures.exit_mistake(error, "before the loop") if error else failures.no_loop_mistake()
    mistake = failures.exit_mistake(error, "inside the loop") if error else errors.left_early()
    # A script that gives up on a NaN has met a bad step, and so has one that caught what the NaN raised.
    return Failure(str(mistake)) if supervised.non_finite() else mistake


def _end_forked_child(error: BaseException | None) -> NoReturn:
    """A child of os.fork() that has run to the script's end is no news for the worker."""
    status = 0 if error is None else 1
    if isinstance(error, SystemExit) and isinstance(error.code, int | None):
        status = error.code or 0
    elif error is not None:
        traceback.print_exception(error)
    leave(status)
