"""A small GPT that learns English spelling, and makes up words at each checkpoint: troupe run gpt.py

The words are those of the CMU Pronouncing Dictionary, from Debian's pocketsphinx-en-us or the file that CMUDICT names.
"""

import argparse
import os
import random
import re
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

import troupe

DICTIONARY = Path(os.environ.get("CMUDICT", "/usr/share/pocketsphinx/model/en-us/cmudict-en-us.dict"))
LETTERS = " abcdefghijklmnopqrstuvwxyz"
CONTEXT = 32


class GPT(nn.Module):
    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.letters, self.places = nn.Embedding(len(LETTERS), width), nn.Embedding(CONTEXT, width)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(width, 4, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True)
            for _ in range(layers)
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, len(LETTERS)))

    def forward(self, text: Tensor) -> Tensor:
        hidden = self.letters(text) + self.places.weight[: text.shape[1]]
        mask = nn.Transformer.generate_square_subsequent_mask(text.shape[1], text.device)
        for block in self.blocks:
            hidden = block(hidden, mask, is_causal=True)
        logits: Tensor = self.head(hidden)
        return logits


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--lr", type=float, default=0.003)
parser.add_argument("--steps", type=int, default=2000)
parser.add_argument("--checkpoint-every", type=int, default=500)
parser.add_argument("--batch-size", type=int, default=32)
parser.add_argument("--width", type=int, default=64)
parser.add_argument("--layers", type=int, default=2)
args = parser.parse_args()
torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
# On a GPU, attention uses its deterministic kernel only if PyTorch is told to insist.
torch.use_deterministic_algorithms(True)

words = re.findall(r"^([a-z]+) ", DICTIONARY.read_text(), re.MULTILINE)
random.Random(0).shuffle(words)
letters = torch.tensor([LETTERS.index(letter) for letter in " ".join(words)], device=device)
held_out, train = letters[:8000].unfold(0, CONTEXT + 1, CONTEXT), letters[8000:].unfold(0, CONTEXT + 1, 1)

model = GPT(args.width, args.layers).to(device)
optimizer = torch.optim.AdamW(model.parameters(), args.lr)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.steps)


def loss_on(text: Tensor) -> Tensor:
    return functional.cross_entropy(model(text[:, :-1]).flatten(0, 1), text[:, 1:].flatten())


@troupe.evaler
def valid() -> dict[str, Tensor]:
    loss = loss_on(held_out)
    return {"loss": loss, "perplexity": loss.exp()}


@troupe.decoder
def samples() -> Iterator[dict[str, str]]:
    text = torch.zeros(16, 1, dtype=torch.long)
    while text.shape[1] < CONTEXT:
        text = torch.cat([text, model(text.to(device))[:, -1].softmax(1).cpu().multinomial(1)], dim=1)
    for row in text.tolist():
        yield {"text": "".join(LETTERS[letter] for letter in row).strip()}


# With no data, the loop draws its own batches: the generators are seeded before each step.
state = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
for step, _ in troupe.steps(state=state, max_steps=args.steps, checkpoint_every=args.checkpoint_every):
    loss = loss_on(train[torch.randint(len(train), (args.batch_size,), device=device)])
    optimizer.zero_grad()
    loss.backward()
    norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    scheduler.step()
    step.log(loss=loss, gradient_norm=norm)
