from pathlib import Path

import numpy as np
from torch import nn


def rows():
    here = Path(__file__).parent
    return list(zip(np.load(here / "x.npy"), np.load(here / "y.npy").astype(np.int64), strict=True))


class Net(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(4, 4, bias=False), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 3))

    def decode(self, inputs):
        return [f"class {each}" for each in self(inputs).argmax(1).tolist()]
