"""The workloads' models as ordinary modules, which the peers train, and troupe too as a Python task."""

from itertools import pairwise

import torch
from torch import nn


def make_model(name: str) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise([1, 16, 32] if name == "cnn" else []):
        # Pooling first, as troupe's convnet does: the result is the same, and the ReLU has a quarter of the work.
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()]
    if layers:
        layers.insert(0, nn.Unflatten(1, (1, 28)))
    layers.append(nn.Flatten())
    for inputs, outputs in pairwise([32 * 7 * 7, 128] if name == "cnn" else [28 * 28, 256, 128]):
        layers += [nn.Linear(inputs, outputs), nn.ReLU(inplace=True)]
    model = nn.Sequential(*layers, nn.Linear(128, 10))
    model.to(memory_format=torch.channels_last)
    return model
