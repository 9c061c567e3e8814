import argparse
import json
import os

import torch
from layers import make_model
from torch.utils.data import DataLoader, TensorDataset

import troupe

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.05)
rate = parser.parse_args().lr
with open("settings.json") as file:
    settings = json.load(file)

x = torch.randn(80, 4)
y = x.sum(1, keepdim=True).sin()
loader = DataLoader(TensorDataset(x[16:], y[16:]), 8, shuffle=True)
model = make_model(settings["width"])
optimizer = torch.optim.Adam(model.parameters(), rate)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 15, 0.5)


@troupe.evaler
def valid():
    return {"loss": (model(x[:16]) - y[:16]).square().mean()}


state = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
for step, (inputs, targets) in troupe.steps(loader, state=state, max_steps=40, checkpoint_every=10):
    if str(step.number) == os.environ.get("WAIT_IN"):
        os.read(os.pipe()[0], 1)
    loss = (model(inputs) - targets).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    scheduler.step()
    step.log(loss=loss)
