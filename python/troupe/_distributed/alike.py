"""Under DDP every replica has the same weights and moments, so only rank 0 keeps a copy of them."""

import zlib
from typing import Any

import torch
from torch import Tensor

from .._base.errors import NeedsNewProcess
from .._carry.arrays import checksum, has_elements
from .._private_apis import ddp
from .._state.state import Saved
from .._state.tensors import DTYPES, SPELLINGS, Copies, TensorSource
from .replicas import Replicas

_LEAST_BYTES = 64 << 10


def candidates(saved: Saved, replicas: int) -> list[str]:
    if not ddp.spans(replicas):
        return []
    large = (name for name, one in saved.tensors.items() if one.nbytes >= _LEAST_BYTES and has_elements(one))
    return sorted(one for one in large if one.startswith(("model.", "optimizer.")) and one not in saved.saver.shards)


class Alike:
    """The tensors of one capture whose checksums agree on all replicas. They all have to call each method together."""

    def __init__(self, saved: Saved, replicas: Replicas) -> None:
        self._replicas = replicas
        live = {name: saved.tensors[name] for name in candidates(saved, replicas.count)}
        forms = zlib.crc32(repr([(name, one.dtype, one.shape, one.stride()) for name, one in live.items()]).encode())
        if len(set(replicas.gather(forms))) > 1:
            live = {}
        sums = replicas.gather_each([checksum(one) for one in live.values()]) if live else []
        self._sums = {name: each[0] for name, each in zip(live, sums, strict=True) if len(set(each)) == 1}
        self._live = {name: live[name] for name in self._sums}

    def left_out(self) -> list[str]:
        """Of this replica's snapshot."""
        return list(self._live) if self._replicas.rank else []

    def forms(self) -> dict[str, Any]:
        """For `HandedOut`."""
        return {name: [SPELLINGS[one.dtype], list(one.shape)] for name, one in self._live.items()}

    def completed(self, snapshot: TensorSource) -> TensorSource:
        """The whole capture. If an evaler has changed any of the live tensors since, rank 0 hands them out again."""
        if not self._live:
            return snapshot
        is_leader = self._replicas.rank == 0
        if self._replicas.any(
            not is_leader and any(checksum(self._live[one]) != self._sums[one] for one in self._live)
        )[0]:
            for name, live in self._live.items():
                copy = snapshot.read(name) if is_leader else torch.empty(live.shape, dtype=live.dtype, device="cpu")
                self._replicas.hand_out(copy)
                with torch.no_grad():
                    live.copy_(copy)
        return snapshot if is_leader else _WithLive(snapshot, self._live)


class HandedOut:
    """An earlier process's snapshot, with the tensors that only rank 0 has kept. All replicas read those together."""

    def __init__(self, own: TensorSource, forms: dict[str, Any], replicas: Replicas) -> None:
        self._own, self._forms, self._replicas = own, forms, replicas

    def read(self, name: str, into: Tensor | None = None) -> Tensor:
        if name not in self._forms:
            return self._own.read(name, into)
        if len(set(self._replicas.gather(zlib.crc32(name.encode())))) > 1:
            raise NeedsNewProcess("the ranks restore their tensors in different orders")
        spelling, shape = self._forms[name]
        copy = torch.empty(shape, dtype=DTYPES[spelling], device="cpu")
        self._replicas.hand_out(copy if self._replicas.rank else self._own.read(name, copy))
        return copy if into is None else Copies({name: copy}).read(name, into)


class _WithLive:
    def __init__(self, snapshot: TensorSource, live: dict[str, Tensor]) -> None:
        self._snapshot, self._live = snapshot, live

    def read(self, name: str, into: Tensor | None = None) -> Tensor:
        if name not in self._live:
            return self._snapshot.read(name, into)
        live = self._live[name].detach()
        if into is None:
            return live.to("cpu", copy=True, memory_format=torch.contiguous_format)
        return into if into.data_ptr() == live.data_ptr() else into.copy_(live)
