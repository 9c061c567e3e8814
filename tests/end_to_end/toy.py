"""A tiny regression in plain PyTorch. Scripts train it under troupe, and tests train it by themselves, as referees."""

import torch
from torch import nn


class Toy:
    def __init__(self, rate=0.02, batches=6):
        torch.manual_seed(0)
        x = torch.randn(8 * batches + 32, 4)
        y = x.sum(1, keepdim=True).sin()
        self.held_out, self.batches = (x[:32], y[:32]), list(zip(x[32:].split(8), y[32:].split(8), strict=True))
        self.model = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 1))
        self.optimizer = torch.optim.Adam(self.model.parameters(), rate)
        self.state = {"model": self.model, "optimizer": self.optimizer}

    def loss(self, x, y):
        return nn.functional.mse_loss(self.model(x), y)

    def descend(self, loss):
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    def train(self, x, y):
        return self.descend(self.loss(x, y))

    def score(self):
        with torch.no_grad():
            return {"loss": self.loss(*self.held_out).item()}

    def batch(self, number):
        """From 0, over all epochs."""
        return self.batches[number % len(self.batches)]

    def weights(self):
        return {"model": {key: tensor.numpy().tobytes().hex() for key, tensor in self.model.state_dict().items()}}


def trained(steps, rate=0.02):
    toy = Toy(rate)
    for number in range(steps):
        toy.train(*toy.batch(number))
    return toy
