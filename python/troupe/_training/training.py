"""Makes steps, and knows where training stands. It is the same under a worker and under plain `python`.

Its subclasses differ in who runs the loop: seeded.py is for troupe.steps, and recorded.py for a framework.
"""

import abc
import os
from collections.abc import Callable
from typing import Any, NamedTuple, TypedDict

from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from .._base.errors import Misuse, in_child_process
from .._base.host import Host, JobFacts, Loss, called_by_script
from .._carry.carrier import Carrier, Surroundings
from .._carry.first_step import FirstStep
from .._determinism import kernels
from .._devices import accelerator
from .._distributed.agreement import differing_weights
from .._distributed.replicas import Replicas
from .._protocol.control_page import PAUSE, STEP
from .._protocol.frames import Metrics, Run, StepsMade
from .._state import gradients
from .._state.decode import Loader
from .._state.hyperparameters import FirstValues
from .._state.schedules import Schedules
from .._state.state import Saved, State
from .._state.tensors import TensorSource
from .declarations import Declarations
from .limits import Limits, Request
from .logbook import Logbook
from .rate_scale import RateScale
from .results import Results
from .scored_weights import AsScored, export_as_scored, swapping_optimizers
from .step_records import StepRecords

# Of the tree in a checkpoint. The first has no number, and nothing carried.
_FORMAT = 2


class Phase(NamedTuple):
    """One of a script's loops. A run's steps are numbered through all of them."""

    loops_before: int
    steps_before: int


FIRST = Phase(0, 0)
# Gets each batch as it is handed out, with the indices of its rows if the data has any.
BatchSink = Callable[[Any, Any], None]


class Position(TypedDict):
    """Where training stands, as a checkpoint has it."""

    number: int
    epoch: int
    is_stopped: bool
    has_loss: bool
    regular: list[int]
    replicas: int
    gpu: str


class Training(abc.ABC):
    """Its driver grants it a stretch of steps at a time, and takes a report after each."""

    _compares_replays = True

    def __init__(
        self,
        state: State,
        limits: Limits,
        declared: Declarations,
        job: JobFacts,
        host: Host,
        replicas: Replicas | None,
        phase: Phase,
        request: Request,
    ) -> None:
        """A subclass calls `_begin` once it has set itself up."""
        self.state, self.limits, self.phase, self.scorers = state, limits, phase, declared.scorers
        self.trains = job.name == "trainer"
        self.escalate, self.control = host.escalate, host.control
        self._rank, self._host, self._replicas = job.rank, host, replicas
        # Whether some replica has made steps whose losses it has yet to read.
        self.is_unread_anywhere = False
        self.first_values = FirstValues(request.state, request.data)
        self._schedules = Schedules(state.reached.values())
        self._rate_scale = RateScale()
        self._results = Results(declared.scorers, host)
        self.logbook = Logbook(os.environ.get("TROUPE_LATE_LOSSES") == "1")
        # The last step that was made, the last that is granted, and the epoch of the former.
        self.number = self._until = phase.steps_before
        self.epoch = 0
        self.is_stopped = self.is_restored = self.is_in_step = self.is_forked = False
        self._has_loss = self._has_updated = False
        self._learning_rate: float | Tensor | None = None
        self._non_finite = ""
        self._first_batch = self._digest = 0
        self._is_exact = request.exact
        self._records = StepRecords(host.control, request.exact)
        # What the last restore could not bring back. It counts once a step follows.
        self._crossed: list[Loss] = []
        self.is_rehearsing = self._has_trained = False
        self._hooks: list[Any] = []
        # Since the last report.
        self.data_secs = 0.0

    @property
    @abc.abstractmethod
    def data_length(self) -> int | None: ...

    @abc.abstractmethod
    def begin_step(self) -> Any:
        """None once a report is due."""

    @abc.abstractmethod
    def end_step(self) -> None:
        """Does nothing unless one is under way."""

    @abc.abstractmethod
    def is_over(self) -> bool: ...

    @abc.abstractmethod
    def behind_after_step(self) -> int: ...

    @abc.abstractmethod
    def show_batches_to(self, sink: BatchSink) -> None:
        """Call it before any is read."""

    @abc.abstractmethod
    def loaders(self) -> list[Any]: ...

    @property
    @abc.abstractmethod
    def can_repeat(self) -> bool: ...

    @abc.abstractmethod
    def repeat(self, tree: Any, source: TensorSource, batches: list[Any]) -> bool:
        """Makes the last step again from the state before it, on these batches. Only what it logs is of any use.

        Returns whether that is yet to happen, in the script's own loop.
        """

    @abc.abstractmethod
    def _save_data(self, saved: Saved) -> None: ...

    @abc.abstractmethod
    def _restore_data(self, tree: Any, position: Any, loader: Loader, is_fork: bool) -> None: ...

    @property
    def has_trained(self) -> bool:
        return self._has_trained

    @property
    def regular_checkpoints(self) -> list[int]:
        """The steps of the latest."""
        return self._results.regular

    def is_at_regular_checkpoint(self) -> bool:
        return self._results.regular[-1:] == [self.number]

    def own_results(self) -> dict[str, Metrics]:
        """Those that the loop itself has found for the step that it stands at, by job."""
        return {}

    def grant(self, run: Run) -> None:
        self.logbook.alarm_above, self.logbook.is_careful = float(run["alarm_above"]), run["careful"]
        self._rate_scale.set(run["rate_scale"])
        self.report_losses(self.number + 1, self._crossed)
        self._crossed, self._has_trained = [], self._has_trained or not self.is_rehearsing
        self.carrier.before_step()
        self._until, self.is_unread_anywhere = run["until"], False

    def rehearses_before(self, tree: Any) -> bool:
        """If it has, it has granted step 1, for what that sets up. Nothing else of it counts, so restore afterwards."""
        step = self.carrier.must_make_first_step(tree.get("carried"))
        if step is not None:
            self._rehearse(self.number + 1, step)
        return step is not None

    def report_losses(self, number: int, losses: list[Loss], scorer: str = "") -> None:
        for loss in losses:
            self._host.report_loss(number, loss, scorer)

    def report(self, is_whole: bool = True) -> tuple[StepsMade, float | None]:
        """The steps since the last report. In one that is not whole, also the loss of the step under way."""
        next_batches, rates, digests, logged = self.logbook.take()
        self._records.fill_in()
        loss = logged["loss"][-1] if "loss" in logged else None
        logged = {name: values[:-1] for name, values in logged.items()}
        if own_rates := logged.pop("learning_rate", None):
            rates = [rate if own is None else own for rate, own in zip(rates, own_rates, strict=True)]
        data_secs, self.data_secs = self.data_secs, 0.0
        non_finite, self._non_finite = self._non_finite, ""
        made: StepsMade = {
            "first": self.number - len(next_batches) + 1,
            "next_batches": next_batches,
            "logged": {"loss": [None] * len(next_batches), **logged},
            "epoch": self.epoch,
            "learning_rates": [rate * self._rate_scale.scale for rate in rates],
            "digests": digests,
            "last": is_whole and self.is_over(),
            "wants_checkpoint": bool(next_batches) and self.is_at_regular_checkpoint(),
            "last_step": self.limits.last_step,
            "non_finite": non_finite,
            "dwell": {},
            "data_secs": data_secs,
            "gpu_use": None,
            "gpu_bytes": None,
        }
        return made, loss

    def save(self, is_checkpoint: bool = False) -> Saved:
        """Unless it `is_checkpoint`, nothing will be exported from it."""
        saved = self.state.save(self._position())
        tree, saver = saved.tree, saved.saver
        tree |= {"format": _FORMAT, "first_values": self.first_values.of_run, "phase": self.phase.loops_before}
        self._save_data(saved)
        tree["gradients"] = gradients.save(self.state.parameters(), saver)
        tree["carried"] = self.carrier.save(saved, warns=is_checkpoint and self._is_exact)
        if is_checkpoint and self.number:
            export_as_scored(self.swapping, saved)
            if self._replicas:
                self.report_losses(self.number, differing_weights(self.state, self._replicas))
        return saved

    def restore(self, tree: Any, source: TensorSource, fork_step: int | None = None) -> None:
        """After a restart or a rollback."""
        self._end_rehearsal()
        if tree.get("format", 1) > _FORMAT:
            raise Misuse("a later troupe wrote this checkpoint", "upgrade troupe")
        loader = self.state.loader_for(tree, source)
        number = loader.load(tree["position"])["number"]
        is_fork, made = number == fork_step, number - self.phase.steps_before
        with self.carrier.resuming(tree.get("carried"), loader, made, is_fork, self._has_trained):
            position: Position = self.state.restore(tree, loader)
            gradients.restore(self.state.parameters(), tree.get("gradients", {}), loader)
        self._crossed = self.carrier.losses
        self._take_first_values(tree, is_fork)
        kernels.warn_of_other_gpu(position["gpu"], self._host.warn)
        self.number, self.epoch = position["number"], position["epoch"]
        self.is_stopped, self._has_loss = position["is_stopped"], position["has_loss"]
        self.is_restored, self._until = True, 0
        self._results.restore(position["regular"])
        self._restore_data(tree, position, loader, is_fork)

    def seed_for_scorers(self, position: Any) -> int:
        return int(position["data"]["first_seeds"][""])

    def take_up_after_scoring(self, tree: Any, source: TensorSource, fork_step: int | None = None) -> None:
        """From the checkpoint of the step that it is at. The data and the gradients have not moved."""
        loader = self.state.loader_for(tree, source)
        with self.carrier.taking_up(tree.get("carried"), loader):
            self.state.restore(tree, loader)
        self._take_first_values(tree, self.number == fork_step)

    def load_weights(self, tree: Any, source: TensorSource, as_scored: bool) -> None:
        loader = self.state.loader_for(tree, AsScored(tree, source) if as_scored else source)
        self.carrier.restore_module_parts(tree.get("carried"), loader, lambda: self.state.restore_modules(tree, loader))

    def foresee(self, tree: Any, source: TensorSource) -> str:
        """What would be wrong with the schedule in going on from there to the last step. Restore afterwards."""
        return ""

    def stop_watching(self) -> None:
        for hook in self._hooks:
            hook.remove()
        self._rate_scale.stop()

    def end(self) -> None:
        self.stop_watching()

    @called_by_script
    def log(self, values: dict[str, Any]) -> None:
        self.logbook.log(values)

    def _begin(self, around: Surroundings) -> None:
        """Takes note of all that the script holds, which is what checkpoints are compared with."""
        if self.trains:
            self._hooks = [
                register_optimizer_step_pre_hook(self._before_update),
                register_optimizer_step_post_hook(self._after_update),
            ]
        self.carrier = Carrier(self.state, around, self._host)
        may_swap = any(hasattr(type(one), "eval") for one in self.state.optimizers)
        readings = list(map(self.carrier.reading_of, around.scorers)) if may_swap else []
        self.swapping = swapping_optimizers(self.state, readings)

    def _rehearse(self, until: int, step: FirstStep) -> None:
        self.is_rehearsing = True
        usual = {"type": "run", "alarm_above": float("inf"), "careful": False, "may_spin": True}
        self.grant({"until": until, "next_batch": step["behind"], "rate_scale": step["rate_scale"], **usual})  # type: ignore[typeddict-item]

    def _end_rehearsal(self) -> None:
        if self.is_rehearsing:
            self.report()
            self.is_rehearsing = False

    def _position(self) -> Position:
        return {
            "number": self.number,
            "epoch": self.epoch,
            "is_stopped": self.is_stopped,
            "has_loss": self._has_loss,
            "regular": self._results.regular,
            "replicas": self._count_replicas(),
            "gpu": accelerator.describe(),
        }

    def _take_first_values(self, tree: Any, is_fork: bool) -> None:
        if is_fork:
            self.first_values.take_effect(tree["first_values"], self._schedules, self._host.warn)
        else:
            self.first_values.keep_saved(tree["first_values"], self._host.warn)

    def _count_replicas(self) -> int:
        return self._replicas.count if self._replicas else 1

    def _check_not_forked(self) -> None:
        if self.is_forked:
            raise in_child_process()

    def _enter_step(self, first_batch: int) -> int:
        """Returns its number."""
        number = self._host.control[STEP] = self.number + 1
        self.is_in_step, self._has_updated, self._learning_rate = True, False, None
        self._first_batch = first_batch
        return number

    def _note_step(self, epoch: int, behind: int) -> None:
        logbook, number = self.logbook, self.number + 1
        if self._rate_scale.scale != 1:
            self._rate_scale.after_step()
        self._has_loss |= logbook.step_has_loss
        if self._learning_rate is None:
            self._note_learning_rate()
        if self.carrier.awaits_first_step:
            first: FirstStep = {
                "behind": self._first_batch if number == self.phase.steps_before + 1 else 0,
                "rate_scale": self._rate_scale.scale,
            }
            self.carrier.after_first_step(first, lambda own: self._replicas.any(own)[0] if self._replicas else own)
        if not self.is_rehearsing and self._compares_replays:
            self._records.note(number, self._digest, logbook.step_losses, not logbook.has_unread)
        self.number, self.epoch = number, epoch
        self.is_in_step = self.is_restored = False
        logbook.end_step(behind, 0.0 if self._learning_rate is None else self._learning_rate, self._digest)
        if logbook.is_careful:
            self._non_finite = self.state.first_non_finite()
            logbook.is_due |= bool(self._non_finite)

    def _decide_on_report(self, wants_checkpoint: bool) -> None:
        """After each step. Replicas agree, since one that stopped alone would leave the others waiting in the next."""
        is_due = self.logbook.is_due or self._host.control[PAUSE]
        if self._replicas:
            is_over = self.is_over()
            is_due, wants_checkpoint, any_is_over, self.is_unread_anywhere = self._replicas.any(
                is_due, wants_checkpoint, is_over, self.logbook.has_unread
            )
            self.is_stopped |= any_is_over and not is_over
        every = self.limits.checkpoint_every
        if wants_checkpoint or (every and (self.number - self.phase.steps_before) % every == 0):
            self._results.note_checkpoint(self.number)
            is_due = True
        if is_due:
            self._until = self.number

    def _check_optimizer(self, optimizer: Optimizer) -> None:  # noqa: B027
        """Before each of its steps."""

    @called_by_script
    def _before_update(self, optimizer: Optimizer, args: object, kwargs: object) -> None:
        if self.is_in_step and not self.is_forked:
            self._has_updated = True
            self._check_optimizer(optimizer)
            if self._learning_rate is None:
                self._note_learning_rate()

    def _after_update(self, optimizer: Optimizer, args: object, kwargs: object) -> None:
        """Only where a save is likely to follow. Any other saves the gradients as if they were waiting."""
        limits, number = self.limits, self.number + 1
        ends_epoch = limits.at_epochs and (number + limits.shift) % (limits.steps_per_epoch or 1) == 0
        if number in (self._until, limits.max_steps) or ends_epoch or self._host.control[PAUSE]:
            gradients.note_update(optimizer)

    def _note_learning_rate(self) -> None:
        optimizers = self.state.optimizers
        if optimizers:
            self._note_rate_of(optimizers[0])

    def _note_rate_of(self, optimizer: Optimizer) -> None:
        if optimizer.param_groups:
            rate = optimizer.param_groups[0].get("lr")
            self._learning_rate = rate.clone() if isinstance(rate, Tensor) else None if rate is None else float(rate)
