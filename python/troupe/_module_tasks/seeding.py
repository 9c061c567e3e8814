"""The global generators that a user's code draws from."""

import random

import numpy as np
import torch


def seed(value: int) -> None:
    random.seed(value)
    np.random.seed(value & 0xFFFFFFFF)  # noqa: NPY002


def seed_all(value: int) -> None:
    """PyTorch's too. A GPU's starts from a random seed, and is seeded when it is first used."""
    seed(value)
    torch.manual_seed(value)
