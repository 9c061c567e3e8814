"""Tells the project's own files from those of Python, its packages and troupe."""

import contextlib
import functools
import os
import sys
import sysconfig

PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_LIBRARY = tuple(
    {os.path.join(sysconfig.get_path(name), "") for name in ("stdlib", "platstdlib", "purelib", "platlib")}
)
_MAX_IMPORTED = 10_000
_libraries: set[str] = set()
_first_path = list(sys.path)


@functools.lru_cache(maxsize=4096)
def is_own(path: str) -> bool:
    if path.startswith(("<frozen", f"{PACKAGE}/", *_LIBRARY)):
        return False
    return "/site-packages/" not in path and "/dist-packages/" not in path


def file_of(module: object) -> str:
    # Not getattr(), which makes a lazy module import things.
    try:
        path = object.__getattribute__(module, "__dict__").get("__file__")
    except AttributeError:
        return ""
    return os.path.normpath(path) if isinstance(path, str) and os.path.isabs(path) else ""


def note_libraries() -> None:
    """All that is imported so far is none of the project's. Looking through it would cost each job 50 ms."""
    _libraries.update(sys.modules.keys() - {"__main__"})


def own_modules() -> list[object]:
    modules = [sys.modules.get(name) for name in list(sys.modules) if name not in _libraries]
    return [module for module in modules if (path := file_of(module)) and is_own(path)]


def import_folders() -> list[str]:
    """Those on the path that some of the project's code has come from, or that the script has put there."""
    given = {os.path.abspath(one) for one in _first_path}
    imported = own_imports()
    folders = {os.path.abspath(one) for one in sys.path if isinstance(one, str)}
    in_use = {one for one in folders if one not in given or any(path.startswith(f"{one}/") for path in imported)}
    return sorted(one for one in in_use if is_own(f"{one}/") and os.path.isdir(one))


def package_versions() -> dict[str, str]:
    """Of the installed packages that have been imported."""
    installed: dict[str, str] = {}
    for folder in sys.path:
        with contextlib.suppress(OSError, TypeError):
            found = (name.removesuffix(".dist-info") for name in os.listdir(folder) if name.endswith(".dist-info"))
            installed = {
                name.lower(): version for name, _, version in (one.partition("-") for one in found)
            } | installed
    versions = {}
    for name, module in list(sys.modules.items()):
        if "." not in name and name not in sys.stdlib_module_names and (path := file_of(module)) and not is_own(path):
            version = vars(module).get("__version__") or installed.get(name.lower())
            if isinstance(version, str):
                versions[name] = str(version)[:100]
    return versions


def own_imports() -> list[str]:
    paths = set(map(file_of, own_modules()))
    # Older PyTorch writes this module into a temporary folder, and imports it from there.
    paths = {path for path in paths if not os.path.basename(path).startswith("_remote_module_")}
    return sorted(path for path in paths if path.endswith(".py"))[:_MAX_IMPORTED]
