"""Classifies Fashion-MNIST, with loader workers and augmentation: troupe run images.py

The data is Debian's dataset-fashion-mnist, or the folder that FASHION_MNIST names.
"""

import argparse
import gzip
import os
import random
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

import troupe

FOLDER = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))


def read(name: str, header_bytes: int, size: int) -> Tensor:
    with gzip.open(FOLDER / f"{name}-ubyte.gz") as file:
        return torch.frombuffer(bytearray(file.read(header_bytes + size)), dtype=torch.uint8, offset=header_bytes)


class Images(Dataset[tuple[Tensor, Tensor]]):
    def __init__(self, split: str, rows: int) -> None:
        self.images = read(f"{split}-images-idx3", 16, rows * 28 * 28).view(-1, 1, 28, 28)
        self.labels = read(f"{split}-labels-idx1", 8, rows).long()

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> tuple[Tensor, Tensor]:
        # Each batch is made under its own seed, so these draws depend on no restart and no number of workers.
        top, left = random.randrange(5), random.randrange(5)
        image = functional.pad(self.images[row] / 255, (2, 2, 2, 2))[:, top : top + 28, left : left + 28]
        return image.flip(2) if random.random() < 0.5 else image, self.labels[row]


def block(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lr", type=float, default=0.005)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--rows", type=int, default=60000, help="use only this many images of each split")
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--width", type=int, default=16)
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args()
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"

    train, test = Images("train", args.rows), Images("t10k", args.rows)
    loader = DataLoader(train, args.batch_size, shuffle=True, num_workers=args.workers, pin_memory=device == "cuda")
    head = nn.Sequential(nn.Flatten(), nn.Dropout(0.2), nn.Linear(2 * args.width * 7 * 7, 10))
    model = nn.Sequential(block(1, args.width), block(args.width, 2 * args.width), head).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, args.lr, total_steps=args.epochs * len(loader))

    @troupe.evaler
    def valid() -> dict[str, Tensor]:
        logits = torch.cat([model(images.to(device) / 255).cpu() for images in test.images.split(500)])
        accuracy = (logits.argmax(1) == test.labels).float().mean()
        return {"loss": functional.cross_entropy(logits, test.labels), "accuracy": accuracy}

    state = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
    for step, (x, y) in troupe.steps(loader, state=state, max_epochs=args.epochs, checkpoint_every="epoch"):
        loss = functional.cross_entropy(model(x.to(device, non_blocking=True)), y.to(device, non_blocking=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
        step.log(loss=loss)

    print(f"best accuracy: {troupe.load('best')['valid']['accuracy']:.4f}")


if __name__ == "__main__":
    main()
