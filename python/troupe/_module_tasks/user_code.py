"""Imports the user's files, and forgets them before the next job."""

import gc
import importlib
import importlib.util
import json
import os
import shutil
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from .._base.project_files import package_versions
from .._script_files import intercept
from .._script_files.job_files import JobFiles
from .seeding import seed_all

_OWN_FOLDER = str(Path(__file__).parents[1])
_folders: list[Path] = []
_loaded: dict[Path, ModuleType] = {}
_files = JobFiles(os.curdir)
_default_dtype = torch.get_default_dtype()


def user_modules() -> dict[str, ModuleType]:
    """Modules imported from beside the user's files, but not those of an environment that is kept there."""
    return dict(_user_modules())


def _user_modules() -> Iterator[tuple[str, ModuleType]]:
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
        if not isinstance(file, str) or not file.endswith(".py"):
            continue
        top = name.partition(".")[0]
        if module in _loaded.values() or any(
            file == f"{folder}/{top}.py" or file.startswith(f"{folder}/{top}/") for folder in _folders
        ):
            yield name, module


def forget_user_modules() -> None:
    if not _folders:
        return
    for name in user_modules():
        del sys.modules[name]
    sys.path[:] = [entry for entry in sys.path if Path(entry) not in _folders]
    _folders.clear()
    _loaded.clear()
    importlib.invalidate_caches()
    torch.set_default_dtype(_default_dtype)
    gc.collect()


def pin_code(root: str, copy: str) -> None:
    """At the start of each job."""
    global _files
    _files = JobFiles(os.curdir)
    _files.read_pinned(root, copy)
    intercept.hand_to(_files)


def inputs_used() -> str:
    read, written = _files.inputs.take_unreported()
    used = {"read": read, "written": written, "packages": package_versions()}
    return json.dumps(used, ensure_ascii=False).encode(errors="replace").decode()


def code_files() -> list[str]:
    return sorted({str(module.__file__) for module in user_modules().values()})


def describe(error: BaseException) -> bytes:
    """The traceback, without troupe's own frames."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(("<", _OWN_FOLDER))]
    return "".join(report.format()).rstrip().encode(errors="backslashreplace")


def interpreter_doubt() -> str:
    """Why the packages of TROUPE_PYTHON are not the ones in use, or ""."""
    named = os.environ.get("TROUPE_PYTHON")
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    if not named or (Path(shutil.which(named) or named).parent.parent / f"lib/python{version}").is_dir():
        return ""
    return (
        f"TROUPE_PYTHON = {named} is no Python {version}, which module tasks run in, so its packages are not used; "
        "make a virtual environment from troupe's own Python, or write a script, which runs in any"
    )


def callable_in(file: str, name: str) -> Callable[..., Any]:
    module = _import(Path(file))
    found: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(found):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        raise LookupError(f"{file} defines no `{name}`; it defines: {', '.join(own) or 'nothing'}")
    return found


def _import(file: Path) -> ModuleType:
    if file in _loaded:
        return _loaded[file]
    if file.parent not in _folders:
        _folders.append(file.parent)
        sys.path.insert(0, str(file.parent))
    known = sys.modules.get(file.stem)
    if known is not None and getattr(known, "__file__", None) == str(file):
        return known
    # A file named like a module that is already in use, such as code.py, must not replace it.
    name = file.stem if known is None else f"troupe_task_{len(_loaded)}_{file.stem}"
    spec = importlib.util.spec_from_file_location(name, file)
    if spec is None or spec.loader is None:
        raise ImportError(f"{file} is not a Python file")
    module = _loaded[file] = sys.modules[name] = importlib.util.module_from_spec(spec)
    seed_all(0)  # What the file draws as it is imported has to be the same in every job.
    spec.loader.exec_module(module)
    return module
