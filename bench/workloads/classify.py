"""The mlp and cnn workloads as a script."""

import argparse
import mmap
import os
import struct
import time

import torch
from torch import nn

import troupe
from bench.workloads.images import Images
from bench.workloads.models import make_model

parser = argparse.ArgumentParser()
parser.add_argument("--model", default="mlp")
parser.add_argument("--steps", type=int, default=10**9)
parser.add_argument("--every", type=int, default=10**9)
parser.add_argument("--rate", type=float, default=1e-3)
parser.add_argument("--news", help="a file in which to keep the News of bench/kills.py")
options = parser.parse_args()
torch.manual_seed(0)
training, test = Images(training=True), Images(training=False)
model = make_model(options.model)
optimizer = torch.optim.Adam(model.parameters(), lr=options.rate, fused=True)
news = mmap.mmap(os.open(options.news, os.O_RDWR), 0) if options.news else None
began, made, busy_secs = 0.0, 0, 0.0


@troupe.evaler
def valid() -> dict[str, float]:
    accuracy = sum(int(model(x).argmax(1).eq(y).sum()) for x, y in test) / len(test.labels)
    return {"loss": 1 - accuracy, "accuracy": accuracy}


state = {"model": model, "optimizer": optimizer}
for step, (x, y) in troupe.steps(training, state=state, max_steps=options.steps, checkpoint_every=options.every):
    start = time.time()
    loss = nn.functional.cross_entropy(model(x), y)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    step.log(loss=loss)
    if news:
        now = time.time()
        began, made, busy_secs = began or now, made + 1, busy_secs + now - start
        news[:] = struct.pack("qdqqd", os.getpid(), began, step.number, made, busy_secs)
