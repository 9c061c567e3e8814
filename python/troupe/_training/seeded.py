"""The training of troupe.steps: it hands out the batches, and seeds each step by its place in the data."""

import collections
from time import perf_counter
from types import FrameType
from typing import Any

import torch
from torch.optim import Optimizer

from .._base.errors import Misuse
from .._base.host import Host, JobFacts, called_by_script
from .._carry.carrier import Surroundings
from .._carry.scopes import scopes_around
from .._checks.rules import Checks
from .._data_position.feed import END, SharedPosition
from .._determinism import seeds
from .._determinism.digests import digest_of
from .._determinism.generators import global_generators
from .._distributed.replicas import Replicas
from .._private_apis import ddp
from .._protocol.frames import Run, StepsMade
from .._state import gradients
from .._state.decode import Loader
from .._state.state import Saved, State
from .._state.tensors import TensorSource
from .declarations import Declarations
from .feeds import Feeds
from .limits import Limits, Request
from .step import Batches, Step
from .training import FIRST, BatchSink, Phase, Position, Training


class SeededPosition(Position):
    data: SharedPosition
    steps_per_epoch: int | None
    shift: int


class SeededTraining(Training):
    def __init__(
        self,
        request: Request,
        declared: Declarations,
        job: JobFacts,
        host: Host,
        caller: FrameType,
        replicas: Replicas | None = None,
        phase: Phase = FIRST,
    ) -> None:
        seed = torch.initial_seed()
        self._feeds = Feeds(request.data, declared.cycles, seed, job.rank, host, replicas)
        self.feed = self._feeds.main
        limits = Limits(request, self.feed.length, phase.steps_before)
        super().__init__(State(request.state, request.data), limits, declared, job, host, replicas, phase, request)
        self._step: Step | None = None
        self._batches: Batches[Any] | None = None
        # How many batches the step under way may still fetch.
        self._wanted = 0
        self._seeds = seeds.Stream(seed, job.rank, "step")
        self._shared_seeds = seeds.Stream(job.seed, "shared")
        self._shared: torch.Generator | None = None
        # Only for an autopsy: who sees the batches, the last step, and the batches to make it with again.
        self._sink: BatchSink | None = None
        self._last_step: Step | None = None
        self._repeated: list[Any] = []
        seeds.seed_device_when_it_starts()
        scopes = scopes_around(caller, host.warn)
        self._checks = None
        if self.trains:
            self._feeds.prepare()
            self._checks = Checks(self.state, scopes)
        functions = [scorer.function for scorer in declared.scorers.values()]
        own = [self, *declared.cycles]
        self._begin(Surroundings(scopes, caller, functions, declared.ignored, own, self._feeds.kinds()))
        if self.trains:
            self._feeds.remember_by(self.carrier)
        if replicas:
            self._check_same_loop(replicas)

    @property
    def checks(self) -> Checks:
        assert self._checks is not None, "only a trainer makes steps"
        return self._checks

    @property
    def data_length(self) -> int | None:
        return self.feed.length

    def grant(self, run: Run) -> None:
        super().grant(run)
        self.feed.move(run["next_batch"] or 0)
        self._seeds = seeds.Stream(self.feed.source.first_seeds[""], self._rank, "step")

    def begin_step(self) -> tuple[Step, Any] | None:
        """None once a report is due."""
        feed, limits = self.feed, self.limits
        per_epoch = limits.steps_per_epoch
        if self.number >= self._until or self.is_over():
            return self._begin_again() if self._repeated else None
        number = self._enter_step(feed.behind)
        self._wanted = limits.update_frequency or 1
        self._shared = None
        if self._replicas:
            feed.agree_on_next(self._wanted)
        asked_at = perf_counter()
        batch = feed.take()
        self.data_secs += perf_counter() - asked_at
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
        self._step = Step(self, number - self.phase.steps_before, epoch + 1, index, self.is_restored)
        if self._sink is not None:
            self._last_step = self._step
            self._sink(batch, feed.source.rows_of(feed.behind - 1))
        if limits.update_frequency:
            batch = self._batches = Batches(self, batch)
        seeds.seed_all(self._seeds.at(feed.behind - 1))
        if self._replicas:
            ddp.sync_buffers()
        return self._step, batch

    def end_step(self) -> None:
        step, self._step = self._step, None
        if step is None:
            return
        self._check_not_forked()
        # Those that the script has not asked for are read all the same, and none is held while the next is made.
        if self._batches is not None:
            collections.deque(self._batches, maxlen=0)
            self._batches = None
        if self._has_updated and not self.logbook.step_has_loss and self._rank == 0:
            what = f"an optimizer stepped in step {step.number}, but the step logged no `loss`"
            raise Misuse(what, "call step.log(loss=loss) in every step that trains")
        if self.carrier.awaits_first_step:
            self.checks.check_bindings()
        self._note_step(step.epoch, self.feed.behind)
        self._decide_on_report(self.limits.at_epochs and self._is_at_epochs_end())

    def report(self, is_whole: bool = True) -> tuple[StepsMade, float | None]:
        made, loss = super().report(is_whole)
        has_stepped = self.number > self.phase.steps_before and not self.is_rehearsing
        if made["last"] and has_stepped and not self._has_loss and self._rank == 0:
            raise Misuse("the loop has ended, and no step logged a `loss`", "call step.log(loss=loss) in the loop")
        return made, loss

    def save(self, is_checkpoint: bool = False) -> Saved:
        if self._has_trained:
            self.checks.check_bindings()
        return super().save(is_checkpoint)

    def end(self) -> None:
        """Leaves the same for the code after the loop, whether or not this process has made any step."""
        super().end()
        for parameter in self.state.parameters():
            parameter.grad = None
        seed = self.feed.position()["first_seeds"][""]
        self._feeds.close()
        seeds.seed_all(seeds.Stream(seed, self._rank, "end").at(0))

    def is_over(self) -> bool:
        limits, feed = self.limits, self.feed
        if self.is_stopped or (limits.max_steps is not None and self.number >= limits.max_steps):
            return True
        if limits.max_passes is None or feed.epoch + 1 < limits.max_passes:
            return False
        return feed.epoch >= limits.max_passes or (feed.offset > 0 and feed.left(1) == 0)

    def show_batches_to(self, sink: BatchSink) -> None:
        self._sink, self.feed.source.notes_rows = sink, True

    def loaders(self) -> list[Any]:
        return [self.feed.source.data]

    @property
    def can_repeat(self) -> bool:
        return True

    def repeat(self, tree: Any, source: TensorSource, batches: list[Any]) -> bool:
        loader = self.state.loader_for(tree, source)
        with self.carrier.resuming(tree["carried"], loader, self.number, is_fork=False, has_trained=False):
            self.state.restore(tree, loader)
            gradients.restore(self.state.parameters(), tree["gradients"], loader)
        self._repeated = batches
        return True

    def foresee(self, tree: Any, source: TensorSource) -> str:
        position: SeededPosition = self.state.restore_schedulers(tree, source)
        # Other replicas give the same epochs another number of steps.
        if position["replicas"] != self._count_replicas() or position["shift"] or self.limits.last_step is None:
            return ""
        return self._schedules.fault_in_going_on(position["number"], self.limits.last_step)

    def behind_after_step(self) -> int:
        """How many batches are behind once the step under way is counted, as far as that is known with no reading."""
        feed = self.feed
        if not self.is_in_step or feed.length is None:
            return feed.behind + (self._wanted if self.is_in_step else 0)
        has_begun = self._wanted < (self.limits.update_frequency or 1)
        return feed.behind + min(self._wanted, feed.length - (feed.offset if has_begun else feed.offset % feed.length))

    @called_by_script
    def ends_epoch(self, number: int) -> bool:
        if self.limits.steps_per_epoch:
            return (self.phase.steps_before + number + self.limits.shift) % self.limits.steps_per_epoch == 0
        return self._look_ahead(self._wanted + 1) <= self._wanted

    @called_by_script
    def batches_to_come(self) -> int:
        return self._look_ahead(self._wanted)

    @called_by_script
    def fetch_more(self) -> list[Any]:
        if not self._wanted:
            return []
        number = self.feed.behind
        asked_at = perf_counter()
        more = [self.feed.take()] if self.feed.left(1) else []
        self.data_secs += perf_counter() - asked_at
        if more and self._sink is not None:
            self._sink(more[0], self.feed.source.rows_of(number))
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

    def _begin_again(self) -> tuple[Step, Any]:
        assert self._last_step is not None
        batches, self._repeated, self._shared = self._repeated, [], None
        seeds.seed_all(self._seeds.at(self._first_batch))
        return self._last_step, batches if self.limits.update_frequency else batches[0]

    def _is_at_epochs_end(self) -> bool:
        per_epoch = self.limits.steps_per_epoch
        return (self.number + self.limits.shift) % per_epoch == 0 if per_epoch else self.feed.left(1) == 0

    def _check_same_loop(self, replicas: Replicas) -> None:
        """Otherwise one would wait for ever in a step that another never makes."""
        for what, number, fix in (
            ("batches in its data", self.feed.length, "share the data out with a DistributedSampler, which pads"),
            ("steps", self.limits.max_steps, "give troupe.steps the same limits on every rank"),
        ):
            first, *others = (one or "an unknown number of" for one in replicas.gather(number or 0))
            for rank, other in enumerate(others, 1):
                if other != first:
                    raise Misuse(f"rank 0 has {first} {what}, and rank {rank} has {other}", fix)

    def _look_ahead(self, most: int) -> int:
        if self.feed.length is not None:
            return self.feed.left(most)
        with seeds.undisturbed(global_generators()):
            return self.feed.left(most)

    def _position(self) -> SeededPosition:
        limits = self.limits
        own = {"data": self.feed.position(), "steps_per_epoch": limits.steps_per_epoch, "shift": limits.shift}
        return {**super()._position(), **own}  # type: ignore[typeddict-item]

    def _save_data(self, saved: Saved) -> None:
        saved.tree |= self._feeds.save(saved.saver)

    def _restore_data(self, tree: Any, position: Any, loader: Loader, is_fork: bool) -> None:
        replicas = position["replicas"], self._count_replicas()
        steps = self.number + position["shift"]
        steps = self._feeds.restore(tree, position["data"], loader, replicas, steps, self.limits.update_frequency or 1)
        per_epoch = position.get("steps_per_epoch") if replicas[0] == replicas[1] else None
        self.limits.count_epochs(per_epoch or self.limits.steps_for(self.feed.length), steps - self.number)

    def _check_optimizer(self, optimizer: Optimizer) -> None:
        if id(optimizer) not in self.checks.optimizers:
            self.checks.at_first_update(optimizer)
