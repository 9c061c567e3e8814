"""The loop under plain `python`: one process, no run directory, and evalers inline."""

import math
import sys
import time
from types import FrameType
from typing import Any

from .._base.errors import Misuse, left_early
from .._base.host import JobFacts, Loss
from .._private_apis import probes
from .._protocol.control_page import open_page
from .._protocol.frames import StepsMade
from .._state.tensors import Copies
from .._training.declarations import Declarations
from .._training.limits import Request
from .._training.recorded import Framework, RecordedTraining
from .._training.results import MAX_LAG
from .._training.scoring import score
from .._training.seeded import SeededTraining
from .._training.training import Training
from .session import Scores

_STEPS_A_REPORT = 100
_SECS_A_LINE = 5
_ROWS_SHOWN = 3
_RESULTS_KEPT = MAX_LAG + 1


class Plain:
    def __init__(self) -> None:
        self.control = open_page()
        self._has_granted = False
        self._checkpointed = 0
        self._results: dict[int, Scores] = {}
        # A tree and its tensors, for troupe.load.
        self._kept: dict[str, tuple[Any, Copies]] = {}
        self._best_value, self._best_results = math.inf, Scores()
        self._losses: list[float] = []
        self._printed_at = time.monotonic()
        self._has_met_bad_step = False
        self._told: set[Loss] = set()

    def begin(
        self, request: Request, framework: Framework | None, declared: Declarations, job: JobFacts, caller: FrameType
    ) -> Training:
        probes.require(probes.Feature.TRAINING)
        self._notices_break = probes.allows(probes.Feature.EARLY_BREAK, self.warn)
        self._training: Training = (
            SeededTraining(request, declared, job, self, caller)
            if framework is None
            else RecordedTraining(request, framework, declared, job, self, caller)
        )
        return self._training

    def attend(self, training: Training) -> bool:
        number = training.number
        if self._has_granted:
            report, _ = training.report()
            is_due = report["last"] or report["wants_checkpoint"]
            self._show(report, number, is_due)
            if is_due and number > self._checkpointed:
                self._checkpointed = number
                self._checkpoint(training, report["last"])
            if report["last"]:
                return False
        training.grant(
            {
                "type": "run",
                "until": number + _STEPS_A_REPORT,
                "next_batch": None,
                "rate_scale": 1,
                "alarm_above": math.inf,
                "careful": False,
                "may_spin": True,
            }
        )
        self._has_granted = True
        return True

    def escalate(self, error: Exception) -> None:
        pass

    def left_early(self) -> None:
        # Nothing can be raised from here, since the script is closing the iterator.
        if self._notices_break:
            print(f"error: {left_early()}", file=sys.stderr)

    def load(self, which: str) -> Scores | None:
        if which in self._kept:
            self._training.load_weights(*self._kept[which], as_scored=which == "best")
        elif which == "best":
            if results := _judged(next(iter(self._results.values()), {})):
                self._refuse_unless_loss(results)
            return None
        return self._best_results if which == "best" else {}

    @staticmethod
    def _refuse_unless_loss(metrics: dict[str, float]) -> None:
        if "loss" not in metrics:
            what = f'troupe.load("best") goes by the first evaler\'s `loss`, and that returns only {", ".join(metrics)}'
            raise Misuse(
                what,
                "return a `loss` too, which is lower for a better model; a config's [objective] needs `troupe run`",
            )

    def warn(self, text: str) -> None:
        print(f"warning: {text}", file=sys.stderr)

    def report_loss(self, step: int, loss: Loss, scorer: str = "") -> None:
        if loss not in self._told:
            self._told.add(loss)
            self.warn(f"{loss.text}\n  fix: {loss.fix}")

    def conditions(self) -> str:
        return ""

    def status(self, text: str) -> None:
        pass

    def result(self, job: str, step: int) -> dict[str, float]:
        return self._results[step][job]

    def _show(self, report: StepsMade, number: int, is_due: bool) -> None:
        self._losses += [loss for loss in report["logged"]["loss"] if loss is not None]
        if not self._has_met_bad_step:
            for name, values in report["logged"].items():
                if name.endswith("loss") and not all(math.isfinite(value or 0) for value in values):
                    self._has_met_bad_step = True
                    self.warn(
                        f"`{name}` is not finite by step {number}; `troupe run` would roll back, and python goes on"
                    )
        if self._losses and (is_due or time.monotonic() - self._printed_at >= _SECS_A_LINE):
            print(f"step {number}  epoch {report['epoch']}  loss {sum(self._losses) / len(self._losses):.4g}")
            self._losses, self._printed_at = [], time.monotonic()

    def _checkpoint(self, training: Training, is_last: bool) -> None:
        # Even with nothing to score, so that what cannot be saved is named here as it would be in a run.
        saved = training.save(is_checkpoint=True)
        if not training.scorers:
            return
        tree, copies = saved.tree, Copies.of(saved.tensors)
        del saved
        results = Scores()
        for job, scorer in training.scorers.items():
            shown: list[str] = []
            results[job], _ = score(scorer, training, tree, copies, _keep_first(shown))
            metrics = "  ".join(f"{name} {value:.4g}" for name, value in results[job].items())
            print(f"step {training.number}  {job}  {metrics}", *shown, sep="\n  ")
        training.take_up_after_scoring(tree, copies)
        self._results = {**dict(list(self._results.items())[-_RESULTS_KEPT:]), training.number: results}
        if math.isfinite(value := _judged(results).get("loss", math.nan)) and value < self._best_value:
            self._best_value, self._best_results = value, results
            self._kept["best"] = (tree, copies.only(_is_of_module))
        if is_last:
            self._kept["final"] = (tree, copies.only(_is_of_module))


def _keep_first(shown: list[str]) -> Any:
    return lambda line: shown.append(line[:300]) if len(shown) < _ROWS_SHOWN else None


def _is_of_module(name: str) -> bool:
    return not name.startswith("optimizer.")


def _judged(results: Scores) -> dict[str, float]:
    """The first evaler's, as in a run whose config has no [objective]."""
    return next((metrics for job, metrics in results.items() if job.startswith("evaler.")), {})
