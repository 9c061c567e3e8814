"""What the frameworks' scripts share. None of it knows of troupe."""

import argparse
import hashlib
import json
import os
import random
import signal
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import Dataset, IterableDataset, get_worker_info

parser = argparse.ArgumentParser()
parser.add_argument("--workers", type=int, default=0)
parser.add_argument("--devices", type=int, default=1)
parser.add_argument("--lr", type=float, default=0.02)
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--does", default="", help="words with + between")
args = parser.parse_args()
does = args.does.split("+")


def maybe_die(step):
    """Once in each of the steps that DIE_IN lists, or in every one."""
    steps = os.environ.get("DIE_IN", "")
    if os.environ.get("RANK", "0") == str(args.devices - 1) and (steps == "all" or str(step) in steps.split(",")):
        try:
            Path(f"died-{step}.lock").touch(exist_ok=False)
        except FileExistsError:
            return
        os.kill(os.getpid(), signal.SIGKILL)


def noise():
    """From all three global generators."""
    return float(torch.randn(()) + random.random() + np.random.rand()) / 10  # noqa: NPY002


class Rows(Dataset):
    def __init__(self, count, seed, is_noisy=False, bad_row=None):
        self.x = torch.randn(count, 6, generator=torch.Generator().manual_seed(seed))
        self.y = self.x[:, :3].argmax(1)
        self.is_noisy, self.bad_row, self.shift = is_noisy, bad_row, 0.0

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        x = self.x[index] + self.shift + (noise() if self.is_noisy else 0)
        return {"x": x * float("nan") if index == self.bad_row else x, "labels": self.y[index]}


class Stream(IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        worker = get_worker_info()
        order = random.sample(range(len(self.rows)), len(self.rows))
        return map(self.rows.__getitem__, order[worker.id :: worker.num_workers] if worker else order)


def digest(tensors):
    whole = {key: one.full_tensor() if hasattr(one, "full_tensor") else one for key, one in tensors.items()}
    return hashlib.sha256(b"".join(whole[key].detach().numpy().tobytes() for key in sorted(whole))).hexdigest()


def leave_result(model, **more):
    found = {"weights": digest(model.state_dict()), "next_draw": noise(), **more}
    if os.environ.get("RANK", os.environ.get("LOCAL_RANK", "0")) == "0":
        Path("result.json").write_text(json.dumps(found))
