"""Lets a test act at a chosen step of a script. It is copied beside the script, which calls `meet` in each step."""

import json
import os
import signal
import time
from pathlib import Path

import torch

import troupe
from troupe._protocol.control_page import PAUSE


def once(name):
    """True the first time in a whole trial, whichever process asks."""
    try:
        (troupe.job.dir / name).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def die_once(name):
    if once(name):
        os.kill(os.getpid(), signal.SIGKILL)


def meet(step, state):
    if _passes_gate(f"kill-{step.number}"):
        os.read(os.pipe()[0], 1)
    if _passes_gate(f"stop-{step.number}"):
        # Nothing wakes a reader of the control page.
        while not step._training._host.control[PAUSE]:
            time.sleep(0.001)
    if file := os.environ.get("PUPPET_WEIGHTS"):
        modules = {name: one for name, one in state.items() if isinstance(one, torch.nn.Module)}
        Path(file).write_text(json.dumps({name: spelled(one) for name, one in modules.items()}))


def spelled(module):
    return {key: tensor.cpu().numpy().tobytes().hex() for key, tensor in module.state_dict().items()}


def _passes_gate(name):
    """The gate's new name tells the test, and lets a replay through."""
    gate = Path(os.environ.get("PUPPET_GATES", "gates")) / name
    return gate.exists() and gate.rename(gate.with_suffix(".reached"))
