"""Saves the gradients that wait for an update, as they do between the steps of a script that accumulates them."""

import torch
from torch import Tensor
from torch.optim import Optimizer

from .._private_apis import pytorch
from . import dtensor
from .decode import Loader
from .encode import Node, Saver


def note_update(optimizer: Optimizer, *_: object) -> None:
    """After each of its steps."""
    for group in optimizer.param_groups:
        pytorch.mark_gradients(group["params"])


def save(parameters: list[Tensor], saver: Saver) -> Node:
    """One that is used up or all zeros is only said to be there, since an optimizer passes over one that is not."""
    nodes = {}
    for parameter in parameters:
        gradient, path = parameter.grad, saver.originals.path_of(parameter)
        if gradient is None or path is None:
            continue
        if not pytorch.is_as_marked(gradient) and (
            gradient.is_sparse or dtensor.is_sharded(gradient) or gradient.any()
        ):
            nodes[path] = saver.tensor(gradient.detach(), f"troupe.gradients.{path}", "state")
        elif not gradient.is_sparse:
            nodes[path] = None
    return nodes


def restore(parameters: list[Tensor], nodes: Node, loader: Loader) -> None:
    for parameter in parameters:
        path = loader.originals.path_of(parameter)
        if path not in nodes:
            parameter.grad = None
        elif nodes[path] and nodes[path]["is"] == "sparse":
            parameter.grad = loader.load(nodes[path])
        else:
            # In place, since a captured CUDA graph or DDP's bucket may write to that very memory.
            if parameter.grad is None or parameter.grad.is_sparse:
                parameter.grad = torch.empty_like(parameter)
            parameter.grad.detach().zero_()
            if nodes[path]:
                loader.fill(nodes[path], parameter.grad)
