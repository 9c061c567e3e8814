"""784-256-128-10 under Lightning's defaults, with a validation and a checkpoint after each epoch."""

import sys
from pathlib import Path
from typing import Any

import lightning
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

# isort: split
import stopwatch

EPOCHS, BATCHES = 6, 400


class Classifier(lightning.LightningModule):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.net = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10))

    def training_step(self, batch: list[Tensor]) -> Tensor:
        stopwatch.note(self.global_step + 1, EPOCHS * BATCHES)
        loss = functional.cross_entropy(self.net(batch[0]), batch[1])
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch: list[Tensor]) -> None:
        self.log("val_loss", functional.cross_entropy(self.net(batch[0]), batch[1]))

    def configure_optimizers(self) -> Any:
        return torch.optim.Adam(self.parameters())


def rows(batches: int, shuffle: bool) -> DataLoader[Any]:
    inputs = torch.randn(128 * batches, 784)
    return DataLoader(TensorDataset(inputs, inputs[:, :10].argmax(1)), 128, shuffle)


lightning.seed_everything(0)
saved = max(Path().rglob("*.ckpt")) if "--resume" in sys.argv else None
trainer = lightning.Trainer(max_epochs=EPOCHS, accelerator="cpu")
trainer.fit(Classifier(), rows(BATCHES, True), rows(40, False), ckpt_path=saved)
