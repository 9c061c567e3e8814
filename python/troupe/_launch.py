"""A job's process, from the fork to its end."""

import io
import os
import sys
import traceback
from typing import NoReturn

import torch

from . import _children, _code, _ddp, _early_variables, _failures, _kernels, _loop, _misuse
from ._ending import wind_up
from ._frames import Link, flush_output
from ._job import job
from ._misuse import Misuse
from ._seeds import seed_script
from ._store import open_store
from ._supervised import Supervised


def run_job(socket: int, control: int, snapshot: int) -> NoReturn:
    _children.shield_from_stop_signals()
    for descriptor in (control, snapshot):
        os.set_inheritable(descriptor, False)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True)
    link = Link(socket)
    start = link.receive()
    if start is None:
        os._exit(1)
    try:
        store = open_store(start, link) if start["store"] else None
    except Misuse as mistake:
        link.send("failed", kind="misuse", text=str(mistake))
        os._exit(2)
    job.name, job.trial, job.rank, job.is_main = start["job"], start["trial"], start["rank"], start["is_main"]
    job.id, job.seed, job._dir = start["id"], start["seed"], start["dir"]
    alarm = _children.Alarm()
    _children.prepare_spawned(start)
    early = _early_variables.take_back(start["before_early"])
    if start["deterministic"]:
        _kernels.prepare_libraries()
    if not _early_variables.sets_threads(early):
        torch.set_num_threads(start["threads"])
    seed_script(start["seed"])
    supervised = _loop.supervisor = Supervised(link, start, control, snapshot)
    _misuse.handler = supervised.refuse
    error = None
    try:
        if store is not None and start["replicas"] > 1:
            supervised.meet_replicas(store)
            _ddp.fix_buckets()
        os.chdir(start["directory"])
        os.environ["PWD"] = start["directory"]
        supervised.watch_top(early)
        if start["module"]:
            _code.run_module(start["module"], start["args"])
        else:
            _code.run_file(start["file"], start["args"])
    except BaseException as raised:
        error = raised
    if supervised.is_forked:
        _end_forked_child(error)
    if alarm.has_rung():
        supervised.refuse(_misuse.in_child_process())
    _report_end(supervised, error)


def _report_end(supervised: Supervised, error: BaseException | None) -> NoReturn:
    if isinstance(error, SystemExit):
        error = _failures.cause_of_exit(error) or error
    if isinstance(error, Misuse):
        supervised.refuse(error)
    if error is not None and not isinstance(error, SystemExit):
        if mistake := _failures.shared_memory_mistake(error):
            supervised.refuse(mistake)
        supervised.fail("error", _failures.describe(error))
    if supervised.has_ended:
        wind_up()
        if error is not None and error.code not in (None, 0):
            supervised.fail("error", _failures.exit_mistake(error, "after the loop").args[0])
        supervised.finish()
    if not supervised.has_begun:
        supervised.refuse(_failures.exit_mistake(error, "before the loop") if error else _failures.no_loop_mistake())
    mistake = _failures.exit_mistake(error, "inside the loop") if error else _misuse.left_early()
    # A script that gives up on a NaN has met a bad step, and so has one that caught what the NaN raised.
    supervised.fail("error" if supervised.non_finite() else "misuse", str(mistake))


def _end_forked_child(error: BaseException | None) -> NoReturn:
    """A child of os.fork() that has run to the script's end is no news for the worker."""
    status = 0 if error is None else 1
    if isinstance(error, SystemExit) and isinstance(error.code, int | None):
        status = error.code or 0
    elif error is not None:
        traceback.print_exception(error)
    flush_output()
    os._exit(status)
