"""Times the gap that a checkpoint leaves between two steps, for a small model and data of some size."""

import argparse
import json
import statistics
import time
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader, TensorDataset

import troupe

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("kind", choices=["list", "tensor"])
parser.add_argument("rows", type=int)
parser.add_argument("figures", type=Path)
args = parser.parse_args()

rows: Any = [(f"{number}.jpg", number % 10) for number in range(args.rows if args.kind == "list" else 0)]
loader = DataLoader(rows or TensorDataset(torch.rand(args.rows, 16)), 64, shuffle=True)
model = torch.nn.Linear(16, 1)
starts, ends = [], []
for step, _ in troupe.steps(loader, state={"model": model}, max_steps=12, checkpoint_every=1):
    starts.append(time.perf_counter())
    # For the checkpoint before to reach the disk.
    time.sleep(0.1)
    step.log(loss=1)
    ends.append(time.perf_counter())

stalls = [start - end for start, end in zip(starts[1:], ends, strict=False)]
args.figures.write_text(json.dumps({"stall_ms": 1000 * statistics.median(stalls)}))
