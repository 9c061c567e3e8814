"""Finds the imports at a script's top that the fork server can make once, for all later jobs.

Nothing of the script's has run before them, so they do the same there, unless they depend on the job or leave something
that a fork cannot share. The first job watches for that.
"""

import ast
import contextlib
import importlib.util
import os
import pickle
import re
import select
import sys
from collections.abc import Iterator
from typing import Any

import torch

from ._environment import file_of, is_own
from ._generators import state_of
from ._seeds import global_generators

# The variables that the worker sets anew for each job.
_OF_THE_JOB = re.compile(r"WANDB_|CUDA_VISIBLE|TORCHELASTIC_|MASTER_|\w*_SOCKET_IFNAME|\w*RANK$|\w*WORLD_SIZE$")

# Where a job tells its server, a statement to a line.
pipe: int | None = None


def import_and_tell(source: bytes, path: str, variables: dict[str, Any]) -> None:
    """Runs them as the script's own lines, which then find them done."""
    if pipe is None:
        return
    lines, before, modules = b"", _traces(), set(sys.modules)
    for statement in _leading(source, path):
        count = len(sys.modules)
        with _noting_variables() as read:
            exec(compile(ast.Module([statement], []), path, "exec", dont_inherit=True), variables)
        if len(sys.modules) == count:
            continue
        files = [file_of(sys.modules[name]) for name in sys.modules.keys() - modules]
        line = f"{ast.unparse(statement)}\n".encode()
        is_the_jobs = any(map(_OF_THE_JOB.match, read)) or any(file and is_own(file) for file in files)
        if is_the_jobs or _traces() != before or len(lines + line) > select.PIPE_BUF:
            break
        lines += line
    with contextlib.suppress(OSError):
        os.write(pipe, lines)
    os.close(pipe)


def _leading(source: bytes, path: str) -> Iterator[ast.stmt]:
    """Up to the first other statement, or the first module of the project's."""
    tree = ast.parse(source, path)
    for statement in tree.body[ast.get_docstring(tree) is not None :]:
        if isinstance(statement, ast.Import):
            names = [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom) and statement.module and not statement.level:
            names = [statement.module]
        else:
            return
        if not all(_is_installed(name.partition(".")[0]) for name in names):
            return
        yield statement


def _is_installed(name: str) -> bool:
    if name in sys.modules:
        return True
    spec = importlib.util.find_spec(name)
    return spec is not None and spec.origin is not None and not (spec.has_location and is_own(spec.origin))


def _traces() -> list[object]:
    states = [state_of(generator) for generator in global_generators()]
    seeded = pickle.dumps([state.tolist() if isinstance(state, torch.Tensor) else state for state in states])
    held = [set(os.listdir(f"/proc/self/{folder}")) for folder in ("task", "fd")]
    return [seeded, held, torch.get_num_threads(), torch.cuda.is_initialized()]


@contextlib.contextmanager
def _noting_variables() -> Iterator[set[str]]:
    read: set[str] = set()
    plain: Any = type(os.environ)

    def get(environment: object, name: str) -> Any:
        read.add(name)
        return plain.__getitem__(environment, name)

    os.environ.__class__ = type(plain.__name__, (plain,), {"__getitem__": get})
    try:
        yield read
    finally:
        os.environ.__class__ = plain
