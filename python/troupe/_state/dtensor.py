"""Tensors of which each replica holds a block, as `fully_shard` makes them."""

import sys
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from .._private_apis import pytorch

# A dimension for each one of the mesh, or None where the tensor is the same along it.
Cuts = list[int | None]


def is_sharded(tensor: object) -> bool:
    if type(tensor) is Tensor or type(tensor) is nn.Parameter:
        return False
    # A script that has not imported the class has no such tensor.
    return isinstance(tensor, getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ()))


def local(tensor: Tensor) -> Tensor:
    """This replica's block. Unlike the whole, looking at it takes no collective."""
    return pytorch.block_of(tensor) if is_sharded(tensor) else tensor


def cuts_of(tensor: Any) -> Cuts | None:
    """None unless each replica's part is one block of the whole."""
    kinds = [type(placement).__name__ for placement in tensor.placements]
    if not {"Shard", "Replicate"}.issuperset(kinds) or tensor.device_mesh.get_coordinate() is None:
        return None
    return [placement.dim if placement.is_shard() else None for placement in tensor.placements]


def start_of(tensor: Any) -> list[int] | None:
    """Where this replica's block lies in the whole, which is cut as torch.chunk does. None if it is cut otherwise."""
    cuts, mesh = cuts_of(tensor), tensor.device_mesh
    if cuts is None:
        return None
    start, sizes = [0] * tensor.dim(), list(tensor.shape)
    for cut, place, count in zip(cuts, mesh.get_coordinate(), mesh.shape, strict=True):
        if cut is not None:
            chunk = -(-sizes[cut] // count)
            first = min(place * chunk, sizes[cut])
            start[cut], sizes[cut] = start[cut] + first, min(chunk, sizes[cut] - first)
    return start if sizes == list(local(tensor).shape) else None


def mesh_names(tensor: Any) -> list[str]:
    return list(tensor.device_mesh.mesh_dim_names or [""] * tensor.device_mesh.ndim)


def empty(node: Any, dtype: torch.dtype, like: Any, others: Iterable[object]) -> Tensor | None:
    """A tensor to load a node into: sharded as the parameter `like` is, or as it was, on a mesh that `others` have.

    None if it is to be whole in this job.
    """
    fits = is_sharded(like) and list(like.shape) == node["shape"]
    if "cuts" in node and not (fits and cuts_of(like) == node["cuts"]):
        peer: Any = next((one for one in others if is_sharded(one) and mesh_names(one) == node["mesh"]), None)
        if peer is not None:
            made = sys.modules["torch.distributed.tensor"]
            placements = [made.Replicate() if cut is None else made.Shard(cut) for cut in node["cuts"]]
            return made.empty(node["shape"], dtype=dtype, device_mesh=peer.device_mesh, placements=placements)  # type: ignore[no-any-return]
    return torch.empty_like(like, dtype=dtype) if fits else None


def has_flat_parameters(module: nn.Module) -> bool:
    kind = getattr(sys.modules.get("torch.distributed.fsdp"), "FullyShardedDataParallel", None)
    return kind is not None and any(isinstance(part, kind) for part in module.modules())


def reshard(module: nn.Module) -> None:
    """After a forward pass with no backward one, FSDP leaves whole copies in the place of some parameters."""
    if (kind := pytorch.sharded_module_class()) is not None:
        for part in module.modules():
            if isinstance(part, kind):
                part.reshard()
