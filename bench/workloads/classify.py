"""The mlp and cnn workloads as a script."""

import argparse
import os

import torch
from torch import nn
from torch.distributed.rendezvous import rendezvous

import troupe
from bench.workloads import news
from bench.workloads.images import Images
from bench.workloads.models import make_model

parser = argparse.ArgumentParser()
parser.add_argument("--model", default="mlp")
parser.add_argument("--steps", type=int, default=10**9)
parser.add_argument("--every", type=int, default=10**9)
parser.add_argument("--rate", type=float, default=1e-3)
options = parser.parse_args()
torch.manual_seed(0)
training, test = Images(training=True), Images(training=False)
model = make_model(options.model)
if int(os.environ.get("WORLD_SIZE", "1")) > 1:
    # torchrun keeps its store through a restart, and a rank that finds the address of a dead one there may hang.
    store, rank, ranks = next(rendezvous("env://"))
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    store = torch.distributed.PrefixStore(attempt, store)  # type: ignore[attr-defined]
    torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=ranks)
    model = nn.parallel.DistributedDataParallel(model)
    torch.manual_seed(torch.distributed.get_rank())
optimizer = torch.optim.Adam(model.parameters(), lr=options.rate, fused=True)


@troupe.evaler
def valid() -> dict[str, float]:
    accuracy = sum(int(model(x).argmax(1).eq(y).sum()) for x, y in test) / len(test.labels)
    return {"loss": 1 - accuracy, "accuracy": accuracy}


state = {"model": model, "optimizer": optimizer}
for step, (x, y) in troupe.steps(training, state=state, max_steps=options.steps, checkpoint_every=options.every):
    loss = nn.functional.cross_entropy(model(x), y)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    step.log(loss=loss)
    news.note(step.number)
