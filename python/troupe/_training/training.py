"""Makes steps, and knows where training stands. It is the same under a worker and under plain `python`."""

import collections
import os
from types import FrameType
from typing import Any, TypedDict

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from .._base.errors import Misuse, in_child_process
from .._base.host import Host, JobFacts, called_by_script
from .._checks.rules import Checks
from .._data_position.feed import END, Feed, SharedPosition
from .._data_position.rescaling import rescaled
from .._determinism import kernels, seeds
from .._determinism.generators import global_generators
from .._distributed.replicas import Replicas
from .._private_apis import ddp
from .._protocol.control_page import PAUSE, STEP
from .._protocol.frames import Run, StepsMade
from .._state.hyperparameters import FirstValues
from .._state.schedules import Schedules
from .._state.state import Saved, State
from .._state.tensors import TensorSource
from .limits import Limits, Request
from .logbook import Logbook
from .rate_scale import RateScale
from .results import Results
from .scorers import Scorer
from .step import Batches, Step


class Position(TypedDict):
    """Where training stands, as a checkpoint has it."""

    number: int
    epoch: int
    is_stopped: bool
    has_loss: bool
    regular: list[int]
    data: SharedPosition
    shift: int
    replicas: int
    gpu: str


class Training:
    """Its driver grants it a stretch of steps at a time, and takes a report after each."""

    def __init__(
        self,
        request: Request,
        scorers: dict[str, Scorer],
        job: JobFacts,
        host: Host,
        caller: FrameType,
        replicas: Replicas | None = None,
    ) -> None:
        self.scorers = scorers
        self.escalate = host.escalate
        self._rank = job.rank
        self._host = host
        self._replicas = replicas
        # Whether some replica has made steps whose losses it has yet to read.
        self.is_unread_anywhere = False
        seed = torch.initial_seed()
        self.feed = Feed(request.data, seed, job.rank, host)
        self.limits = Limits(request, self.feed.length)
        self.state = State(request.state, request.data)
        self.first_values = FirstValues(request.state, request.data)
        self._schedules = Schedules(self.state.reached.values())
        self._rate_scale = RateScale()
        self._results = Results(scorers, host)
        self.logbook = Logbook(os.environ.get("TROUPE_LATE_LOSSES") == "1")
        # The last step that was made, its epoch, and the last that is granted.
        self.number = self.epoch = self._until = 0
        self._step: Step | None = None
        self._batches: Batches[Any] | None = None
        self.is_stopped = self.is_restored = self.is_in_step = self.is_forked = False
        self._has_loss = False
        # How many batches the step under way may still fetch.
        self._wanted = 0
        self._has_updated = self._has_ended_epoch = False
        self._learning_rate: float | Tensor | None = None
        self._non_finite = ""
        self._seeds = seeds.Stream(seed, job.rank, "step")
        seeds.seed_cuda_when_it_starts()
        self._checks = self._hook = None
        if job.name == "trainer":
            self.feed.prepare()
            self._checks = Checks(self.state, self.feed.source.parts, caller, host.warn)
            self._hook = register_optimizer_step_pre_hook(self._before_update)
        if replicas:
            self._check_same_loop(replicas)

    @property
    def checks(self) -> Checks:
        assert self._checks is not None, "only a trainer makes steps"
        return self._checks

    def grant(self, run: Run) -> None:
        self.logbook.alarm_above, self.logbook.is_careful = float(run["alarm_above"]), run["careful"]
        self._rate_scale.set(run["rate_scale"])
        self.feed.move(run["next_batch"] or 0)
        self._seeds = seeds.Stream(self.feed.source.first_seeds[""], self._rank, "step")
        self._until, self._has_ended_epoch, self.is_unread_anywhere = run["until"], False, False

    def begin_step(self) -> tuple[Step, Any] | None:
        """None once a report is due."""
        feed, limits = self.feed, self.limits
        per_epoch = limits.steps_per_epoch
        if self.number >= self._until or self.is_over():
            if self.logbook.next_batches:
                at_end = (self.number + limits.shift) % per_epoch == 0 if per_epoch else feed.left(1) == 0
                self._has_ended_epoch = at_end
            return None
        number = self._host.control[STEP] = self.number + 1
        self.is_in_step, self._has_updated, self._learning_rate = True, False, None
        self._wanted = limits.update_frequency or 1
        batch = feed.take()
        if batch is END:
            self.is_in_step, self.is_stopped = False, True
            return None
        self._wanted -= 1
        epoch, index = divmod(number + limits.shift - 1, per_epoch) if per_epoch else (feed.epoch, feed.offset - 1)
        self._step = Step(self, number, epoch + 1, index == 0, self.is_restored)
        if limits.update_frequency:
            batch = self._batches = Batches(self, batch)
        seeds.seed_all(self._seeds.at(feed.behind - 1))
        if self._replicas:
            ddp.begin_step()
        return self._step, batch

    def end_step(self) -> None:
        """Does nothing unless one is under way."""
        step, self._step = self._step, None
        if step is None:
            return
        if self.is_forked:
            raise in_child_process()
        # Those that the script has not asked for are read all the same, and none is held while the next is made.
        if self._batches is not None:
            collections.deque(self._batches, maxlen=0)
            self._batches = None
        self._note_step(step)
        limits = self.limits
        is_due = self.logbook.is_due or self._host.control[PAUSE]
        ends_pass = limits.at_epochs and self.feed.left(1) == 0
        if self._replicas:
            is_due, ends_pass = self._agree(self._replicas, is_due, ends_pass)
        if ends_pass or (limits.checkpoint_every and step.number % limits.checkpoint_every == 0):
            self._results.note_checkpoint(step.number)
        if is_due or ends_pass:
            self._until = step.number

    def is_over(self) -> bool:
        limits, feed = self.limits, self.feed
        if self.is_stopped or (limits.max_steps is not None and self.number >= limits.max_steps):
            return True
        if limits.max_passes is None or feed.epoch + 1 < limits.max_passes:
            return False
        return feed.epoch >= limits.max_passes or (feed.offset > 0 and feed.left(1) == 0)

    def report(self, is_whole: bool = True) -> tuple[StepsMade, float | None]:
        """The steps since the last report. In one that is not whole, also the loss of the step under way."""
        next_batches, logged = self.logbook.take()
        loss = logged["loss"][-1] if "loss" in logged else None
        logged = {name: values[:-1] for name, values in logged.items()}
        rates = logged.pop("learning_rate", None)
        rate = rates[-1] if rates and rates[-1] is not None else self._learning_rate
        non_finite, self._non_finite = self._non_finite, ""
        is_last = is_whole and self.is_over()
        if is_last and self.number and not self._has_loss and self._rank == 0:
            raise Misuse("the loop has ended, and no step logged a `loss`", "call step.log(loss=loss) in the loop")
        made: StepsMade = {
            "first": self.number - len(next_batches) + 1,
            "next_batches": next_batches,
            "logged": {"loss": [None] * len(next_batches), **logged},
            "epoch": self.epoch,
            "learning_rate": None if rate is None else float(rate) * self._rate_scale.scale,
            "last": is_last,
            "ends_epoch": self._has_ended_epoch,
            "non_finite": non_finite,
            "dwell": {},
        }
        return made, loss

    def save(self) -> Saved:
        position: Position = {
            "number": self.number,
            "epoch": self.epoch,
            "is_stopped": self.is_stopped,
            "has_loss": self._has_loss,
            "regular": self._results.regular,
            "data": self.feed.position(),
            "shift": self.limits.shift,
            "replicas": self._count_replicas(),
            "gpu": kernels.describe_gpu(),
        }
        saved = self.state.save(position)
        saved.tree["first_values"] = self.first_values.of_run
        return saved

    def check_checkpoint(self) -> None:
        self.checks.at_checkpoint(self._has_updated)

    def can_be_held(self) -> bool:
        return self.checks.can_go_on_from_here(self._has_updated)

    def restore(self, tree: Any, source: TensorSource, is_resumed: bool, fork_step: int | None = None) -> None:
        position: Position = self.state.restore(tree, source)
        if position["number"] == fork_step:
            self.first_values.take_effect(tree["first_values"], self._schedules, self._host.warn)
        else:
            self.first_values.keep_saved(tree["first_values"], self._host.warn)
        # After an inline scorer, only the state has moved.
        if not is_resumed and self.number > 0 and position["number"] == self.number:
            return
        kernels.warn_of_other_gpu(position["gpu"], self._host.warn)
        self.number, self.epoch = position["number"], position["epoch"]
        data, steps = position["data"], self.number + position["shift"]
        if position["replicas"] != self._count_replicas():
            replicas, frequency = (position["replicas"], self._count_replicas()), self.limits.update_frequency or 1
            data, steps = rescaled(data, self.feed, replicas, steps, frequency, self._host.warn)
        self.feed.restore(data)
        self.limits.set_shift(steps - self.number)
        self.is_stopped, self._has_loss = position["is_stopped"], position["has_loss"]
        self.is_restored, self._until = is_resumed, 0
        self._results.restore(position["regular"])
        self._clear_gradients()
        self.checks.after_restore(self.number)

    def foresee(self, tree: Any, source: TensorSource) -> str:
        """What would be wrong with the schedule in going on from there to the last step. Restore afterwards."""
        position: Position = self.state.restore_schedulers(tree, source)
        # Other replicas give the same epochs another number of steps.
        if position["replicas"] != self._count_replicas() or position["shift"] or self.limits.last_step is None:
            return ""
        return self._schedules.fault_in_going_on(position["number"], self.limits.last_step)

    def stop_watching(self) -> None:
        if self._hook is not None:
            self._hook.remove()
        self._rate_scale.stop()

    def end(self) -> None:
        """Leaves the same for the code after the loop, whether or not this process has made any step."""
        self.stop_watching()
        self._clear_gradients()
        seed = self.feed.position()["first_seeds"][""]
        self.feed.close()
        seeds.seed_all(seeds.Stream(seed, self._rank, "end").at(0))

    def behind_after_step(self) -> int:
        """How many batches are behind once the step under way is counted, as far as that is known with no reading."""
        feed = self.feed
        if not self.is_in_step or feed.length is None:
            return feed.behind + (self._wanted if self.is_in_step else 0)
        has_begun = self._wanted < (self.limits.update_frequency or 1)
        return feed.behind + min(self._wanted, feed.length - (feed.offset if has_begun else feed.offset % feed.length))

    @called_by_script
    def log(self, values: dict[str, Any]) -> None:
        self.logbook.log(values)

    @called_by_script
    def ends_epoch(self, number: int) -> bool:
        if self.limits.steps_per_epoch:
            return (number + self.limits.shift) % self.limits.steps_per_epoch == 0
        return self._look_ahead(self._wanted + 1) <= self._wanted

    @called_by_script
    def batches_to_come(self) -> int:
        return self._look_ahead(self._wanted)

    @called_by_script
    def fetch_more(self) -> list[Any]:
        if not self._wanted:
            return []
        number = self.feed.behind
        more = [self.feed.take()] if self.feed.left(1) else []
        self._wanted = self._wanted - 1 if more else 0
        if more or self.feed.length is None:
            # Making a batch uses the generators only if it is made in this process, and that must not show.
            seeds.seed_all(self._seeds.at(number) ^ (not more))
        return more

    @called_by_script
    def result(self, name: str, lag: int) -> dict[str, float] | None:
        return self._results.get(name, lag, self.number)

    def _count_replicas(self) -> int:
        return self._replicas.count if self._replicas else 1

    def _check_same_loop(self, replicas: Replicas) -> None:
        """Otherwise one would wait for ever in a step that another never makes."""
        for what, number, fix in (
            ("batches in its data", self.feed.length, "share the data out with a DistributedSampler, which pads"),
            ("steps", self.limits.max_steps, "give troupe.steps the same limits on every rank"),
        ):
            first, *others = (one or "an unknown number of" for one in replicas.gather(number or 0))
            for rank, other in enumerate(others, 1):
                if other != first:
                    raise Misuse(f"replica 0 has {first} {what}, and replica {rank} has {other}", fix)

    def _agree(self, replicas: Replicas, is_due: object, ends_pass: bool) -> tuple[bool, bool]:
        """After each step, since one that stopped alone would leave the others waiting in the next."""
        is_over = self.is_over()
        agreed = replicas.any(is_due, ends_pass, is_over, self.logbook.has_unread)
        self.is_stopped |= agreed[2] and not is_over
        self.is_unread_anywhere = agreed[3]
        return agreed[0], agreed[1]

    def _look_ahead(self, most: int) -> int:
        if self.feed.length is not None:
            return self.feed.left(most)
        with seeds.undisturbed(global_generators()):
            return self.feed.left(most)

    def _note_step(self, step: Step) -> None:
        logbook = self.logbook
        if self._rate_scale.scale != 1:
            self._rate_scale.after_step()
        if logbook.step_has_loss:
            self._has_loss = True
        elif self._has_updated and self._rank == 0:
            what = f"an optimizer stepped in step {step.number}, but the step logged no `loss`"
            raise Misuse(what, "call step.log(loss=loss) in every step that trains")
        if self._learning_rate is None:
            self._note_learning_rate()
        if not self.checks.has_seen_step:
            self.checks.after_first_step()
        self.checks.has_stepped = True
        self.number, self.epoch = step.number, step.epoch
        self.is_in_step = self.is_restored = False
        logbook.end_step(self.feed.behind)
        if logbook.is_careful:
            self._non_finite = self.state.first_non_finite()
            logbook.is_due |= bool(self._non_finite)

    @called_by_script
    def _before_update(self, optimizer: Optimizer, args: object, kwargs: object) -> None:
        if self.is_in_step and not self.is_forked:
            self._has_updated = True
            if id(optimizer) not in self.checks.optimizers:
                self.checks.at_first_update(optimizer)
            if self._learning_rate is None:
                self._note_learning_rate()

    def _note_learning_rate(self) -> None:
        optimizers = self.state.optimizers
        if optimizers and optimizers[0].param_groups:
            rate = optimizers[0].param_groups[0].get("lr")
            self._learning_rate = rate if type(rate) is float else rate.clone() if isinstance(rate, Tensor) else rate

    def _clear_gradients(self) -> None:
        for parameter in self.state.parameters():
            parameter.grad = None
