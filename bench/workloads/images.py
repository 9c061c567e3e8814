"""Fashion-MNIST in batches, as an expert would feed it to a small model."""

import gzip
import os
from collections.abc import Iterator
from pathlib import Path

import torch

type Batch = tuple[torch.Tensor, torch.Tensor]


def read_idx(name: str, header_bytes: int) -> torch.Tensor:
    """From Debian's files, or mapped from the unpacked ones in UNPACKED_IMAGES."""
    if folder := os.environ.get("UNPACKED_IMAGES"):
        file = Path(folder, name)
        return torch.from_file(str(file), size=file.stat().st_size, dtype=torch.uint8)[header_bytes:]
    packed = Path(os.environ["FASHION_MNIST"], f"{name}.gz").read_bytes()
    return torch.frombuffer(bytearray(gzip.decompress(packed)), dtype=torch.uint8, offset=header_bytes)


class Images:
    """Stays in memory as bytes, and is indexed a batch at a time, which is far faster than a DataLoader."""

    def __init__(self, training: bool) -> None:
        split = "train" if training else "t10k"
        self.pixels = read_idx(f"{split}-images-idx3-ubyte", 16).view(-1, 28, 28)
        self.labels = read_idx(f"{split}-labels-idx1-ubyte", 8).long()
        self.training = training
        self.batch_size = 64 if training else 256

    def __len__(self) -> int:
        return len(range(0, len(self.labels), self.batch_size))

    def __iter__(self) -> Iterator[Batch]:
        order = torch.randperm(len(self.labels)) if self.training else torch.arange(len(self.labels))
        for rows in order.split(self.batch_size):
            yield self.pixels.index_select(0, rows).float().div_(255), self.labels.index_select(0, rows)
