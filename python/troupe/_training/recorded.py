"""The training of a framework's own loop. Nothing is reseeded, so the result is that of plain `python`."""

import collections
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple

from .._base.errors import Misuse, NeedsNewProcess
from .._base.host import Host, JobFacts, Loss
from .._carry.carrier import Surroundings
from .._carry.scopes import scopes_around
from .._data_position import worker_states
from .._data_position.recorded import Recorded
from .._determinism.generators import host_generators
from .._determinism.seeds import seed_all
from .._devices import accelerator
from .._distributed.replicas import Replicas
from .._private_apis import ddp
from .._protocol.frames import Metrics, Objective, Run, StepsMade
from .._state import draws
from .._state.decode import Loader
from .._state.state import Saved, State
from .._state.tensors import TensorSource
from .declarations import Declarations
from .limits import Limits, Request
from .scorers import Scorer
from .training import FIRST, BatchSink, Phase, Position, Training

_LOSSES_AVERAGED = 100
# The jobs under which a loop's results go: its validation's, or if it has none, its recent training loss.
VALIDATION, TRAINING_LOSS = "evaler.valid", "evaler.train"


@dataclass(frozen=True)
class Framework:
    """The arguments of troupe.Session, beyond those that troupe.steps has too."""

    name: str
    last_step: int | None
    objective: Objective
    carried: list[object] = field(default_factory=list)
    threads: int | None = None
    why_only_watched: str = ""
    validate: Callable[[], Any] | None = None
    backward: Callable[[Any], Any] | None = None


class Turn(NamedTuple):
    """What follows a boundary."""

    restored: bool
    """Whether the state is now that of a checkpoint, so that the loop has to go on from `note`."""
    note: Any
    """What was given to the boundary at which the state stands."""
    is_over: bool
    """Whether the loop has to end here."""


class RecordedPosition(Position):
    note: Any
    recent_losses: list[float]
    syncs_buffers: bool


class RecordedTraining(Training):
    def __init__(
        self,
        request: Request,
        framework: Framework,
        declared: Declarations,
        job: JobFacts,
        host: Host,
        caller: FrameType,
        replicas: Replicas | None = None,
        phase: Phase = FIRST,
        is_in_sweep: bool = False,
    ) -> None:
        if declared.scorers and not framework.why_only_watched:
            what = f"{next(iter(declared.scorers))} is defined for a loop that {framework.name} runs"
            raise Misuse(what, "remove it, since the framework's own validation is reported")
        if framework.validate is not None:
            declared.scorers[VALIDATION] = Scorer(VALIDATION, framework.validate, False, False)
        limits = Limits(request.without_epochs(), None, phase.steps_before)
        super().__init__(State(request.state), limits, declared, job, host, replicas, phase, request)
        self.framework, self._is_in_sweep, self._seed = framework, is_in_sweep, job.seed
        self._data: Recorded[Any] | None = request.data
        self._expected_last = framework.last_step and framework.last_step + phase.steps_before
        self._note_last_step()
        self.note: Any = None
        self.epoch_under_way = 1
        # For the step under way, and once that has ended for its checkpoint.
        self.results: Metrics = {}
        self.has_validated = False
        self._recent = collections.deque[float](maxlen=_LOSSES_AVERAGED)
        self._stands_at: int | None = None
        self._begin(self._surroundings(declared, caller))
        if self._data is not None:
            self._data.report_to(host)

    @property
    def data_length(self) -> int | None:
        return self._data.length if self._data else None

    def grant(self, run: Run) -> None:
        super().grant(run)
        self._stands_at = None
        if self._data is not None:
            self._data.jump_to(run["next_batch"] or 0)

    def begin_step(self) -> Turn | None:
        if self.number >= self._until or self.is_over():
            return None
        self._enter_step(self._behind())
        self.results, self.has_validated = {}, False
        return Turn(self.is_restored, self.note, False)

    def last_turn(self) -> Turn:
        return Turn(self.is_restored, self.note, True)

    def end_step(self) -> None:
        if not self.is_in_step:
            return
        self._check_not_forked()
        if self._data is not None:
            self._digest, waited_secs = self._data.take_digest_and_wait()
            self.data_secs += waited_secs
        self._note_step(self.epoch_under_way, self._behind())
        self._stands_at = self.number
        # The worker has to hear that the end has moved before it waits there.
        self.logbook.is_due |= self._note_last_step()
        self._decide_on_report(bool(self.results) or (self.has_validated and bool(self.scorers)))

    def is_over(self) -> bool:
        return self.is_stopped or self.number >= (self.limits.max_steps or self.number + 1)

    def behind_after_step(self) -> int:
        return self._behind()

    def show_batches_to(self, sink: BatchSink) -> None:
        if self._data is not None:
            self._data.sink = sink

    def loaders(self) -> list[Any]:
        return self._data.parts if self._data else []

    @property
    def can_repeat(self) -> bool:
        return self.framework.backward is not None

    def repeat(self, tree: Any, source: TensorSource, batches: list[Any]) -> bool:
        assert self.framework.backward is not None
        self.state.restore(tree, self.state.loader_for(tree, source))
        for parameter in self.state.parameters():
            parameter.grad = None
        seed_all(self._seed)
        for batch in batches:
            if (loss := self.framework.backward(batch)) is not None:
                self.logbook.log({"loss": loss})
        return False

    def own_results(self) -> dict[str, Metrics]:
        if self.framework.objective["job"] == VALIDATION:
            return {VALIDATION: self.results} if self.results else {}
        # Outside a sweep, the best of such a run is its end.
        is_wanted = self._recent and (self._is_in_sweep or self.is_over())
        return {TRAINING_LOSS: {"loss": sum(self._recent) / len(self._recent)}} if is_wanted else {}

    def report(self, is_whole: bool = True) -> tuple[StepsMade, float | None]:
        made, loss = super().report(is_whole)
        self._recent.extend(one for one in made["logged"]["loss"] if one is not None)
        return made, loss

    def restore(self, tree: Any, source: TensorSource, fork_step: int | None = None) -> None:
        loader = self.state.loader_for(tree, source)
        if loader.load(tree["position"])["number"] == self._stands_at and not self.is_rehearsing:
            return
        if self._has_trained:
            raise NeedsNewProcess(f"{self.framework.name} cannot go back in its loop")
        if self._data is not None:
            # Before anything else changes, since they have a copy of the data set as it began.
            worker_states.restore(tree["data"]["workers"], loader, self._lose_data, self._data.parts)
        super().restore(tree, source, fork_step)
        self._stands_at = self.number

    def seed_for_scorers(self, position: Any) -> int:
        return self._seed

    def take_up_after_scoring(self, tree: Any, source: TensorSource, fork_step: int | None = None) -> None:
        super().take_up_after_scoring(tree, source, fork_step)
        self._restore_generators(tree, self.state.loader_for(tree, source))

    def _surroundings(self, declared: Declarations, caller: FrameType) -> Surroundings:
        data = self._data.parts if self._data else [None]
        scopes = scopes_around(caller, self._host.warn, has_loop=False)
        own: list[object] = [self, self._data] if self._data else [self]
        kinds = [(one, False) for one in data]
        return Surroundings(scopes, caller, [], declared.ignored, own, kinds, self.framework.carried)

    def _behind(self) -> int:
        return self._data.behind if self._data else 0

    def _note_last_step(self) -> bool:
        """Returns whether it has moved."""
        expected = self._expected_last if self.is_stopped or self.number < (self._expected_last or 0) else None
        ends = [one for one in (expected, self.limits.max_steps) if one]
        before, self.limits.last_step = self.limits.last_step, min(ends, default=None)
        return before != self.limits.last_step

    def _position(self) -> RecordedPosition:
        own = {"note": self.note, "recent_losses": list(self._recent), "syncs_buffers": ddp.syncs_buffers()}
        return {**super()._position(), **own}  # type: ignore[typeddict-item]

    def _save_data(self, saved: Saved) -> None:
        saver = saved.saver
        states = [draws.frozen(host_generators()), draws.frozen(accelerator.generators())]
        saved.tree["generators"] = draws.save(states, "troupe.generators", saver)
        saved.tree["data"] = self._data and self._data.save(saver)

    def _restore_data(self, tree: Any, position: Any, loader: Loader, is_fork: bool) -> None:
        if position["replicas"] != self._count_replicas():
            what = f"{self.framework.name} cannot go on with {self._count_replicas()} ranks from a checkpoint of"
            raise Misuse(f"{what} {position['replicas']}", "keep the number, or start a new run from the weights")
        self.note, self.results = position["note"], {}
        self._recent = collections.deque(position["recent_losses"], maxlen=_LOSSES_AVERAGED)
        ddp.sync_buffers(position["syncs_buffers"])
        if self._data is not None:
            self._data.restore(tree["data"], loader)
        self._restore_generators(tree, loader)
        # Whether a fork has more to do is for its own script to say.
        self.is_stopped &= not is_fork
        self._note_last_step()

    @staticmethod
    def _restore_generators(tree: Any, loader: Loader) -> None:
        host, devices = draws.load(tree["generators"], loader)
        draws.thaw(host_generators(), host)
        draws.thaw(accelerator.generators(), devices)

    def _lose_data(self, text: str) -> None:
        fix = "leave multiprocessing_context at fork, or set persistent_workers=False"
        self._host.report_loss(self.number + 1, Loss("data_order", "the data", text, fix))
