"""The private parts of CPython and its standard library that troupe uses. probes.py checks each."""

import argparse
import atexit
import contextlib
import os
import random
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any


def caller_frame(levels_up: int = 0) -> FrameType:
    """That of the function which calls this, or one so many above it."""
    return sys._getframe(levels_up + 1)


def global_generator() -> random.Random:
    """The one behind `random.random()`."""
    generator: random.Random = vars(random)["_inst"]
    return generator


def wait_for_threads() -> None:
    threading._shutdown()  # type: ignore[attr-defined]


def run_exit_functions() -> None:
    atexit._run_exitfuncs()


def pending_finalizers() -> list[Any]:
    return list(getattr(weakref.finalize, "_registry", ()))


def actions_of(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    return parser._actions


def pathlib_accessor() -> object:
    """The class in which Python 3.10's pathlib keeps the functions of `os`. Later ones have none."""
    return getattr(sys.modules.get("pathlib"), "_NormalAccessor", None)


def in_each_multiprocessing_fork(call: Callable[[], None]) -> None:
    from multiprocessing import util

    # It holds the first argument weakly.
    util.register_after_fork(call, lambda held: held())


def hand_to_spawned_children(entry: Callable[[], object]) -> None:
    """What `entry` gives is unpickled in each child of `spawn` and `forkserver`, before that imports the script."""
    from multiprocessing import spawn

    usual = spawn.get_preparation_data
    spawn.get_preparation_data = lambda name: {**usual(name), "troupe": entry()}


def run_spawned_main_by(run: Callable[[str], None]) -> None:
    from multiprocessing import spawn

    spawn._fixup_main_from_path = run  # type: ignore[attr-defined]


@contextlib.contextmanager
def noting_variables() -> Iterator[set[tuple[str, str]]]:
    """Gives each environment variable that is read meanwhile, with the module that has read it."""
    read: set[tuple[str, str]] = set()
    plain: Any = type(os.environ)

    def get(environment: object, name: str) -> Any:
        frame = caller_frame(1)
        while frame.f_back and frame.f_globals.get("__name__") in ("os", "collections.abc", "_collections_abc"):
            frame = frame.f_back
        read.add((name, frame.f_globals.get("__name__", "")))
        return plain.__getitem__(environment, name)

    os.environ.__class__ = type(plain.__name__, (plain,), {"__getitem__": get})
    try:
        yield read
    finally:
        os.environ.__class__ = plain
