"""Makes scripts/ with a build of commit ea4ea20, and a Python that has Optuna:

OPTUNA_PYTHON=PYTHON TROUPE_BUILD=RELEASE/build PYTHONPATH=tests/end_to_end ./dev exec python -B \
    tests/released/make_script_runs.py
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import released
from harness import Run, troupe

TRAIN = """\
import argparse
import json
import os

import torch
from layers import make_model
from torch.utils.data import DataLoader, TensorDataset

import troupe

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.05)
rate = parser.parse_args().lr
with open("settings.json") as file:
    settings = json.load(file)

x = torch.randn(80, 4)
y = x.sum(1, keepdim=True).sin()
loader = DataLoader(TensorDataset(x[16:], y[16:]), 8, shuffle=True)
model = make_model(settings["width"])
optimizer = torch.optim.Adam(model.parameters(), rate)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 15, 0.5)


@troupe.evaler
def valid():
    return {"loss": (model(x[:16]) - y[:16]).square().mean()}


state = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
for step, (inputs, targets) in troupe.steps(loader, state=state, max_steps=40, checkpoint_every=10):
    if str(step.number) == os.environ.get("WAIT_IN"):
        os.read(os.pipe()[0], 1)
    loss = (model(inputs) - targets).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    scheduler.step()
    step.log(loss=loss)
"""
LAYERS = """\
from torch import nn


def make_model(width):
    return nn.Sequential(nn.Linear(4, width), nn.Tanh(), nn.Linear(width, 1))
"""
SHARDED = """\
import torch
from layers import make_model
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import troupe

torch.distributed.init_process_group("gloo")
model = fully_shard(make_model(6), mesh=init_device_mesh("cpu", (torch.distributed.get_world_size(),)))
optimizer = torch.optim.Adam(model.parameters(), 0.05)
x = torch.randn(96, 4)
rows = TensorDataset(x, x.sum(1, keepdim=True).sin())
loader = DataLoader(rows, 4, sampler=DistributedSampler(rows))

state = {"model": model, "optimizer": optimizer}
for step, (inputs, targets) in troupe.steps(loader, state=state, max_steps=20, checkpoint_every=10):
    loss = (model(inputs) - targets).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    step.log(loss=loss)
"""
SCRIPT = '[task]\nkind = "script"\nfile = "{}"\n{}\n[train]\nthreads = 1\nlog_every = 5\n'
FILES = {
    "train.py": TRAIN,
    "layers.py": LAYERS,
    "sharded.py": SHARDED,
    "settings.json": '{"width": 6}\n',
    "finished.toml": SCRIPT.format("train.py", 'env = { HF_TOKEN = "hf_madeUpForThisTestOnly0000" }\n'),
    "killed.toml": SCRIPT.format("train.py", ""),
    "sharded.toml": SCRIPT.format("sharded.py", "") + "replicas = 2\n",
    "search.toml": """\
[task]
hidden = [4]

[data.train]
inputs = "x.npy"
targets = "y.npy"

[data.test]
holdout = { from = "train", fraction = 0.2 }

[train]
max_steps = 10
batch_size = 16
threads = 1

[evaler.test]

[sweep]
search = "tpe"
max_trials = 3

[sweep.space]
"optimizer.learning_rate" = { log_uniform = [1e-4, 1e-1] }
""",
}


def main(root):
    for name, text in FILES.items():
        (root / name).write_text(text)
    x = np.random.default_rng(0).standard_normal((100, 4), dtype=np.float32)
    np.save(root / "x.npy", x)
    np.save(root / "y.npy", x[:, :3].argmax(1).astype(np.uint8))

    os.environ["TROUPE_PYTHON"] = sys.executable
    runs = {name: Run(root / f"{name}.toml", root / name) for name in released.SCRIPT_RUNS}
    runs["finished"].finish()
    runs["sharded"].finish("--slots=2")
    runs["killed"].start(env={**os.environ, "WAIT_IN": "25"}).ever("eval_done", step=20)
    runs["killed"].kill()
    assert not runs["killed"].living_workers(within=10)
    troupe("fork", root / "finished", "--step=20", "--dir", root / "fork", "--", "--lr=0.01")
    runs["search"].finish("--slots=1", env={**os.environ, "TROUPE_PYTHON": os.environ["OPTUNA_PYTHON"]})

    shown = {name: released.status_json(root / name) for name in runs}
    (root / "status.json").write_text("{\n" + ",\n".join(f'"{k}": {json.dumps(v)}' for k, v in shown.items()) + "\n}\n")
    kept = released.RELEASED / "scripts"
    shutil.rmtree(kept, ignore_errors=True)
    shutil.copytree(root, kept, ignore=shutil.ignore_patterns("summaries", "*.stderr", "__pycache__"))
    released.replace_root(kept, root, released.PLACEHOLDER)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch).resolve())
