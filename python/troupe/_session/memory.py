"""How much of the host's memory a trainer's snapshots will take."""

from torch.optim import SGD, Optimizer

from .._distributed import alike
from .._state.state import Saved, State


def snapshot_sizes(state: State, saved: Saved, replicas: int) -> tuple[int, int]:
    """One copy of everything, and what each further replica adds. Optimizers that have no state yet are estimated."""
    sizes = saved.whole_bytes()
    for optimizer in state.optimizers:
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                if (
                    parameter.requires_grad
                    and parameter not in optimizer.state
                    and (name := saved.saver.name_of(parameter))
                ):
                    sizes[name] += _moments(optimizer, group) * parameter.numel() * parameter.element_size()
    held_once = {*alike.candidates(saved, replicas), *saved.saver.shards}
    return sum(sizes.values()), sum(size for name, size in sizes.items() if name not in held_once)


def _moments(optimizer: Optimizer, group: dict[str, object]) -> int:
    """For each element of a parameter."""
    if isinstance(optimizer, SGD):
        return int(bool(group.get("momentum")))
    return 1 + ("betas" in group) + bool(group.get("amsgrad"))
