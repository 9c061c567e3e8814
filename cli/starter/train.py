"""Replace the data and the model with your own. It runs under `troupe run train.py`, and under `python train.py`."""

import argparse

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import troupe

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.01)
parser.add_argument("--epochs", type=int, default=20)
args = parser.parse_args()
torch.manual_seed(0)

# Points on three interleaved spirals.
arms = torch.randint(3, (5000,))
radius = 0.1 + torch.rand(5000)
angle = 6 * radius + arms * 2 * torch.pi / 3 + 0.3 * torch.randn(5000)
points = torch.stack([radius * angle.cos(), radius * angle.sin()], dim=1)
loader = DataLoader(TensorDataset(points[:4000], arms[:4000]), batch_size=64, shuffle=True)

model = nn.Sequential(nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 3))
optimizer = torch.optim.AdamW(model.parameters(), lr=args.lr)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.epochs * len(loader))


@troupe.evaler
def valid() -> dict[str, torch.Tensor]:
    """Runs beside training, on each checkpoint."""
    logits, truth = model(points[4000:]), arms[4000:]
    return {"loss": nn.functional.cross_entropy(logits, truth), "accuracy": (logits.argmax(1) == truth).float().mean()}


# troupe finds and saves whatever else the steps change.
state = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
for step, (x, y) in troupe.steps(loader, state=state, max_epochs=args.epochs, checkpoint_every=250):
    loss = nn.functional.cross_entropy(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    scheduler.step()
    step.log(loss=loss)
