"""Finds the includes that point the wrong way. CMake cannot, since every target sees every header."""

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
    return None


def wrong_includes(root: Path, files: Iterable[Path]) -> list[str]:
    found = []
    for file in files:
        name = file.relative_to(root).as_posix()
        for number, line in enumerate(file.read_text().splitlines(), 1):
            if (include := INCLUDE.match(line)) and (reason := objection(name, include[1])):
                found.append(f"{name}:{number}: includes {include[1]}, but {reason}")
    return found
