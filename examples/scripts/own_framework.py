"""A framework of one page, which gives its loop to troupe. docs/guides/other-frameworks.md explains it."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

import troupe


def fit(model: nn.Module, loader: DataLoader[Any], validate: Callable[[], dict[str, Any]], epochs: int) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    data, total = troupe.recorded(loader), epochs * len(loader)
    session = troupe.Session("fit", {"model": model, "optimizer": optimizer}, data, last_step=total, monitor="loss")
    made = 0
    while True:
        turn = session.boundary(made, epoch=math.ceil(made / len(loader)), is_last=made == total)
        if turn.is_over:
            return
        made = turn.note  # After a restore, this is the count that was saved.
        if made % len(loader) == 0:
            iter(data)
        x, y = next(data)
        loss = functional.mse_loss(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        session.log({"loss": loss})
        made += 1
        if made % len(loader) == 0:
            with session.busy(), torch.no_grad():
                model.eval()
                session.report(validate())
                model.train()


if __name__ == "__main__":
    torch.manual_seed(0)
    inputs = torch.randn(1200, 8)
    targets = inputs.sum(1, keepdim=True).sin()
    network = nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Dropout(0.1), nn.Linear(64, 1))
    rows = DataLoader(TensorDataset(inputs[200:], targets[200:]), 50, shuffle=True)
    fit(network, rows, lambda: {"loss": functional.mse_loss(network(inputs[:200]), targets[:200])}, epochs=10)
