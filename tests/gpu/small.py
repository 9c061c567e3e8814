"""A small classifier, to which `--case` does the things that its words name."""

import argparse
import os
import signal

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

import troupe

parser = argparse.ArgumentParser()
parser.add_argument("--case", default="float32")
case = parser.parse_args().case.split("+")
device = "cuda" if torch.cuda.is_available() else "cpu"
dtype = next((getattr(torch, word) for word in case if "float" in word), torch.float32)
which_gpu = int(str(torch.cuda.get_device_properties(0).uuid)[-6:], 16) if device == "cuda" else -1

torch.manual_seed(0)
x = torch.randn(800, 3, 8, 8)
y = (x.mean((1, 2, 3)) > 0).float()
loader = DataLoader(TensorDataset(x, y, torch.arange(800)), 16, num_workers=1, pin_memory=device == "cuda")
layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Dropout(0.2), nn.Linear(288, 1)]
model = nn.Sequential(*layers, nn.Flatten(0)).to(device)
# Inductor would need a C++ compiler for a CPU, and a minute.
forward = torch.compile(model, backend="inductor" if device == "cuda" else "aot_eager") if "compile" in case else model
optimizer = torch.optim.AdamW(model.parameters(), 0.01)
# High enough to overflow.
scaler = torch.amp.GradScaler(device, init_scale=2.0**22, growth_interval=4, enabled=dtype == torch.float16)


def asserting_loss(logits, truth):
    """On a GPU this asserts on a NaN, and then no tensor can be read. A CPU only raises, so the rest is acted."""

    def unreadable(*_):
        raise RuntimeError("CUDA error: device-side assert triggered")

    try:
        return functional.binary_cross_entropy(logits.sigmoid(), truth)
    except RuntimeError:
        if device == "cpu":
            torch.Tensor.item = torch.Tensor.tolist = torch.Tensor.__float__ = torch.Tensor.__bool__ = unreadable
        raise


@troupe.evaler
def valid():
    return {"loss": functional.binary_cross_entropy_with_logits(model(x.to(device)), y.to(device)), "gpu": which_gpu}


state = {"model": model, "optimizer": optimizer, "scaler": scaler}
for step, (inputs, truth, rows) in troupe.steps(loader, state=state, max_steps=40, checkpoint_every=10):
    if "kill" in case and step.number in (17, 36) and not (troupe.job.dir / f"killed-{step.number}").exists():
        (troupe.job.dir / f"killed-{step.number}").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    with torch.autocast(device, dtype, enabled=dtype != torch.float32):
        logits = forward(inputs.to(device, non_blocking=True))
    loss_of = asserting_loss if "assert" in case else functional.binary_cross_entropy_with_logits
    loss = loss_of(logits.float(), truth.to(device, non_blocking=True))
    if "nan" in case and rows[0] == 16 * 21:
        loss = loss * float("nan")
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    step.log(loss=loss.item() if "at_once" in case else loss, gpu=which_gpu, scale=scaler.get_scale())
