"""Scripts on a GPU. These need only `troupe` on PATH, pytest and PyTorch: pytest --noconftest THIS_FILE"""

import gzip
import json
import os
import random
import shutil
import string
import subprocess
import sys
from pathlib import Path

import pytest
import torch

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU"),
    pytest.mark.skipif(not shutil.which("troupe"), reason="troupe is not on PATH"),
]

EXAMPLES = Path(__file__).resolve().parents[2] / "examples" / "scripts"
SCRIPT = """
import argparse, os, signal, torch, troupe
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--dtype", default="float32")
parser.add_argument("--kill", type=int, nargs="*", default=[])
parser.add_argument("--nan", type=int, default=0)
parser.add_argument("--bce", action="store_true")
parser.add_argument("--read-at-once", action="store_true")
args = parser.parse_args()
torch.manual_seed(0)
x = torch.randn(800, 3, 8, 8)
y = (x.mean((1, 2, 3)) > 0).float()
loader = DataLoader(TensorDataset(x, y, torch.arange(800)), 16, num_workers=1, pin_memory=True)
layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Dropout(0.2), nn.Linear(288, 1)]
model = nn.Sequential(*layers, nn.Flatten(0)).cuda()
optimizer = torch.optim.AdamW(model.parameters(), 0.01)
scaler = torch.amp.GradScaler(init_scale=2.0**22, growth_interval=4, enabled=args.dtype == "float16")

@troupe.evaler
def valid():
    loss = functional.binary_cross_entropy_with_logits(model(x.cuda()), y.cuda())
    return {"loss": loss}

state = {"model": model, "optimizer": optimizer, "scaler": scaler}
for step, (inputs, truth, rows) in troupe.steps(loader, state=state, max_steps=40, checkpoint_every=10):
    if step.number in args.kill and not (mark := troupe.job.dir / f"killed-{step.number}").exists():
        mark.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    with torch.autocast("cuda", getattr(torch, args.dtype), enabled=args.dtype != "float32"):
        logits = model(inputs.cuda(non_blocking=True))
    logits, truth = logits.float(), truth.cuda(non_blocking=True)
    if args.bce:
        loss = functional.binary_cross_entropy(logits.sigmoid(), truth)
    else:
        loss = functional.binary_cross_entropy_with_logits(logits, truth)
    if rows[0] == 16 * (args.nan - 1):
        loss = loss * float("nan")
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    step.log(loss=loss.item() if args.read_at_once else loss)
"""


def troupe(*arguments, cwd, env=None):
    env = os.environ | {"TROUPE_PYTHON": sys.executable} | (env or {})
    done = subprocess.run(["troupe", *arguments], cwd=cwd, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr


class Finished:
    def __init__(self, directory):
        self.journal = [json.loads(line) for line in (directory / "events.jsonl").read_text().splitlines()]
        self.weights = (directory / "trials/0/exports/final/model.safetensors").read_bytes()
        self.results = {event["step"]: event["metrics"] for event in self.events("eval_done")}
        self.rollbacks = [(e["from_step"], e["to_step"], e["next_batch"]) for e in self.events("rolled_back")]
        self.trainers = [event["pid"] for event in self.events("job_started") if event["job"] == "trainer"]

    def events(self, name):
        return [event for event in self.journal if event["event"] == name]


@pytest.fixture
def run(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)

    def finish(name, arguments="", *flags):
        troupe(
            "run", "train.py", "--dir", name, "--set=train.log_every=5", *flags, "--", *arguments.split(), cwd=tmp_path
        )
        return Finished(tmp_path / name)

    return finish


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_a_killed_script_ends_with_the_same_bytes(run, dtype):
    calm, killed = run("calm", f"--dtype {dtype}"), run("killed", f"--dtype {dtype} --kill 17 36")
    assert (len(calm.trainers), len(killed.trainers)) == (1, 3)
    assert (killed.weights, killed.results) == (calm.weights, calm.results)
    assert calm.results[40]["loss"] < 0.8 * calm.results[10]["loss"]
    # A scaled gradient that overflows is no bad step.
    assert calm.rollbacks + killed.events("replay_differs") + killed.events("job_warned") == []


def test_a_nan_is_rolled_back_in_the_same_process_however_late_it_is_read(run):
    late, at_once = run("late", "--nan 22"), run("at_once", "--nan 22 --read-at-once")
    assert late.rollbacks == at_once.rollbacks == [(22, 20, 22)]
    assert (len(late.trainers), late.weights) == (1, at_once.weights)


def test_a_device_side_assert_is_rolled_back_in_a_new_process(run):
    """binary_cross_entropy asserts in the step after the NaN, and then nothing on the GPU can be read."""
    asserted, at_once = run("asserted", "--bce --nan 22"), run("at_once", "--bce --nan 22 --read-at-once")
    assert asserted.rollbacks == at_once.rollbacks == [(22, 20, 22)]
    assert (len(set(asserted.trainers)) > 1, len(at_once.trainers)) == (True, 1)
    assert asserted.weights == at_once.weights


def test_an_evaler_shares_the_trainers_gpu_beside_it_or_inline(run):
    beside, inline = run("beside"), run("inline", "", "--set=evaler.valid.inline=true")
    (evaler,) = (event["pid"] for event in beside.events("job_started") if event["job"] == "evaler.valid")
    assert evaler not in beside.trainers
    assert sorted(beside.results) == [10, 20, 30, 40]
    assert (beside.weights, beside.results) == (inline.weights, inline.results)


@pytest.fixture
def made_up_data(tmp_path):
    """Noise in the formats of the examples' data."""
    draw = random.Random(0)
    for split in ("train", "t10k"):
        (tmp_path / f"{split}-images-idx3-ubyte.gz").write_bytes(gzip.compress(draw.randbytes(16 + 2000 * 28 * 28), 1))
        (tmp_path / f"{split}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(bytes(draw.choices(range(10), k=2008))))
    words = ("".join(draw.choices(string.ascii_lowercase, k=6)) for _ in range(3000))
    (tmp_path / "words").write_text("".join(f"{word} AH\n" for word in words))
    return {"FASHION_MNIST": str(tmp_path), "CMUDICT": str(tmp_path / "words")}


@pytest.mark.parametrize("example", ["images.py", "gpt.py", "gan.py"])
def test_an_example_is_exact(tmp_path, made_up_data, example):
    troupe("verify", str(EXAMPLES / example), cwd=tmp_path, env=made_up_data)
