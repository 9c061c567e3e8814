"""One process's run of a script. Whatever drives a training loop calls this, and `troupe.steps` is one such thing."""

from __future__ import annotations

import os
from collections.abc import Iterator
from types import FrameType
from typing import TYPE_CHECKING, Any, Protocol

from .._base.errors import Misuse, never_run
from .._base.host import Host, JobFacts, called_by_script
from .._process import children
from .._training.declarations import Declarations
from .._training.limits import Request
from .._training.scorers import scorer_for

if TYPE_CHECKING:
    from .._training.recorded import Framework
    from .._training.training import Training

# Metrics, by job.
Scores = dict[str, dict[str, float]]


class Driver(Host, Protocol):
    """Decides what happens between steps: a worker does, or under plain `python` troupe's defaults."""

    def begin(
        self, request: Request, framework: Framework | None, declared: Declarations, job: JobFacts, caller: FrameType
    ) -> Training: ...

    def attend(self, training: Training) -> bool:
        """Takes the report of the steps that are made, and does what is due. Returns whether it has granted more."""

    def left_early(self) -> None: ...

    def load(self, which: str) -> Scores | None:
        """None if there is no such checkpoint."""


class Session:
    def __init__(self, job: JobFacts, supervisor: Driver | None, declared: Declarations) -> None:
        self.job = job
        self.has_begun = self.has_ended = False
        self._supervisor = self._driver = supervisor
        # Until a loop takes them.
        self.declared = declared
        self._training: Training | None = None
        self._pid = os.getpid()

    def escalate(self, error: Exception) -> None:
        if self._supervisor is not None:
            self._supervisor.escalate(error)

    @called_by_script
    def add_scorer(self, kind: str, function: Any, optimizers: bool) -> None:
        scorer = scorer_for(kind, function, optimizers)
        if self._supervisor is not None and self.has_begun and not self.has_ended:
            raise never_run(scorer.job)
        if self.declared.scorers.setdefault(scorer.job, scorer) is not scorer:
            raise Misuse(f"the script defines {scorer.job} twice", "give each function its own name")

    @called_by_script
    def add_cycle(self, data: Any) -> Iterator[Any]:
        from .._data_position.cycle import Cycle

        if self.has_begun and not self.has_ended:
            raise Misuse("troupe.cycle is called after the loop has begun", "call it above troupe.steps")
        self.declared.cycles.append(Cycle(data))
        return self.declared.cycles[-1]

    def for_new_loop(self) -> Session:
        """Under plain `python` each has its own. In a run, they are its phases."""
        return start(self.job) if self.has_begun and self._supervisor is None else self

    @called_by_script
    def begin(self, request: Request, caller: FrameType, framework: Framework | None = None) -> Training:
        """`caller` is the script's frame, whose variables are checked against `state`."""
        if self._driver is None:
            children.refuse_loop_if_under_job()
            # Only now, since it imports PyTorch.
            from .plain import Plain

            self._driver = Plain()
        self.has_begun, self.has_ended, self._pid = True, False, os.getpid()
        declared, self.declared = self.declared, Declarations(ignored=self.declared.ignored)
        self._training = self._driver.begin(request, framework, declared, self.job, caller)
        return self._training

    @called_by_script
    def boundary(self) -> Any:
        """Ends the step under way, obeys the driver, and begins the next. Returns what the training says of that.

        Checkpoints, rollbacks and inline evalers all happen in here, where the state is whole. None ends the loop.
        """
        training, driver = self._training, self._driver
        assert training is not None
        assert driver is not None
        training.end_step()
        while (turn := training.begin_step()) is None:
            if not driver.attend(training):
                training.end()
                self.has_ended = True
                break
        return turn

    def abandon(self, by_break: bool) -> None:
        """The script has left the loop before its end."""
        if os.getpid() == self._pid and self._training is not None and self._driver is not None:
            self._training.stop_watching()
            if by_break:
                self._driver.left_early()

    @called_by_script
    def load(self, which: str) -> Scores:
        if which not in ("best", "final"):
            raise Misuse(f"troupe.load was asked for {which!r:.40}", 'ask for "best" or "final"')
        if self._driver is None or not self.has_ended:
            raise Misuse("troupe.load was called before the loop had ended", "call it in the code after the loop")
        scores = self._driver.load(which)
        if scores is None:
            what = 'troupe.load("best") has nothing to load: no checkpoint was scored'
            raise Misuse(what, "define a @troupe.evaler")
        return {job.removeprefix("evaler."): dict(metrics) for job, metrics in scores.items()}


_current: Session | None = None


def start(job: JobFacts, supervisor: Driver | None = None) -> Session:
    """Makes a new session the current one. It takes the declarations that no loop has taken."""
    global _current
    _current = Session(job, supervisor, _current.declared if _current else Declarations())
    return _current


def current() -> Session:
    """A process that no worker has started is the trainer of trial 0."""
    if _current is not None:
        return _current
    rank = int(os.environ.get("RANK", "0")) if "TORCHELASTIC_RUN_ID" in os.environ else 0
    return start(JobFacts("trainer", 0, rank, rank == 0, os.urandom(8).hex(), 0, "."))
