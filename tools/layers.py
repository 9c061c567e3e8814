"""Finds the includes and the imports that point the wrong way. Neither CMake nor Python would mind them."""

import ast
import re
from collections.abc import Iterable
from pathlib import Path

INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]([^">]+)[">]')

CAF = ("caf/",)
ENGINE = ("runtime/worker/libtorch/engine/", "runtime/worker/libtorch/tasks/")
LIBTORCH = ("ATen/", "c10/", "torch/", "troupe/task.hpp")
CORE = ("messages/", "runtime/core/")
PLATFORM = (*CORE, "runtime/platform/")
COORDINATOR = (*PLATFORM, "runtime/coordinator/")
WORKER = (*PLATFORM, "runtime/worker/")

# The one header of messages/ that brings CAF with it.
INTERFACES = "messages/interfaces."

# For each folder, what it may include of ours.
MAY_USE = {
    "messages/": ("messages/",),
    "runtime/core/": CORE,
    "runtime/platform/": PLATFORM,
    "runtime/coordinator/": COORDINATOR,
    "runtime/worker/": WORKER,
    "runtime/views/": (*COORDINATOR, "runtime/views/"),
    "actors/": (*COORDINATOR, *WORKER, "actors/"),
    "cli/": ("messages/", "runtime/", "actors/", "cli/"),
}
OURS = ("messages/", "runtime/", "actors/", "cli/", "tests/", "bench/", "examples/")

# The coordinator's folders and the Python package's. Each may use only those before it.
COORDINATOR_ORDER = ("policy", "plan", "trial", "scheduling", "nodes", "machine", "store", "batch", "inputs", "startup")
PACKAGE_ORDER = (
    *("_base", "_private_apis", "_devices", "_protocol", "_script_files", "_determinism", "_state"),
    *("_checkpoint_io", "_carry", "_data_position", "_checks", "_distributed", "_training", "_autopsy", "_process"),
    *("_session", "_api", "_frameworks", "_outlets", "_selftest", "_programs", "_module_tasks"),
)


def out_of_order(order: tuple[str, ...], user: str, used: str) -> str | None:
    if unknown := next((folder for folder in (user, used) if folder not in order), None):
        return f"{unknown} is missing from tools/layers.py"
    return f"{used} comes after {user} in tools/layers.py" if order.index(used) > order.index(user) else None


def objection(file: str, header: str) -> str | None:
    """Why `file` may not include `header`. Both are named from the repository's root."""
    folder = next((each for each in MAY_USE if file.startswith(each)), None)
    if folder is None:
        return "this folder is missing from tools/layers.py" if file.startswith("runtime/") else None
    if ".." in header.split("/"):
        return "name a header from the repository's root"
    if header.startswith(OURS) and not header.startswith(MAY_USE[folder]):
        return f"{folder} may use only {', '.join(dict.fromkeys(MAY_USE[folder]))}"
    if header.startswith((*CAF, INTERFACES)) and not file.startswith(("actors/", "cli/", INTERFACES)):
        return "only actors/, cli/ and messages/interfaces may use CAF"
    if header.startswith((*ENGINE, *LIBTORCH)) and not file.startswith((*ENGINE, "cli/")):
        return f"only {', '.join(ENGINE)} and cli/ may use LibTorch or the engine"
    if folder == "runtime/coordinator/" and header.startswith(folder):
        return out_of_order(COORDINATOR_ORDER, file.split("/")[2], header.split("/")[2])
    return None


def wrong_includes(root: Path, files: Iterable[Path]) -> list[str]:
    found = []
    for file in files:
        name = file.relative_to(root).as_posix()
        for number, line in enumerate(file.read_text().splitlines(), 1):
            if (include := INCLUDE.match(line)) and (reason := objection(name, include[1])):
                found.append(f"{name}:{number}: includes {include[1]}, but {reason}")
    return found


def wrong_imports(package: Path) -> list[str]:
    """Those inside functions count too."""
    found = [f"{file}: is in none of the package's folders" for file in package.glob("*.py") if file.stem != "__init__"]
    for file in sorted(package.glob("*/*.py")):
        for node in ast.walk(ast.parse(file.read_text())):
            if not isinstance(node, ast.Import | ast.ImportFrom):
                continue
            names = [alias.name for alias in node.names]
            level, modules = (node.level, [node.module or names[0]]) if isinstance(node, ast.ImportFrom) else (0, names)
            for first in (module.partition(".")[0] for module in modules):
                reason = out_of_order(PACKAGE_ORDER, file.parent.name, first if level == 2 else file.parent.name)
                # The self-test's script is copied out, and run as a user's would be.
                if level == 0 and first == package.name and not file.match("_selftest/script.py"):
                    reason = "the package may be loaded under another name, so its imports are relative"
                if reason:
                    found.append(f"{file.relative_to(package.parent)}:{node.lineno}: imports {first}, but {reason}")
    return found
