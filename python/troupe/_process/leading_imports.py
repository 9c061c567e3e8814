"""Finds the imports at a script's top that the fork server can make once, for all later jobs.

Nothing of the script's has run before them, so they do the same there, unless they depend on the job or leave something
that a fork cannot share. The first job watches for that.
"""

import ast
import contextlib
import importlib.util
import os
import pickle
import random
import re
import socket
import sys
from collections.abc import Iterator
from typing import Any

import torch

from .._base.project_files import file_of, is_own
from .._determinism.generators import global_generators, state_of
from .._devices import accelerator
from .._private_apis import cpython
from . import early_variables

MAX_BYTES = 16 << 10
# The variables that the worker sets anew for each job, and those that it adds in a run with replicas.
_OF_THE_JOB = re.compile(r"WANDB_(MODE|RUN_ID|RESUME)$|CUDA_VISIBLE")
_OF_A_REPLICA = re.compile(r"TORCHELASTIC_|MASTER_|ROLE_|\w*_SOCKET_IFNAME|\w*RANK$|\w*WORLD_SIZE$")
# It only prints a line if that is "offline".
_READ_TO_NO_EFFECT = {("WANDB_MODE", "transformers.integrations.integration_utils")}
# These go through all the variables, and keep none of a job's.
_SIFTING = ("fsspec.config", early_variables.__name__)


_MOST_WORDS = 100
# How much each statement that the server has made drew from Python's generator, as importing `rich` does.
_words_drawn: dict[str, int] = {}


def import_in_server(statements: bytes) -> None:
    for line in statements.decode().splitlines():
        before = random.getstate()
        exec(line, {})
        _words_drawn.setdefault(line, _words_since(before) or 0)


def import_and_tell(
    source: bytes, path: str, variables: dict[str, Any], server: socket.socket, has_replicas: bool
) -> None:
    """Runs them as the script's own lines, which then find them done."""
    lines, before, modules = b"", _traces(), set(sys.modules)
    for statement in _leading(source, path):
        count, text, drawn_from = len(sys.modules), ast.unparse(statement), random.getstate()
        with cpython.noting_variables() as read:
            exec(compile(ast.Module([statement], []), path, "exec", dont_inherit=True), variables)
        if len(sys.modules) == count:
            for _ in range(_words_drawn.get(text, 0)):
                random.getrandbits(32)
            continue
        files = [file_of(sys.modules[name]) for name in sys.modules.keys() - modules]
        line = f"{text}\n".encode()
        names = [name for name, reader in read - _READ_TO_NO_EFFECT if reader not in _SIFTING]
        is_the_jobs = any(_OF_THE_JOB.match(name) or (has_replicas and _OF_A_REPLICA.match(name)) for name in names)
        if is_the_jobs or any(file and is_own(file) for file in files) or _traces() != before:
            break
        if len(lines + line) > MAX_BYTES or _words_since(drawn_from) is None:
            break
        lines += line
    # A server that is busy or gone does without.
    with server, contextlib.suppress(OSError):
        server.send(lines, socket.MSG_DONTWAIT)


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


def _words_since(state: Any) -> int | None:
    """None unless a few draws lead from there to where Python's generator stands."""
    twin, now = random.Random(0), random.getstate()
    twin.setstate(state)
    for count in range(_MOST_WORDS):
        if twin.getstate() == now:
            return count
        twin.getrandbits(32)
    return None


def _traces() -> list[object]:
    states = [state_of(one) for one in global_generators() if one is not cpython.global_generator()]
    seeded = pickle.dumps([state.tolist() if isinstance(state, torch.Tensor) else state for state in states])
    held = [set(os.listdir(f"/proc/self/{folder}")) for folder in ("task", "fd")]
    return [seeded, held, torch.get_num_threads(), accelerator.started()]
