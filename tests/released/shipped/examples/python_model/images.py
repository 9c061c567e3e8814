"""Fashion-MNIST as a map-style dataset."""

import gzip
import os
import random
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.data import Dataset


def read_idx(name: str, header_bytes: int) -> Tensor:
    packed = (Path(os.environ["FASHION_MNIST"]) / f"{name}-ubyte.gz").read_bytes()
    return torch.frombuffer(bytearray(gzip.decompress(packed)), dtype=torch.uint8, offset=header_bytes)


class Images(Dataset[tuple[Tensor, Tensor]]):
    def __init__(self, split: str, augment: bool) -> None:
        self.images = read_idx(f"{split}-images-idx3", 16).view(-1, 1, 28, 28)
        self.labels = read_idx(f"{split}-labels-idx1", 8).long()
        self.augment = augment

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> tuple[Tensor, Tensor]:
        image = self.images[row] / 255
        # troupe seeds `random`, NumPy and torch for each batch, so this is the same after a crash.
        if self.augment and random.random() < 0.5:
            image = image.flip(2)
        return image, self.labels[row]
