"""The variables that a script sets above `import torch`, which has long been imported in a forked job.

The job notices them, and its worker starts the fork server again with them set.
"""

import builtins
import os
import re
from collections.abc import Callable
from typing import Any, NoReturn

from .._base.blame import acts_for_script

# Under plain `python` the first few come too late to have any effect, and the rest are read only when they are needed.
_OF_NO_ACCOUNT = re.compile(r"PYTHON|LD_|MALLOC_|CUDA_VISIBLE_DEVICES$|WANDB_|TOKENIZERS_PARALLELISM$")


def take_back(before: dict[str, str | None]) -> dict[str, str]:
    """Lets the script find the environment as it would have been. Returns what the server was started with."""
    early = {name: os.environ[name] for name in before if name in os.environ}
    for name, value in before.items():
        os.environ.pop(name, None)
        if value is not None:
            os.environ[name] = value
    return early


def sets_threads(early: dict[str, str]) -> bool:
    return "OMP_NUM_THREADS" in early or "MKL_NUM_THREADS" in early


def watch(early: dict[str, str], start_again: Callable[[dict[str, str]], NoReturn]) -> Callable[[], None]:
    """Until the script imports PyTorch, or what this returns is called."""
    before, plain = dict(os.environ), builtins.__import__

    @acts_for_script
    def watched(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        importer = str((globals or {}).get("__package__")).partition(".")[0]
        is_first = builtins.__import__ is watched and importer not in ("troupe", "torch")
        if is_first and name.partition(".")[0] == "torch" and not level:
            builtins.__import__ = plain
            changed = [key for key, value in os.environ.items() if before.get(key) != value]
            changes = {key: os.environ[key] for key in changed if not _OF_NO_ACCOUNT.match(key)}
            if changes != early:
                start_again(changes)
        return plain(name, globals, locals, fromlist, level)

    def stop() -> None:
        if builtins.__import__ is watched:
            builtins.__import__ = plain

    builtins.__import__ = watched
    return stop
