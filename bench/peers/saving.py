"""How long each of PyTorch's ways holds training up for 384 MiB, and how long it takes only to copy them."""

import shutil
import statistics
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path

import torch
from torch.distributed.checkpoint.state_dict_saver import async_save

from bench.peers import common

options = common.start()
state = {str(layer): torch.rand(2048, 2048) for layer in range(24)}
buffer = [torch.ones_like(tensor) for tensor in state.values()]


def copy(_: Path) -> None:
    for kept, tensor in zip(buffer, state.values(), strict=True):
        kept.copy_(tensor)


def median_ms(save: Callable[[Path], object]) -> float:
    stalls = []
    for _ in range(5):
        (folder := options.folder / "saved").mkdir()
        before = time.perf_counter()
        writing = save(folder)
        stalls.append(1000 * (time.perf_counter() - before))
        if isinstance(writing, Future):
            writing.result()
        shutil.rmtree(folder)
    return statistics.median(stalls)


common.report(
    copy=median_ms(copy),
    save=median_ms(lambda folder: torch.save(state, folder / "state.pt")),
    async_save=median_ms(lambda folder: async_save(state, checkpoint_id=folder, no_dist=True)),
)
