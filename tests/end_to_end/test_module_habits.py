"""Modules built at random from ordinary habits, against plain PyTorch. TROUPE_MODULES says how many."""

import json
import os
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import Project
from safetensors.torch import load
from torch.nn import functional

SOURCE = Path(__file__).with_name("module_habits.py")
SEEDS = list(range(int(os.environ.get("TROUPE_MODULES", "3"))))
FATES = ["calm", "killed", "poisoned"]
ROWS, BATCH = 64, 16
CONFIG = """
[task]
kind = "python"
file = "module_habits.py"
class = "Net"
loss = "cross_entropy"
params = {{ marks = "{marks}" }}
[data.train]
inputs = "x.npy"
targets = "y.npy"
[optimizer]
name = "sgd"
learning_rate = 0.05
params = {{ momentum = 0.5, weight_decay = 0.01 }}
[train]
max_steps = 30
batch_size = 16
shuffle = false
threads = 1
[checkpoint]
every_steps = 10
[evaler.train]
batch_size = 24
[sweep.space]
"task.params.seed" = {seeds}
"task.params.fate" = {fates}
"""


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("habits"))
    y = project.y[:ROWS].copy()
    y[[3, 4, 5, 20, 50]] = -100
    project.save(x=project.x[:ROWS], y=y)
    shutil.copy(SOURCE, project.folder)
    project.write("config.toml", CONFIG.format(marks=project.folder, seeds=SEEDS, fates=json.dumps(FATES)))
    run = project.run()
    run.finish("--slots=1")
    return run


def trial_of(sweep, seed, fate):
    wanted = {"task.params.seed": seed, "task.params.fate": fate}
    return sweep.events("trial_started", params=wanted)[0]["trial"]


def results(sweep, trial):
    return {event["step"]: event["metrics"] for event in sweep.events("eval_done", trial=trial)}


def plain(sweep, seed, batches):
    """The weights after these batches, and their scores, with nothing left over from any other module."""
    x, y = (torch.tensor(np.load(sweep.directory.parent / f"{name}.npy")) for name in "xy")
    net = runpy.run_path(SOURCE)["Net"](seed)
    optimizer = torch.optim.SGD(net.parameters(), 0.05, momentum=0.5, weight_decay=0.01)
    for step, batch in enumerate(batches, 1):
        rows = slice(batch * BATCH % ROWS, batch * BATCH % ROWS + BATCH)
        optimizer.zero_grad()
        functional.cross_entropy(net(x[rows]), y[rows]).backward()
        optimizer.step()
        net.after(step)
    weights = {name: value.clone() for name, value in net.state_dict().items() if isinstance(value, torch.Tensor)}
    with torch.no_grad():
        outputs = net.eval()(x)
    right = (outputs.argmax(1) == y)[y != -100]
    return weights, {"loss": functional.cross_entropy(outputs, y).item(), "accuracy": right.double().mean().item()}


def assert_as_plain(sweep, seed, fate, batches):
    trial = trial_of(sweep, seed, fate)
    torch.testing.assert_close(load(sweep.weights(trial=trial)), plain(sweep, seed, batches)[0], atol=1e-4, rtol=1e-4)
    for step in (10, 20, 30):
        assert results(sweep, trial)[step] == pytest.approx(plain(sweep, seed, batches[:step])[1], abs=1e-4)


@pytest.mark.parametrize("seed", SEEDS)
def test_it_trains_and_scores_as_in_plain_pytorch(sweep, seed):
    assert_as_plain(sweep, seed, "calm", range(30))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_kill_changes_no_byte(sweep, seed):
    calm, killed = trial_of(sweep, seed, "calm"), trial_of(sweep, seed, "killed")
    assert sweep.steps("job_started", trial=killed, job="trainer") == [0, 10]
    assert (sweep.weights(trial=killed), results(sweep, killed)) == (sweep.weights(trial=calm), results(sweep, calm))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_rollback_undoes_all_that_the_lost_steps_did(sweep, seed):
    rollbacks = sweep.events("rolled_back", trial=trial_of(sweep, seed, "poisoned"))
    assert [(event["from_step"], event["to_step"]) for event in rollbacks] == [(16, 10)]
    assert_as_plain(sweep, seed, "poisoned", [*range(15), *range(16, 31)])
