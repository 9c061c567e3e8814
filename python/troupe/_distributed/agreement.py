"""Checks that the replicas of a DistributedDataParallel hold the same weights."""

import functools
import zlib

from .._base.host import Loss
from .._carry.arrays import checksum, has_elements
from .._private_apis import ddp
from .._state.state import State
from .replicas import Replicas


def differing_weights(state: State, replicas: Replicas) -> list[Loss]:
    """All replicas have to call it together."""
    losses = []
    for name, module in state.held().values():
        if parameters := [one for one in ddp.parameters_kept_alike(module, replicas.count) if has_elements(one)]:
            sums = (checksum(one).to_bytes(4, "little") for one in parameters)
            first, *others = replicas.gather(functools.reduce(lambda total, one: zlib.crc32(one, total), sums, 0))
            if rank := next((rank for rank, other in enumerate(others, 1) if other != first), None):
                text = f"rank {rank} has other weights in `{name}` than rank 0, though DDP should keep them alike"
                fix = "let every rank step its optimizer at the same times, and with the same learning rate"
                losses.append(Loss("replicas_differ", name, text, fix))
    return losses
