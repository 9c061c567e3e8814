"""Makes steps, and knows where training stands. It is the same under a worker and under plain `python`."""

import collections
import os
from types import FrameType
from typing import Any, TypedDict

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from .._base.errors import Misuse, in_child_process
from .._base.host import Host, JobFacts, Loss, called_by_script
from .._carry.carrier import Carrier, Surroundings
from .._carry.first_step import FirstStep
from .._carry.scopes import scopes_around
from .._checks.rules import Checks
from .._data_position.feed import END, SharedPosition
from .._determinism import kernels, seeds
from .._determinism.digests import digest_of
from .._determinism.generators import global_generators
from .._distributed.agreement import differing_weights
from .._distributed.replicas import Replicas
from .._private_apis import ddp
from .._protocol.control_page import PAUSE, STEP
from .._protocol.frames import Run, StepsMade
from .._state import gradients
from .._state.hyperparameters import FirstValues
from .._state.schedules import Schedules
from .._state.state import Saved, State
from .._state.tensors import TensorSource
from .declarations import Declarations
from .feeds import Feeds
from .limits import Limits, Request
from .logbook import Logbook
from .rate_scale import RateScale
from .results import Results
from .scored_weights import AsScored, export_as_scored, swapping_optimizers
from .step import Batches, Step
from .step_records import StepRecords

# Of the tree in a checkpoint. The first has no number, and nothing carried.
_FORMAT = 2


class Position(TypedDict):
    """Where training stands, as a checkpoint has it."""

    number: int
    epoch: int
    is_stopped: bool
    has_loss: bool
    regular: list[int]
    data: SharedPosition
    steps_per_epoch: int | None
    shift: int
    replicas: int
    gpu: str


class Training:
    """Its driver grants it a stretch of steps at a time, and takes a report after each."""

    def __init__(
        self,
        request: Request,
        declared: Declarations,
        job: JobFacts,
        host: Host,
        caller: FrameType,
        replicas: Replicas | None = None,
    ) -> None:
        self.scorers = scorers = declared.scorers
        self.trains = job.name == "trainer"
        self.escalate = host.escalate
        self._rank = job.rank
        self._host = host
        self._replicas = replicas
        # Whether some replica has made steps whose losses it has yet to read.
        self.is_unread_anywhere = False
        seed = torch.initial_seed()
        self._feeds = Feeds(request.data, declared.cycles, seed, job.rank, host, replicas)
        self.feed = self._feeds.main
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
        self._shared_seeds = seeds.Stream(job.seed, "shared")
        self._shared: torch.Generator | None = None
        self._first_batch = self._digest = 0
        self._is_exact = request.exact
        self._records = StepRecords(host.control, request.exact)
        # What the last restore could not bring back. It counts once a step follows.
        self._crossed: list[Loss] = []
        self.is_rehearsing = self._has_trained = False
        seeds.seed_cuda_when_it_starts()

        scopes = scopes_around(caller, host.warn)
        self._checks, self._hooks = None, []
        if self.trains:
            self._feeds.prepare()
            self._checks = Checks(self.state, scopes)
            self._hooks = [
                register_optimizer_step_pre_hook(self._before_update),
                register_optimizer_step_post_hook(self._after_update),
            ]
        functions = [scorer.function for scorer in scorers.values()]
        around = Surroundings(
            scopes, caller, functions, declared.ignored, [self, *declared.cycles], self._feeds.kinds()
        )
        self.carrier = Carrier(self.state, around, host)
        may_swap = any(hasattr(type(one), "eval") for one in self.state.optimizers)
        self.swapping = (
            swapping_optimizers(self.state, list(map(self.carrier.reading_of, functions))) if may_swap else []
        )
        if self.trains:
            self._feeds.remember_by(self.carrier)
        if replicas:
            self._check_same_loop(replicas)

    @property
    def checks(self) -> Checks:
        assert self._checks is not None, "only a trainer makes steps"
        return self._checks

    def grant(self, run: Run) -> None:
        self.logbook.alarm_above, self.logbook.is_careful = float(run["alarm_above"]), run["careful"]
        self._rate_scale.set(run["rate_scale"])
        self.report_losses(self.number + 1, self._crossed)
        self._crossed, self._has_trained = [], self._has_trained or not self.is_rehearsing
        self.carrier.before_step()
        self.feed.move(run["next_batch"] or 0)
        self._seeds = seeds.Stream(self.feed.source.first_seeds[""], self._rank, "step")
        self._until, self._has_ended_epoch, self.is_unread_anywhere = run["until"], False, False

    def rehearse(self, step: FirstStep) -> None:
        """Grants step 1, for what it sets up. Nothing else of it counts, so a restore has to follow."""
        self.is_rehearsing = True
        usual = {"alarm_above": float("inf"), "careful": False}
        self.grant({"type": "run", "until": 1, "next_batch": step["behind"], "rate_scale": step["rate_scale"], **usual})  # type: ignore[typeddict-item]

    def report_losses(self, number: int, losses: list[Loss], scorer: str = "") -> None:
        for loss in losses:
            self._host.report_loss(number, loss, scorer)

    def begin_step(self) -> tuple[Step, Any] | None:
        """None once a report is due."""
        feed, limits = self.feed, self.limits
        per_epoch = limits.steps_per_epoch
        if self.number >= self._until or self.is_over():
            if self.logbook.next_batches:
                self._has_ended_epoch = self._is_at_epochs_end()
            return None
        number = self._host.control[STEP] = self.number + 1
        self.is_in_step, self._has_updated, self._learning_rate = True, False, None
        self._wanted = limits.update_frequency or 1
        self._first_batch, self._shared = feed.behind, None
        if self._replicas:
            feed.agree_on_next(self._wanted)
        batch = feed.take()
        if batch is END:
            self.is_in_step, self.is_stopped = False, True
            return None
        self._digest = digest_of(batch)
        epoch, index = feed.epoch, feed.offset - 1
        if per_epoch:
            epoch, index = divmod(number + limits.shift - 1, per_epoch)
            if not index and (steps := limits.steps_for(feed.length)) and steps != per_epoch:
                limits.count_epochs(steps, epoch * steps - self.number)
                # The worker has to hear of the new end before the old one comes.
                self.logbook.is_due = True
            index *= self._wanted
        self._wanted -= 1
        self._step = Step(self, number, epoch + 1, index, self.is_restored)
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
        ends_pass = limits.at_epochs and self._is_at_epochs_end()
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
        self._records.fill_in()
        loss = logged["loss"][-1] if "loss" in logged else None
        logged = {name: values[:-1] for name, values in logged.items()}
        rates = logged.pop("learning_rate", None)
        rate = rates[-1] if rates and rates[-1] is not None else self._learning_rate
        non_finite, self._non_finite = self._non_finite, ""
        is_last = is_whole and self.is_over()
        if is_last and self.number and not self.is_rehearsing and not self._has_loss and self._rank == 0:
            raise Misuse("the loop has ended, and no step logged a `loss`", "call step.log(loss=loss) in the loop")
        made: StepsMade = {
            "first": self.number - len(next_batches) + 1,
            "next_batches": next_batches,
            "logged": {"loss": [None] * len(next_batches), **logged},
            "epoch": self.epoch,
            "learning_rate": None if rate is None else float(rate) * self._rate_scale.scale,
            "last": is_last,
            "ends_epoch": self._has_ended_epoch,
            "last_step": self.limits.last_step,
            "non_finite": non_finite,
            "dwell": {},
        }
        return made, loss

    def save(self, is_checkpoint: bool = False) -> Saved:
        """Unless it `is_checkpoint`, nothing will be exported from it."""
        if self._has_trained:
            self.checks.check_bindings()
        position: Position = {
            "number": self.number,
            "epoch": self.epoch,
            "is_stopped": self.is_stopped,
            "has_loss": self._has_loss,
            "regular": self._results.regular,
            "data": self.feed.position(),
            "steps_per_epoch": self.limits.steps_per_epoch,
            "shift": self.limits.shift,
            "replicas": self._count_replicas(),
            "gpu": kernels.describe_gpu(),
        }
        saved = self.state.save(position)
        tree, saver = saved.tree, saved.saver
        tree |= {"format": _FORMAT, "first_values": self.first_values.of_run, **self._feeds.save(saver)}
        tree["gradients"] = gradients.save(self.state.parameters(), saver)
        tree["carried"] = self.carrier.save(saved, warns=is_checkpoint and self._is_exact)
        if is_checkpoint and self.number:
            export_as_scored(self.swapping, saved)
            if self._replicas:
                self.report_losses(self.number, differing_weights(self.state, self._replicas))
        return saved

    def restore(self, tree: Any, source: TensorSource, fork_step: int | None = None) -> None:
        """After a restart or a rollback."""
        if self.is_rehearsing:
            self.report()
            self.is_rehearsing = False
        if tree.get("format", 1) > _FORMAT:
            raise Misuse("a later troupe wrote this checkpoint", "upgrade troupe")
        loader = self.state.loader_for(tree, source)
        number = loader.load(tree["position"])["number"]
        with self.carrier.resuming(tree.get("carried"), loader, number, number == fork_step, self._has_trained):
            position: Position = self.state.restore(tree, loader)
            gradients.restore(self.state.parameters(), tree.get("gradients", {}), loader)
        self._crossed = self.carrier.losses
        self._take_first_values(tree, number == fork_step)
        kernels.warn_of_other_gpu(position["gpu"], self._host.warn)
        self.number, self.epoch = position["number"], position["epoch"]
        replicas = position["replicas"], self._count_replicas()
        steps = self.number + position["shift"]
        steps = self._feeds.restore(tree, position["data"], loader, replicas, steps, self.limits.update_frequency or 1)
        per_epoch = position.get("steps_per_epoch") if replicas[0] == replicas[1] else None
        self.limits.count_epochs(per_epoch or self.limits.steps_for(self.feed.length), steps - self.number)
        self.is_stopped, self._has_loss = position["is_stopped"], position["has_loss"]
        self.is_restored, self._until = True, 0
        self._results.restore(position["regular"])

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
        position: Position = self.state.restore_schedulers(tree, source)
        # Other replicas give the same epochs another number of steps.
        if position["replicas"] != self._count_replicas() or position["shift"] or self.limits.last_step is None:
            return ""
        return self._schedules.fault_in_going_on(position["number"], self.limits.last_step)

    def stop_watching(self) -> None:
        for hook in self._hooks:
            hook.remove()
        self._rate_scale.stop()

    def end(self) -> None:
        """Leaves the same for the code after the loop, whether or not this process has made any step."""
        self.stop_watching()
        self._clear_gradients()
        seed = self.feed.position()["first_seeds"][""]
        self._feeds.close()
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
        self._digest = digest_of(more, self._digest)
        if more or self.feed.length is None:
            # Making a batch uses the generators only if it is made in this process, and that must not show.
            seeds.seed_all(self._seeds.at(number) ^ (not more))
        return more

    @called_by_script
    def result(self, name: str, lag: int) -> dict[str, float] | None:
        return self._results.get(name, lag, self.number)

    def shared_generator(self) -> torch.Generator:
        if self._shared is None:
            self._shared = torch.Generator().manual_seed(self._shared_seeds.at(self._first_batch))
        return self._shared

    def _take_first_values(self, tree: Any, is_fork: bool) -> None:
        if is_fork:
            self.first_values.take_effect(tree["first_values"], self._schedules, self._host.warn)
        else:
            self.first_values.keep_saved(tree["first_values"], self._host.warn)

    def _is_at_epochs_end(self) -> bool:
        per_epoch = self.limits.steps_per_epoch
        return (self.number + self.limits.shift) % per_epoch == 0 if per_epoch else self.feed.left(1) == 0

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
        if self.carrier.awaits_first_step:
            self.checks.check_bindings()
            first: FirstStep = {
                "behind": self._first_batch if step.number == 1 else 0,
                "rate_scale": self._rate_scale.scale,
            }
            self.carrier.after_first_step(first, lambda own: self._replicas.any(own)[0] if self._replicas else own)
        if not self.is_rehearsing:
            self._records.note(step.number, self._digest, logbook.step_losses, not logbook.has_unread)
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

    def _after_update(self, optimizer: Optimizer, args: object, kwargs: object) -> None:
        """Only where a save is likely to follow. Any other saves the gradients as if they were waiting."""
        limits, number = self.limits, self.number + 1
        ends_epoch = limits.at_epochs and (number + limits.shift) % (limits.steps_per_epoch or 1) == 0
        if number in (self._until, limits.max_steps) or ends_epoch or self._host.control[PAUSE]:
            gradients.note_update(optimizer)

    def _note_learning_rate(self) -> None:
        optimizers = self.state.optimizers
        if optimizers and optimizers[0].param_groups:
            rate = optimizers[0].param_groups[0].get("lr")
            self._learning_rate = rate if type(rate) is float else rate.clone() if isinstance(rate, Tensor) else rate

    def _clear_gradients(self) -> None:
        for parameter in self.state.parameters():
            parameter.grad = None
