"""What the peers share: the workloads as an expert would set them up in PyTorch."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import nn

from bench.workloads.images import Images


def make_optimizer(model: nn.Module, rate: float = 1e-3) -> torch.optim.Optimizer:
    return torch.optim.Adam(model.parameters(), lr=rate, fused=True)


def train(model: nn.Module, optimizer: torch.optim.Optimizer, images: Images, steps: int) -> Iterator[int]:
    """Yields each step's number once it is made."""
    step = 0
    while True:
        for pixels, labels in images:
            nn.functional.cross_entropy(model(pixels), labels).backward()
            optimizer.step()
            optimizer.zero_grad()
            yield (step := step + 1)
            if step == steps:
                return


def save(model: nn.Module, optimizer: torch.optim.Optimizer, file: Path) -> None:
    torch.save([model.state_dict(), optimizer.state_dict()], file)


@torch.inference_mode()
def accuracy(model: nn.Module, images: Images) -> float:
    return sum(int(model(pixels).argmax(1).eq(labels).sum()) for pixels, labels in images) / len(images.labels)


def start() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", choices=["mlp", "cnn"], default="mlp")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--every", type=int)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rates", type=float, nargs="*")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    return options


def report(**figures: float) -> None:
    print(json.dumps(figures))
