"""A child that a job starts by `spawn` or `forkserver`. It gets this package, troupe.job and the pinned inputs."""

import dataclasses
from multiprocessing import forkserver
from typing import Any

from .._base.host import JobFacts
from .._private_apis import cpython
from .._process import children, script, stacks
from .._protocol.frames import Start
from .._script_files import intercept
from .._script_files.job_files import JobFiles
from .._session import session
from . import bootstrap


class _Entry:
    """Runs its code when it is unpickled."""

    def __init__(self, code: str) -> None:
        self._code = code

    def __reduce__(self) -> tuple[Any, ...]:
        return exec, (self._code, {})


def prepare(start: Start) -> None:
    """`start` is read when a child is started, and so may change."""
    load = f"import runpy; runpy.run_path({bootstrap.FILE!r})['load_package']()\nfrom troupe._programs import spawned\n"
    job = dataclasses.asdict(session.current().job)
    cpython.hand_to_spawned_children(lambda: _Entry(f"{load}spawned.enter({job!r}, {start!r})"))
    # By default it would import the live script.
    forkserver.set_forkserver_preload(["torch"])


def enter(job: dict[str, Any], start: Start) -> None:
    session.start(JobFacts(**job))
    children.hear_only_the_job()
    stacks.offer_as_parent_does()
    intercept.install()
    files = JobFiles(start["directory"], start["dir"], mirror=start["mirror"])
    files.read_pinned(start["code_root"], start["code_copy"])
    intercept.hand_to(files)
    prepare(start)
    cpython.run_spawned_main_by(script.run_as_spawned_main)
