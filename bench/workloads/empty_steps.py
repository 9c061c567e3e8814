"""Times steps that compute nothing, in a plain loop and then in troupe's, and writes the difference to a file."""

import argparse
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader

import troupe

STEPS, WARM_UP = 30_000, 1000


class Numbers:
    """An iterable that troupe knows nothing about."""

    def __iter__(self) -> Iterator[int]:
        return iter(range(STEPS))


class Idle(torch.optim.Optimizer):
    """It does no work, but troupe's hook on it does."""

    def step(self, closure: Any = None) -> Any:
        pass


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", choices=["none", "iterable", "loader"])
parser.add_argument("figures", type=Path)
args = parser.parse_args()
rows: Any = range(STEPS)
kinds: dict[str, Any] = {"none": None, "iterable": Numbers(), "loader": DataLoader(rows, collate_fn=len)}
data, model, loss = kinds[args.data], torch.nn.Linear(1, 1), torch.ones(())
optimizer = Idle(model.parameters(), {"lr": 0.1})

marks = []
for number, _ in enumerate(data or rows, 1):
    optimizer.step()
    if number in (WARM_UP, STEPS):
        marks.append((time.perf_counter(), time.process_time()))

state = {"model": model, "optimizer": optimizer, "marks": marks}
for step, _ in troupe.steps(data, state=state, max_steps=STEPS, checkpoint_every=STEPS):
    optimizer.step()
    step.log(loss=loss)
    if step.number in (WARM_UP, STEPS):
        marks.append((time.perf_counter(), time.process_time()))

added = [(end - start) - (plain_end - plain_start) for plain_start, plain_end, start, end in zip(*marks, strict=True)]
wall_us, cpu_us = (1e6 * seconds / (STEPS - WARM_UP) for seconds in added)
if troupe.job.is_main:
    args.figures.write_text(json.dumps({"wall_us": wall_us, "cpu_us": cpu_us}))
