"""Trains 64 MiB of weights with Adam, on the CPU, until it is stopped."""

import torch
from torch import nn

import troupe

model = nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(16)))
optimizer = torch.optim.Adam(model.parameters(), 1e-5)
batches = list(torch.randn(10, 32, 1024))
state = {"model": model, "optimizer": optimizer}
for step, batch in troupe.steps(batches, state=state, max_epochs=10**6, checkpoint_every=10):
    loss = model(batch).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    step.log(loss=loss)
    print("stepped", flush=True)
