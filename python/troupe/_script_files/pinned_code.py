"""Imports the project's source as it was when the command began."""

import importlib.util
import linecache
import os
import sys
import types
from collections.abc import Callable
from importlib import machinery
from typing import Any

from .._base.blame import acts_for_script
from .._base.project_files import is_own
from .intercept import direct

_LOADERS = (
    (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
    (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
    (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
)
_roots: list[str] = []
_copy = _mirror = ""
_on_import: Callable[[str], None] | None = None


def read_from_copy(root: str, copy: str, mirror: str = "") -> None:
    """With neither `root` nor `copy`, the files are read where they are."""
    global _copy, _mirror
    _copy, _mirror = copy, mirror
    _roots[:] = [os.path.join(one, "") for one in (os.path.abspath(root), os.path.realpath(root))] if copy else []
    sys.path_importer_cache.clear()


def copy_folder() -> str:
    return _copy


def watch_imports(on_import: Callable[[str], None]) -> None:
    """It hears of each of the project's files."""
    global _on_import
    is_watching, _on_import = _on_import is not None, on_import
    if is_watching:
        return
    loader: Any = machinery.SourceFileLoader
    get_code, get_data = loader.get_code, loader.get_data

    def copied_code(self: Any, name: str) -> Any:
        # Cached bytecode belongs to the live file.
        is_projects = is_own(self.path) or copied_file(self.path)
        return compile_source(self.get_filename(name)) if is_projects else get_code(self, name)

    # On the class, for scripts that make their own loader with spec_from_file_location().
    loader.get_code = copied_code
    loader.get_data = lambda self, path: get_data(self, copied_file(path) or path)
    sys.path_hooks.insert(0, _finder_for)
    sys.path_importer_cache.clear()


def source_of(path: str) -> bytes:
    with direct:
        if _on_import is not None and path.endswith(".py"):
            _on_import(os.path.abspath(path))
        with open(copied_file(path) or path, "rb") as file:
            return file.read()


@acts_for_script
def compile_source(path: str) -> types.CodeType:
    source = source_of(path)
    code = compile(source, path, "exec", dont_inherit=True)
    # For tracebacks, and for TorchScript and Triton, which compile from inspect.getsource(). An entry with no time is
    # never checked against the file.
    lines = [f"{line}\n" for line in importlib.util.decode_source(source).removesuffix("\n").split("\n")]
    linecache.cache[path] = (len(source), None, lines, path)
    return code


def _in_copy(path: str) -> str | None:
    if not _roots:
        return None
    with direct:
        for resolve in (os.path.abspath, os.path.realpath):
            resolved = os.path.join(resolve(path), "")
            for root in _roots:
                if resolved.startswith(root):
                    return os.path.normpath(os.path.join(_copy, resolved[len(root) :]))
        return f"{_copy}/.elsewhere{os.path.abspath(path).removeprefix(_mirror)}"


def copied_file(path: str) -> str | None:
    copied = _in_copy(path)
    with direct:
        return copied if copied and os.path.isfile(copied) else None


class _Finder(machinery.FileFinder):
    """Also finds the files that have been deleted."""

    def find_spec(self, fullname: str, target: types.ModuleType | None = None) -> machinery.ModuleSpec | None:
        live = super().find_spec(fullname, target)
        if live is not None and isinstance(live.loader, machinery.ExtensionFileLoader):
            return live
        base = os.path.join(os.path.abspath(self.path), fullname.rpartition(".")[2])
        for path, folders in ((os.path.join(base, "__init__.py"), [base]), (f"{base}.py", None)):
            if copied_file(path):
                loader = machinery.SourceFileLoader(fullname, path)
                return importlib.util.spec_from_file_location(
                    fullname, path, loader=loader, submodule_search_locations=folders
                )
        if live is None and os.path.isdir(_in_copy(base) or ""):
            live = machinery.ModuleSpec(fullname, None)
            live.submodule_search_locations = [base]
        return live


def _finder_for(folder: str) -> _Finder:
    if not os.path.isdir(_in_copy(folder or ".") or ""):
        raise ImportError("not in the code snapshot")
    return _Finder(folder, *_LOADERS)
