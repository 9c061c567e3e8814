"""Lowers the learning rates after a rollback, unseen by the script's schedulers."""

from typing import Any

from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook


class RateScale:
    """Each rate is multiplied for as long as its optimizer steps, and then put back."""

    def __init__(self) -> None:
        self.scale = 1.0
        self._hooks: list[Any] = []
        # One optimizer's step() may call another's, or its base class's, on the same groups.
        self._steps_under_way: list[list[tuple[dict[str, Any], Any]]] = []

    def set(self, scale: float) -> None:
        self.scale = scale
        # A run that has no use for the hooks does not pay for them.
        if scale != 1 and not self._hooks:
            self._hooks = [
                register_optimizer_step_pre_hook(self._lower),
                register_optimizer_step_post_hook(self._put_back),
            ]

    def after_step(self) -> None:
        """In case the script has caught an exception from step()."""
        while self._steps_under_way:
            self._put_back()

    def stop(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def _lower(self, optimizer: Optimizer, *_: object) -> None:
        lowered = {id(group) for step in self._steps_under_way for group, _ in step}
        rates = [(group, group.get("lr")) for group in optimizer.param_groups if id(group) not in lowered]
        self._steps_under_way.append([(group, rate) for group, rate in rates if rate is not None])
        for group, rate in self._steps_under_way[-1]:
            group["lr"] = rate * self.scale

    def _put_back(self, *_: object) -> None:
        for group, rate in self._steps_under_way.pop():
            group["lr"] = rate
