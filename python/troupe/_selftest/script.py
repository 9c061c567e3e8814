"""The script that the self-test runs. Each word of `--case` has it do something more."""

import argparse
import os
import signal
from typing import Any

import torch
from torch.nn import functional
from torch.utils.data import DataLoader
from transformer import SIZES, loss_of, make_model, make_tokens  # type: ignore[import-not-found]

import troupe

KILLED_IN, BAD_BATCH = (7, 14), 10

parser = argparse.ArgumentParser()
parser.add_argument("--case", required=True)
parser.add_argument("--device", required=True)
parser.add_argument("--size", default="tiny")
args = parser.parse_args()
case, device, size = args.case.split("+"), args.device, SIZES[args.size]
dtype = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(case[0], torch.float32)

if "RANK" in os.environ:
    if device != "cpu":
        getattr(torch, device).set_device(int(os.environ["LOCAL_RANK"]))
    torch.distributed.init_process_group({"cuda": "nccl", "cpu": "gloo"}.get(device, f"cpu:gloo,{device}:gloo"))
model = make_model(size, device)
forward: Any = model
if "ddp" in case:
    forward = torch.nn.parallel.DistributedDataParallel(model)
if "fsdp2" in case:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh(device, (torch.distributed.get_world_size(),))
    for part in (*model[1:-2], model):
        fully_shard(part, mesh=mesh)
if "compile" in case:
    # For any other device, Inductor would need a C++ compiler and a minute.
    forward = torch.compile(model, backend="inductor" if device == "cuda" else "aot_eager", dynamic=False)
optimizer = torch.optim.AdamW(model.parameters(), 0.01 if args.size == "tiny" else 1e-4)
# High enough to overflow.
scaler = torch.amp.GradScaler(device, init_scale=2.0**20, growth_interval=4, enabled=dtype == torch.float16)
rank, ranks = int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))
tokens = make_tokens(size, 64 * size.rows * ranks)
loader = DataLoader(tokens[rank::ranks], size.rows, pin_memory=device == "cuda")

if "timed" not in case or args.size == "large":

    @troupe.evaler
    def valid() -> dict[str, Any]:
        return {"loss": loss_of(model, tokens[: size.rows].to(device), dtype)}


for step, batch in troupe.steps(loader, state={"model": model, "optimizer": optimizer, "scaler": scaler}):
    marker = troupe.job.dir / f"killed-{step.number}" if "killed" in case and rank == ranks - 1 else None
    if marker and step.number in KILLED_IN and not marker.exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    loss = loss_of(forward, batch.to(device, non_blocking=True), dtype)
    if "assert" in case:
        # A NaN in the weights makes this assert on the device, and then no loss can be read any more.
        functional.binary_cross_entropy(loss.detach().sigmoid(), torch.ones_like(loss))
    if "nan" in case and torch.equal(batch, tokens[(BAD_BATCH - 1) * size.rows : BAD_BATCH * size.rows]):
        loss = loss * float("nan")
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    step.log(loss=loss)
