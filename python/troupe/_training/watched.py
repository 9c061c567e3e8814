"""The training of a script that troupe only watches. Its place in its own loops cannot be restored."""

import gc
import weakref
from types import FrameType
from typing import Any

from torch import nn
from torch.optim import Optimizer

from .._base.errors import Misuse
from .._carry.carrier import Surroundings
from .._private_apis import pytorch
from .._state.state import Saved, State
from .._state.tensors import TensorSource
from .declarations import Declarations
from .recorded import RecordedTraining


class WatchedTraining(RecordedTraining):
    """A checkpoint holds only weights, for the exports. A new process gets to its step by making all before it."""

    # Starting again is as good as another run of the script, whatever that gives.
    _compares_replays = False
    # The script may have let go of its modules by its end. They are kept until it has turned to another optimizer.
    _trained: tuple[tuple["weakref.ref[Optimizer]", list[nn.Module]], ...] = ()

    @property
    def has_updated(self) -> bool:
        return self._has_updated

    def rehearses_before(self, tree: Any) -> bool:
        is_behind = self.number < tree["number"] and not self.is_stopped
        if is_behind:
            self._end_rehearsal()
            self._rehearse(tree["number"], {"behind": 0, "rate_scale": 1})
        return is_behind

    def save(self, is_checkpoint: bool = False) -> Saved:
        try:
            saved = State(self._trained_modules() if is_checkpoint else {}).save()
        except Misuse as fault:
            self._host.warn(f"the weights are not exported: {fault.args[0]}")
            saved = State({}).save()
        saved.tree["number"] = self.number
        return saved

    def restore(self, tree: Any, source: TensorSource, fork_step: int | None = None) -> None:
        if fork_step is not None:
            raise Misuse("a script that was only watched cannot be forked", "start a new run")
        self._end_rehearsal()

    def _surroundings(self, declared: Declarations, caller: FrameType) -> Surroundings:
        return Surroundings([], caller, [], declared.ignored, [self], [(None, False)])

    def _check_optimizer(self, optimizer: Optimizer) -> None:
        if self._learning_rate is None:
            self._note_rate_of(optimizer)
        if not any(known() is optimizer for known, _ in self._trained):
            living = (one for one in self._trained if one[0]() is not None)
            self._trained = (*living, (weakref.ref(optimizer), _outermost_trained_by(optimizer)))

    def _trained_modules(self) -> dict[str, nn.Module]:
        """A lone one is called `model`, and several go by their classes."""
        outer = list({id(one): one for _, modules in self._trained for one in modules}.values())
        if len(outer) == 1:
            return {"model": outer[0]}
        return {f"{type(one).__name__}-{number}": one for number, one in enumerate(outer, 1)}


def _outermost_trained_by(optimizer: Optimizer) -> list[nn.Module]:
    parameters = {id(one) for group in optimizer.param_groups for one in group["params"]}
    modules = [one for one in gc.get_objects() if issubclass(type(one), nn.Module) and pytorch.is_set_up(one)]
    trained = [one for one in modules if not parameters.isdisjoint(map(id, one.parameters()))]
    inner = {id(child) for one in trained for child in one.children()}
    return sorted((one for one in trained if id(one) not in inner), key=lambda one: type(one).__name__)
