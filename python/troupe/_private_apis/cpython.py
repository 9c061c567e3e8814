"""The private parts of CPython and its standard library that troupe uses. probes.py checks each."""

import argparse
import atexit
import contextlib
import ctypes
import operator
import os
import random
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, FrameType, WrapperDescriptorType
from typing import Any

_LONG_LIST = 256
_C_LIBRARY = ctypes.PyDLL(None)


def caller_frame(levels_up: int = 0) -> FrameType:
    """That of the function which calls this, or one so many above it."""
    return sys._getframe(levels_up + 1)


def frames_of_threads() -> list[FrameType]:
    """The innermost of each."""
    return list(sys._current_frames().values())


class MainThreadProbe:
    """Tells whether the main thread runs Python code, by a call that it makes between two instructions, in C."""

    def __init__(self) -> None:
        # A sigset_t, which that call empties. It is never freed, since a call may be pending when this object goes.
        self._flag = (ctypes.c_char * 128)()
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._flag))

    def has_moved(self) -> bool:
        """Since the last time that this was true."""
        if self._flag.raw[0]:
            return False
        self._flag.raw = b"!"
        if ctypes.pythonapi.Py_AddPendingCall(_C_LIBRARY.sigemptyset, self._flag) != 0:
            self._flag.raw = b"\0"
        return True


def write_locals(frame: FrameType, values: dict[str, Any]) -> None:
    variables = frame.f_locals
    code = frame.f_code
    variables.update(
        {name: values[name] for name in values.keys() & {*code.co_varnames, *code.co_cellvars, *code.co_freevars}}
    )
    if sys.version_info < (3, 13):
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))


def is_written_in_python(kind: type) -> bool:
    """Whether this class itself, apart from its bases, keeps nothing in C."""
    on_heap, immutable = 1 << 9, 1 << 8
    makers = (vars(kind).get(name) for name in ("__new__", "__init__"))
    in_c = any(type(maker) in (BuiltinFunctionType, WrapperDescriptorType) for maker in makers)
    return kind.__flags__ & (on_heap | immutable) == on_heap and not in_c


def own_memory(value: object) -> bytes:
    """The fields of an object in C, without its count of references."""
    return ctypes.string_at(id(value) + object.__basicsize__, type(value).__basicsize__ - object.__basicsize__)


def have_same_items(one: list[Any], other: list[Any]) -> bool:
    """By identity, for two of one length. It compares their addresses as memory, which is twenty times as fast."""
    if len(one) < _LONG_LIST:
        return all(map(operator.is_, one, other))
    size = ctypes.sizeof(ctypes.c_void_p)
    first, second = (ctypes.c_void_p.from_address(id(items) + list.__basicsize__ - 2 * size) for items in (one, other))
    # It keeps the interpreter's lock, so no other thread can move them meanwhile.
    return not _C_LIBRARY.memcmp(first, second, ctypes.c_size_t(size * min(len(one), len(other))))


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
