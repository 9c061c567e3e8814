"""A module that is built from ordinary habits, which `seed` picks. It is both a task and plain PyTorch."""

import functools
import os
import random
import signal
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn

WIDTH = 6
CACHE = {}


class Habit(nn.Module):
    def after(self, step):
        pass


class Unfrozen(Habit):
    def __init__(self, draw):
        super().__init__()
        self.layer, self.at = nn.Linear(WIDTH, WIDTH).requires_grad_(False), draw.randint(2, 25)

    def forward(self, h):
        return h + self.layer(h).tanh()

    def after(self, step):
        if step == self.at:
            self.layer.requires_grad_(True)


class FrozenForAWhile(Unfrozen):
    def __init__(self, draw):
        super().__init__(draw)
        self.layer.requires_grad_(True)

    def after(self, step):
        if step in (self.at, self.at + 9):
            self.layer.requires_grad_(step != self.at)


class LeftInEval(Habit):
    def __init__(self, draw):
        super().__init__()
        self.norm = nn.Sequential(nn.LayerNorm(WIDTH), nn.BatchNorm1d(WIDTH).eval())

    def forward(self, h):
        return self.norm(h)


class PutInEval(Habit):
    def __init__(self, draw):
        super().__init__()
        self.norm, self.at = nn.BatchNorm1d(WIDTH), draw.randint(2, 14)

    def forward(self, h):
        return self.norm(h)

    def after(self, step):
        if step == self.at:
            self.norm.eval()


class Counter(Habit):
    def __init__(self, draw):
        super().__init__()
        self.book = {"seen": [0], "scale": 1.0}

    def forward(self, h):
        self.book["seen"][0] += self.training
        return h * min(1, 0.3 + self.book["seen"][0] / 40) * self.book["scale"]

    def after(self, step):
        self.book["scale"] *= 0.99


class Tally:
    count = 0


class ExtraState(Habit):
    def __init__(self, draw):
        super().__init__()
        self.tally, self.as_tensor = Tally(), draw.random() < 0.5

    def forward(self, h):
        self.tally.count += self.training
        return h + self.tally.count / 50

    def get_extra_state(self):
        return torch.tensor(self.tally.count) if self.as_tensor else {"count": self.tally.count}

    def set_extra_state(self, state):
        self.tally.count = int(state) if self.as_tensor else state["count"]


class RunningMean(Habit):
    def __init__(self, draw):
        super().__init__()
        self.register_buffer("mean", torch.zeros(WIDTH), persistent=False)

    def forward(self, h):
        if self.training:
            self.mean = self.mean.lerp(h.detach().mean(0), 0.2)
        return h - self.mean


class Generators(Habit):
    def __init__(self, draw):
        super().__init__()
        self.all = [torch.Generator().manual_seed(1), (np.random.default_rng(2), random.Random(3))]

    def forward(self, h):
        if not self.training:
            return h
        own, (numpy, python) = self.all
        return h * numpy.uniform(0.8, 1.2) + python.random() * torch.randn(h.shape, generator=own) / 4


class MergedAdapter(Habit):
    def __init__(self, draw):
        super().__init__()
        self.base = nn.Linear(WIDTH, WIDTH).requires_grad_(False)
        self.up, self.down = nn.Parameter(torch.zeros(WIDTH, 2)), nn.Parameter(torch.randn(2, WIDTH))
        self.merged = False

    def train(self, mode=True):
        if self.merged == mode:
            self.base.weight.data += (-1 if mode else 1) * (self.up @ self.down).data
        self.merged = not mode
        return super().train(mode)

    def forward(self, h):
        return self.base(h) + (0 if self.merged else h @ (self.up @ self.down).T)


@functools.cache
def cached_gain(module_class):
    return module_class.newest.gate.exp()


class Cached(Habit):
    kept = None

    def __init__(self, draw):
        super().__init__()
        self.gate, self.own = nn.Parameter(torch.zeros(WIDTH)), Tally()

    def forward(self, h):
        if self.training:
            return h * (4 * self.gate).exp()
        Cached.newest, gain = self, self.gate.exp()
        Cached.kept = gain if Cached.kept is None else Cached.kept
        return (
            h * vars(self.own).setdefault("gain", gain) * CACHE.setdefault(0, gain) * Cached.kept * cached_gain(Cached)
        )


class Complex(Habit):
    def __init__(self, draw):
        super().__init__()
        self.z = nn.Parameter(torch.randn(WIDTH, dtype=torch.cfloat))

    def forward(self, h):
        return (h * self.z.conj() + 1).abs()


class Clipped(Habit):
    def __init__(self, draw):
        super().__init__()
        self.layer = nn.Linear(WIDTH, WIDTH)

    def forward(self, h):
        return self.layer(h)

    def after(self, step):
        self.layer.weight.data.clamp_(-0.3, 0.3)


HABITS = [one for one in list(globals().values()) if isinstance(one, type) and issubclass(one, Habit)][1:]


def habits_of(seed):
    """Three seeds in a row have every habit between them."""
    order = random.Random(seed // 3).sample(HABITS, len(HABITS))
    return order[seed % 3 :: 3]


class Net(nn.Module):
    def __init__(self, seed, fate="calm", marks=""):
        super().__init__()
        torch.manual_seed(seed)
        draw = random.Random(seed)
        parts = [habit(draw) for habit in habits_of(seed)]
        self.body = nn.Sequential(nn.Linear(8, WIDTH), nn.Sequential(parts[0], nn.Sequential(*parts[1:])))
        self.head = nn.Linear(WIDTH, 3)
        self.fate, self.mark, self.poisoned = fate, str(Path(marks, f"{seed}-{fate}")), False

    def forward(self, x):
        return self.head(self.body(x)) * (torch.nan if self.poisoned else 1)

    def after(self, step):
        for part in self.modules():
            if isinstance(part, Habit):
                part.after(step)

    def on_step_end(self, context):
        self.after(context.step)
        if context.step != 15 or self.fate == "calm" or os.path.exists(self.mark):
            return
        Path(self.mark).touch()
        self.poisoned = True
        while self.fate == "killed":
            if '"step":10,"kind"' in _journal_of(context):
                os.kill(os.getpid(), signal.SIGKILL)
            time.sleep(0.01)


def _journal_of(context):
    lines = (context.dir.parents[3] / "events.jsonl").read_text().splitlines()
    return "".join(line for line in lines if f'"trial":{context.trial},' in line)
