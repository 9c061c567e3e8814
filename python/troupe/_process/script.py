"""Runs the user's script as `python` would, from its pinned copy."""

import builtins
import importlib.util
import os
import socket
import sys
import types
from importlib import machinery
from typing import Any

from .._base.blame import acts_for_script
from .._base.errors import Misuse
from .._script_files.pinned_code import compile_source, copied_file, source_of
from . import leading_imports

# A module that is dropped loses its globals, and the one that started this process is still running.
_replaced_mains: list[types.ModuleType] = []


def run_file(path: str, arguments: list[str], tell_server: socket.socket | None, has_replicas: bool) -> None:
    """As `python PATH` does."""
    sys.argv = [path, *arguments]
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    if not (copied_file(path) or os.path.isfile(path)):
        raise Misuse(f"there is no script at {path}", "check task.file")
    main = _new_main("__main__", __file__=path, __loader__=machinery.SourceFileLoader("__main__", path))
    code = compile_source(path)
    if tell_server is not None:
        leading_imports.import_and_tell(source_of(path), path, vars(main), tell_server, has_replicas)
    exec(code, vars(main))


@acts_for_script
def run_module(name: str, arguments: list[str]) -> None:
    """As `python -m NAME` does."""
    sys.argv = ["-m", *arguments]
    sys.path.insert(0, os.getcwd())
    main = _new_main("__main__")
    spec = _find_module(name)
    if spec.submodule_search_locations is not None:
        spec = _find_module(f"{name}.__main__")
    sys.argv[0] = spec.origin
    vars(main).update(__file__=spec.origin, __loader__=spec.loader, __package__=spec.parent, __spec__=spec)
    exec(spec.loader.get_code(spec.name), vars(main))


def run_as_spawned_main(path: str) -> None:
    main = sys.modules["__mp_main__"] = _new_main("__mp_main__", __file__=path)
    exec(compile_source(path), vars(main))


def _find_module(name: str) -> Any:
    try:
        spec = importlib.util.find_spec(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        spec = None
    if spec is None:
        raise Misuse(f"there is no module {name} in {os.getcwd()} or in the environment", "check task.module")
    return spec


def _new_main(name: str, **attributes: Any) -> types.ModuleType:
    main = types.ModuleType(name)
    vars(main).update(__builtins__=builtins, __cached__=None, __annotations__={}, **attributes)
    _replaced_mains.append(sys.modules["__main__"])
    sys.modules["__main__"] = main
    # multiprocessing made this alias when it was imported, and finds the script's classes through it.
    if "__mp_main__" in sys.modules:
        sys.modules["__mp_main__"] = main
    return main
