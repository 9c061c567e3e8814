"""The model and its step, in plain PyTorch. A copy of this file lies beside the script."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional


@dataclass(frozen=True)
class Size:
    width: int
    depth: int
    length: int
    words: int
    rows: int


# The first is for the same bytes, and the others for timing. The last has a billion parameters.
SIZES = {
    "tiny": Size(32, 1, 16, 32, 8),
    "cpu": Size(128, 2, 32, 256, 8),
    "gpu": Size(512, 6, 256, 8192, 16),
    "large": Size(2048, 18, 1024, 32_000, 4),
}


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = max(2, width // 128)
        self.norm, self.mix, self.out = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.rest = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width), nn.Dropout(0.1)
        )

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.mix(self.norm(x)).view(*x.shape[:2], 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        heard = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.out(heard.transpose(1, 2).flatten(2))
        return x + self.rest(x)  # type: ignore[no-any-return]


def make_model(size: Size, device: str) -> nn.Sequential:
    torch.manual_seed(0)
    blocks = [Block(size.width) for _ in range(size.depth)]
    layers = [
        nn.Embedding(size.words, size.width),
        *blocks,
        nn.LayerNorm(size.width),
        nn.Linear(size.width, size.words),
    ]
    return nn.Sequential(*layers).to(device)


def make_tokens(size: Size, count: int) -> Tensor:
    """Rows that count up, each by a stride of its own."""
    draw = torch.Generator().manual_seed(1)
    start, stride = (torch.randint(1, most, (count, 1), generator=draw) for most in (size.words, 3))
    return (start + stride * torch.arange(size.length + 1)) % size.words


def loss_of(model: nn.Module, tokens: Tensor, dtype: torch.dtype) -> Tensor:
    with torch.autocast(tokens.device.type, dtype, enabled=dtype != torch.float32):
        logits = model(tokens[:, :-1])
    return functional.cross_entropy(logits.float().flatten(0, 1), tokens[:, 1:].flatten())
