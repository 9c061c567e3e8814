"""A transformer of a billion parameters in bf16, on random tokens. `--bare` prints a step's seconds without troupe."""

import argparse
import time

import torch
from torch import nn
from torch.nn import functional

parser = argparse.ArgumentParser()
parser.add_argument("--small", action="store_true")
parser.add_argument("--bare", action="store_true")
args = parser.parse_args()
device, dtype = ("cpu", torch.float32) if args.small else ("cuda", torch.bfloat16)
width, depth, length, words = (128, 1, 16, 100) if args.small else (2048, 18, 1024, 32_000)

with torch.device(device):
    blocks = [
        nn.TransformerEncoderLayer(width, width // 128, 4 * width, 0, "gelu", batch_first=True, norm_first=True)
        for _ in range(depth)
    ]
    model = nn.Sequential(nn.Embedding(words, width), *blocks, nn.LayerNorm(width), nn.Linear(width, words)).to(dtype)
optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)


def loss_of_a_batch():
    tokens = torch.randint(words, (4, length), device=device)
    return functional.cross_entropy(model(tokens).flatten(0, 1).float(), tokens.flatten())


def train():
    loss = loss_of_a_batch()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss


def seconds_for(steps):
    start = time.perf_counter()
    for _ in range(steps):
        loss = train()
    loss.item()
    return time.perf_counter() - start


if args.bare:
    seconds_for(10)
    print(sum(weight.numel() for weight in model.parameters()), seconds_for(40) / 40)
else:
    import troupe

    @troupe.evaler
    def valid():
        return {"loss": sum(loss_of_a_batch() for _ in range(8)) / 8}

    for step, _ in troupe.steps(state={"model": model, "optimizer": optimizer}):
        step.log(loss=train())
