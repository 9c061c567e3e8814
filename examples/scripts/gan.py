"""A GAN that draws clothes, with two optimizers and a moving average of the weights: troupe run gan.py

The data is Debian's dataset-fashion-mnist, or the folder that FASHION_MNIST names.
"""

import argparse
import gzip
import os
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.data import DataLoader, TensorDataset

import troupe

FOLDER = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
NOISE, PIXELS = 64, 28 * 28

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--lr", type=float, default=0.0004)
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--rows", type=int, default=60000, help="use only this many images")
parser.add_argument("--batch-size", type=int, default=128)
parser.add_argument("--width", type=int, default=256)
args = parser.parse_args()
torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"


def network(inputs: int, outputs: int) -> nn.Sequential:
    hidden = [nn.Linear(inputs, args.width), nn.LeakyReLU(0.2), nn.Linear(args.width, args.width), nn.LeakyReLU(0.2)]
    return nn.Sequential(*hidden, nn.Linear(args.width, outputs)).to(device)


with gzip.open(FOLDER / "train-images-idx3-ubyte.gz") as file:
    pixels = bytearray(file.read(16 + args.rows * PIXELS))
images = torch.frombuffer(pixels, dtype=torch.uint8, offset=16).view(-1, PIXELS)
loader = DataLoader(TensorDataset(images), args.batch_size, shuffle=True)

artist, critic = network(NOISE, PIXELS).append(nn.Tanh()), network(PIXELS, 1)
average = AveragedModel(artist, multi_avg_fn=get_ema_multi_avg_fn(0.99))
artist_optimizer = torch.optim.Adam(artist.parameters(), args.lr, betas=(0.5, 0.999))
critic_optimizer = torch.optim.Adam(critic.parameters(), args.lr, betas=(0.5, 0.999))


@troupe.evaler
def likeness() -> dict[str, Tensor]:
    """How far each pixel's mean and spread are from those of real images. A GAN's own losses say little."""
    real = images[:2000].to(device) / 127.5 - 1
    drawn = average(torch.randn(len(real), NOISE, device=device))
    return {"loss": (real.mean(0) - drawn.mean(0)).abs().mean() + (real.std(0) - drawn.std(0)).abs().mean()}


state = {"artist": artist, "critic": critic, "average": average, "optimizers": [artist_optimizer, critic_optimizer]}
for step, (batch,) in troupe.steps(loader, state=state, max_epochs=args.epochs, checkpoint_every="epoch"):
    fake = artist(torch.randn(len(batch), NOISE, device=device))
    critic_loss = softplus(-critic(batch.to(device) / 127.5 - 1)).mean() + softplus(critic(fake.detach())).mean()
    critic_optimizer.zero_grad()
    critic_loss.backward()
    critic_optimizer.step()

    loss = softplus(-critic(fake)).mean()
    artist_optimizer.zero_grad()
    loss.backward()
    artist_optimizer.step()
    average.update_parameters(artist)
    step.log(loss=loss, critic_loss=critic_loss)

troupe.load("best")
with torch.no_grad():
    sheet = average(torch.randn(64, NOISE, device=device)).view(8, 8, 28, 28).transpose(1, 2)
path = troupe.job.dir / "drawn.pgm"
path.write_bytes(b"P5 224 224 255\n" + bytes(((sheet + 1) * 127.5).byte().flatten().tolist()))
print(f"drew {path}")
