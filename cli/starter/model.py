"""Replace this model and its data with your own. troupe keeps the loop, the optimizer and the checkpoints."""

import torch
from torch import Tensor, nn
from torch.utils.data import TensorDataset


def spirals() -> TensorDataset:
    """Points on three interleaved spirals. Any map-style dataset of (inputs, target) will do."""
    arm = torch.randint(3, (5000,))
    radius = 0.1 + torch.rand(5000)
    angle = 6 * radius + arm * 2 * torch.pi / 3 + 0.3 * torch.randn(5000)
    return TensorDataset(torch.stack([radius * angle.cos(), radius * angle.sin()], dim=1), arm)


class Net(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(2, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 3)
        )

    def loss(self, inputs: Tensor, targets: Tensor) -> Tensor:
        return nn.functional.cross_entropy(self.layers(inputs), targets)

    def metrics(self, inputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """Optional: what evalers report besides the loss."""
        return {"accuracy": (self.layers(inputs).argmax(1) == targets).float().mean()}

    def decode(self, inputs: Tensor) -> list[str]:
        """Optional: one string a row, for decoders and `troupe predict`."""
        return [str(arm) for arm in self.layers(inputs).argmax(1).tolist()]
