"""Times the gap that a checkpoint of a sharded state leaves between two steps, or the call that PyTorch has for it."""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import troupe

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("layers", type=int)
parser.add_argument("rows", type=int)
parser.add_argument("rest_secs", type=float, help="long enough for a checkpoint to reach the disk")
parser.add_argument("figures", type=Path)
parser.add_argument("--peer", type=int, help="be this one of two ranks without troupe, and use async_save")
args = parser.parse_args()
STEPS = 5

if args.peer is None:
    dist.init_process_group("gloo")
else:
    dist.init_process_group("gloo", f"file://{args.figures.with_suffix('.store')}", rank=args.peer, world_size=2)
with torch.device("meta"):
    model = nn.Sequential(*(nn.Linear(1024, args.rows, bias=False) for _ in range(args.layers)))
fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
model.to_empty(device="cpu")
# Adam's state as its first step would leave it, but with no gradients, whose memory is not the checkpoint's doing.
optimizer = torch.optim.Adam(model.parameters())
for weight in model.parameters():
    moments = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
    optimizer.state[weight] = {"step": torch.tensor(1.0), **moments}
shards = [one.detach().to_local().uniform_() for w, s in optimizer.state.items() for one in (w, *list(s.values())[1:])]


def change() -> None:
    """So that every part has to be written."""
    for shard in shards:
        shard[0, 0] += 1


stalls = []
if args.peer is not None:
    for _ in range(STEPS):
        change()
        with tempfile.TemporaryDirectory(dir=args.figures.parent) as own:
            folders = [own]
            dist.broadcast_object_list(folders)
            started = time.perf_counter()
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            saving = dcp.async_save(state, checkpoint_id=folders[0])  # type: ignore[attr-defined]
            stalls.append(time.perf_counter() - started)
            saving.result()  # type: ignore[union-attr]
            dist.barrier()
else:
    ended = 0.0
    for step, _ in troupe.steps(
        state={"model": model, "optimizer": optimizer}, max_steps=STEPS + 1, checkpoint_every=1
    ):
        # Until the slower rank is back, and from when both had left.
        dist.barrier()
        if step.number > 1:
            stalls.append(time.perf_counter() - ended)
        time.sleep(args.rest_secs)
        change()
        step.log(loss=1)
        dist.barrier()
        ended = time.perf_counter()

if dist.get_rank() == 0:
    figures = {"stall_ms": 1000 * statistics.median(stalls), "shard_bytes": sum(shard.nbytes for shard in shards)}
    args.figures.write_text(json.dumps(figures))
dist.destroy_process_group()
