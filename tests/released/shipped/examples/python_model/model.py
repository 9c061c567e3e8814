from typing import Any

from images import Images
from torch import Tensor, nn


def train_set() -> Images:
    return Images("train", augment=True)


def test_set() -> Images:
    return Images("t10k", augment=False)


def block(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.MaxPool2d(2), nn.BatchNorm2d(outputs), nn.ReLU())


class Net(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.features = nn.Sequential(block(1, width), block(width, 2 * width), nn.Flatten(), nn.Dropout(dropout))
        self.output = nn.Linear(2 * width * 7 * 7, 10)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.output(self.features(images))
        return logits

    def on_eval_end(self, context: Any) -> None:
        """Optional. A step may be seen again after a crash, so each gets a file of its own."""
        (context.dir / f"accuracy-{context.step}.txt").write_text(f"{context.metrics['accuracy']:.4f}\n")
