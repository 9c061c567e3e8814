"""A small transformer whose learning rate is far too high: troupe run rescue.toml

It learns English spelling from the CMU Pronouncing Dictionary: Debian's pocketsphinx-en-us, or the file that CMUDICT
names. Left alone, its loss blows up. `-- --lr 0.6` is a rate that suits it.
"""

import argparse
import os
import random
import re
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

import troupe

DICTIONARY = Path(os.environ.get("CMUDICT", "/usr/share/pocketsphinx/model/en-us/cmudict-en-us.dict"))
LETTERS = " abcdefghijklmnopqrstuvwxyz"
CONTEXT, WIDTH, WARM_UP = 16, 32, 200


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.letters, self.places = nn.Embedding(len(LETTERS), WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.block = nn.TransformerEncoderLayer(WIDTH, 2, 4 * WIDTH, 0.0, "gelu", batch_first=True, norm_first=True)
        self.head = nn.Linear(WIDTH, len(LETTERS))

    def forward(self, text: Tensor) -> Tensor:
        mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT)
        logits: Tensor = self.head(self.block(self.letters(text) + self.places.weight, mask, is_causal=True))
        return logits


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--lr", type=float, default=4.0)
parser.add_argument("--steps", type=int, default=1000)
args = parser.parse_args()
torch.manual_seed(0)

words = re.findall(r"^([a-z]+) ", DICTIONARY.read_text(), re.MULTILINE)
random.Random(0).shuffle(words)
letters = torch.tensor([LETTERS.index(letter) for letter in " ".join(words)])
held_out, train = letters[:8000].unfold(0, CONTEXT + 1, CONTEXT), letters[8000:].unfold(0, CONTEXT + 1, 1)

model = Transformer()
optimizer = torch.optim.SGD(model.parameters(), args.lr, momentum=0.9)
scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: min((n + 1) / WARM_UP, 1) * (1 - n / args.steps))


def loss_on(text: Tensor) -> Tensor:
    return functional.cross_entropy(model(text[:, :-1]).flatten(0, 1), text[:, 1:].flatten())


@troupe.evaler
def valid() -> dict[str, Tensor]:
    return {"loss": loss_on(held_out)}


state = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
for step, _ in troupe.steps(state=state, max_steps=args.steps, checkpoint_every=50):
    loss = loss_on(train[torch.randint(len(train), (32,))])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    scheduler.step()
    step.log(loss=loss)
