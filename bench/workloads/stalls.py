"""Times the gap that a checkpoint leaves between two steps, in turn with a plain copy of the same tensors."""

import argparse
import json
import statistics
import time
from pathlib import Path

import torch
from torch import nn

import troupe

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("layers", type=int)
parser.add_argument("width", type=int)
parser.add_argument("rest_secs", type=float, help="long enough for a checkpoint to reach the disk")
parser.add_argument("figures", type=Path)
args = parser.parse_args()
is_gpu = torch.cuda.is_available()
device = "cuda" if is_gpu else "cpu"

model = nn.Sequential(*(nn.Linear(args.width, args.width, device=device) for _ in range(args.layers)))
optimizer = torch.optim.Adam(model.parameters())
model(torch.ones(1, args.width, device=device)).sum().backward()
optimizer.step()
optimizer.zero_grad()


def tensors() -> list[torch.Tensor]:
    moments = optimizer.state_dict()["state"].values()
    return [*model.state_dict().values(), *(tensor for each in moments for tensor in each.values())]


def copy() -> float:
    started = time.perf_counter()
    for kept, tensor in zip(buffers, tensors(), strict=True):
        kept.copy_(tensor, non_blocking=True)
    if is_gpu:
        torch.cuda.synchronize()
    return time.perf_counter() - started


buffers = troupe.ignore([torch.ones(tensor.shape, pin_memory=is_gpu) for tensor in tensors()])
copies, starts, ends = [], [], []
for step, _ in troupe.steps(state={"model": model, "optimizer": optimizer}, max_steps=8, checkpoint_every=1):
    starts.append(time.perf_counter())
    time.sleep(args.rest_secs)
    copies.append(copy())
    # The copy began with idle threads, and so does the checkpoint.
    time.sleep(0.1)
    step.log(loss=1)
    ends.append(time.perf_counter())

stalls = [start - end for start, end in zip(starts[1:], ends, strict=False)]
figures = {"stall_ms": 1000 * statistics.median(stalls), "copy_ms": 1000 * statistics.median(copies)}
args.figures.write_text(json.dumps(figures | {"tensors": len(buffers), "bytes": sum(one.nbytes for one in buffers)}))
