"""Makes steps, and knows where training stands. It is the same under a worker and under plain `python`."""

import os
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from . import _ddp, _kernels, _seeds
from ._checks import Checks
from ._feed import END, Feed
from ._first_values import FirstValues
from ._host import PAUSE, STEP, Host
from ._job import job
from ._limits import Limits, Request
from ._logbook import Logbook
from ._misuse import Misuse, in_child_process, refuse
from ._rates import RateScale
from ._replicas import Replicas
from ._rescaling import rescaled
from ._schedules import Schedules
from ._scorers import Scorer
from ._state import Saved, State
from ._step import Batches, Step
from ._tensors import TensorSource

_MAX_LAG = 16


class Training:
    def __init__(
        self,
        request: Request,
        scorers: dict[str, Scorer],
        host: Host,
        caller: FrameType,
        replicas: Replicas | None = None,
    ) -> None:
        self.scorers = scorers
        self._host = host
        self._replicas = replicas
        # Whether some replica has made steps whose losses it has yet to read.
        self.is_unread_anywhere = False
        seed = torch.initial_seed()
        self.feed = Feed(request.data, seed, job.rank, host)
        self.limits = Limits(request, self.feed.length)
        self.state = State(request.state, request.data)
        self.first_values = FirstValues(request.state, request.data)
        self.schedules = Schedules(self.state.reached.values())
        self.rate_scale = RateScale()
        self.logbook = Logbook(os.environ.get("TROUPE_LATE_LOSSES") == "1")
        # The last step that was made, and its epoch.
        self.number = self.epoch = 0
        self.is_stopped = self.is_restored = self.is_in_step = self.is_forked = False
        self._has_loss = False
        self._regular: list[int] = []
        self._results: dict[tuple[str, int], dict[str, float]] = {}
        # How many batches the step under way may still fetch.
        self._wanted = 0
        self._has_updated = self._has_ended_epoch = False
        self._learning_rate: float | Tensor | None = None
        self._non_finite = ""
        self._seeds = _seeds.Stream(seed, job.rank, "step")
        _seeds.seed_cuda_when_it_starts()
        if job.name == "trainer":
            self.feed.prepare()
            self.checks = Checks(self.state, self.feed.source.parts, caller, host.warn)
            self._hook = register_optimizer_step_pre_hook(self._before_update)
        if replicas:
            self._check_same_loop(replicas)

    def run(self, until: int, next_batch: int | None = None) -> Iterator[tuple[Step, Any]]:
        """Makes steps until a report is due."""
        feed, limits, logbook, control = self.feed, self.limits, self.logbook, self._host.control
        feed.move(next_batch or 0)
        self._seeds = _seeds.Stream(feed.source.first_seeds[""], job.rank, "step")
        per_epoch, every, frequency = limits.steps_per_epoch, limits.checkpoint_every, limits.update_frequency
        replicas, shift = self._replicas, limits.shift
        self._has_ended_epoch = self.is_unread_anywhere = False
        while self.number < until and not self.is_over():
            number = control[STEP] = self.number + 1
            self.is_in_step, self._has_updated, self._learning_rate = True, False, None
            self._wanted = frequency or 1
            batch = feed.take()
            if batch is END:
                self.is_in_step, self.is_stopped = False, True
                return
            self._wanted -= 1
            if per_epoch:
                epoch, index = divmod(number + shift - 1, per_epoch)
            else:
                epoch, index = feed.epoch, feed.offset - 1
            step = Step(self, number, epoch + 1, index == 0, self.is_restored)
            if frequency:
                batch = Batches(self, batch)
            _seeds.seed_all(self._seeds.at(feed.behind - 1))
            if replicas:
                _ddp.begin_step()
            yield step, batch
            if self.is_forked:
                refuse(*in_child_process().args)
            while frequency and batch._fetch():
                pass
            # Or its memory would be held while the next is made.
            del batch
            self._end_step(step)
            is_due, ends_pass = logbook.is_due or control[PAUSE], limits.at_epochs and feed.left(1) == 0
            if replicas:
                is_due, ends_pass = self._agree(replicas, is_due, ends_pass)
            if ends_pass or (every and number % every == 0):
                self._regular = [*self._regular[-_MAX_LAG:], number]
            if is_due or ends_pass:
                break
        if logbook.next_batches:
            self._has_ended_epoch = (self.number + shift) % per_epoch == 0 if per_epoch else feed.left(1) == 0

    def is_over(self) -> bool:
        limits, feed = self.limits, self.feed
        if self.is_stopped or (limits.max_steps is not None and self.number >= limits.max_steps):
            return True
        if limits.max_passes is None or feed.epoch + 1 < limits.max_passes:
            return False
        return feed.epoch >= limits.max_passes or (feed.offset > 0 and feed.left(1) == 0)

    def report(self, is_whole: bool = True) -> dict[str, Any]:
        """The steps since the last report. "loss" is that of a step under way, in a report that is not whole."""
        next_batches, logged = self.logbook.take()
        loss = logged["loss"][-1] if "loss" in logged else None
        logged = {name: values[:-1] for name, values in logged.items()}
        rates = logged.pop("learning_rate", None)
        rate = rates[-1] if rates and rates[-1] is not None else self._learning_rate
        non_finite, self._non_finite = self._non_finite, ""
        is_last = is_whole and self.is_over()
        if is_last and self.number and not self._has_loss and job.rank == 0:
            raise Misuse("the loop has ended, and no step logged a `loss`", "call step.log(loss=loss) in the loop")
        return {
            "first": self.number - len(next_batches) + 1,
            "next_batches": next_batches,
            "logged": {"loss": [None] * len(next_batches), **logged},
            "epoch": self.epoch,
            "learning_rate": None if rate is None else float(rate) * self.rate_scale.scale,
            "last": is_last,
            "ends_epoch": self._has_ended_epoch,
            "non_finite": non_finite,
            "loss": loss,
        }

    def save(self) -> Saved:
        position = {
            "number": self.number,
            "epoch": self.epoch,
            "is_stopped": self.is_stopped,
            "has_loss": self._has_loss,
            "regular": self._regular,
            "data": self.feed.position(),
            "shift": self.limits.shift,
            "replicas": self._count_replicas(),
            "gpu": _kernels.describe_gpu(),
        }
        saved = self.state.save(position)
        saved.tree["first_values"] = self.first_values.of_run
        return saved

    def check_checkpoint(self) -> None:
        self.checks.at_checkpoint(self._has_updated)

    def can_be_held(self) -> bool:
        return self.checks.can_go_on_from_here(self._has_updated)

    def restore(self, tree: Any, source: TensorSource, is_resumed: bool, fork_step: int | None = None) -> None:
        position = self.state.restore(tree, source)
        if position["number"] == fork_step:
            self.first_values.take_effect(tree["first_values"], self.schedules, self._host.warn)
        else:
            self.first_values.keep_saved(tree["first_values"], self._host.warn)
        # After an inline scorer, only the state has moved.
        if not is_resumed and self.number > 0 and position["number"] == self.number:
            return
        _kernels.warn_of_other_gpu(position.get("gpu", ""), self._host.warn)
        if position.get("replicas", 1) != self._count_replicas():
            position = rescaled(position, self._count_replicas(), self.feed, self.limits, self._host.warn)
        self.feed.restore(position["data"])
        self.limits.set_shift(position.get("shift", 0))
        self.number, self.epoch, self._regular = position["number"], position["epoch"], position["regular"]
        self.is_stopped, self._has_loss = position["is_stopped"], position["has_loss"]
        self.is_restored = is_resumed
        self._results.clear()
        self._clear_gradients()
        self.checks.after_restore(self.number)

    def foresee(self, tree: Any, source: TensorSource) -> str:
        """What would be wrong with the schedule in going on from there to the last step. Restore afterwards."""
        position = self.state.restore_schedulers(tree, source)
        # Other replicas give the same epochs another number of steps.
        if position["replicas"] != self._count_replicas() or position["shift"] or self.limits.last_step is None:
            return ""
        return self.schedules.fault_in_going_on(position["number"], self.limits.last_step)

    def stop_watching(self) -> None:
        self._hook.remove()
        self.rate_scale.stop()

    def end(self) -> None:
        """Leaves the same for the code after the loop, whether or not this process has made any step."""
        self.stop_watching()
        self._clear_gradients()
        seed = self.feed.position()["first_seeds"][""]
        self.feed.close()
        _seeds.seed_all(_seeds.Stream(seed, job.rank, "end").at(0))

    def behind_after_step(self) -> int:
        """How many batches are behind once the step under way is counted, as far as that is known with no reading."""
        feed = self.feed
        if not self.is_in_step or feed.length is None:
            return feed.behind + (self._wanted if self.is_in_step else 0)
        has_begun = self._wanted < (self.limits.update_frequency or 1)
        return feed.behind + min(self._wanted, feed.length - (feed.offset if has_begun else feed.offset % feed.length))

    def ends_epoch(self, number: int) -> bool:
        if self.limits.steps_per_epoch:
            return (number + self.limits.shift) % self.limits.steps_per_epoch == 0
        return self._look_ahead(self._wanted + 1) <= self._wanted

    def batches_to_come(self) -> int:
        return self._look_ahead(self._wanted)

    def fetch_more(self) -> list[Any]:
        """The step's next batch, or none."""
        if not self._wanted:
            return []
        number = self.feed.behind
        more = [self.feed.take()] if self.feed.left(1) else []
        self._wanted = self._wanted - 1 if more else 0
        if more or self.feed.length is None:
            # Making a batch uses the generators only if it is made in this process, and that must not show.
            _seeds.seed_all(self._seeds.at(number) ^ (not more))
        return more

    def result(self, name: str, lag: int) -> dict[str, float] | None:
        found = next((one for one in (f"evaler.{name}", name, f"decoder.{name}") if one in self.scorers), None)
        if found is None:
            known = ", ".join(self.scorers) or "none"
            fix = "name a function that has @troupe.evaler, defined above the loop"
            refuse(f"step.result asks for {name!r:.80}, but the script's jobs that score are: {known}", fix)
        if not isinstance(lag, int) or not 0 <= lag <= _MAX_LAG:
            refuse(f"step.result was given lag={lag!r:.40}", f"make it a whole number from 0 to {_MAX_LAG}")
        if len(self._regular) <= lag or self._regular[-1] != self.number:
            return None
        key = (found, self._regular[-1 - lag])
        if key not in self._results:
            self._results = {old: value for old, value in self._results.items() if old[0] != found}
            self._results[key] = self._host.result(*key)
        return dict(self._results[key])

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
        with _seeds.undisturbed(_seeds.global_generators()):
            return self.feed.left(most)

    def _end_step(self, step: Step) -> None:
        logbook = self.logbook
        if self.rate_scale.scale != 1:
            self.rate_scale.after_step()
        if logbook.step_has_loss:
            self._has_loss = True
        elif self._has_updated and job.rank == 0:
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
