"""Saves and restores a job's training together with its logs, as its worker asks."""

import contextlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from .._base import collector
from .._base.errors import Misuse, NeedsNewProcess
from .._checkpoint_io.reader import CheckpointFiles
from .._checkpoint_io.snapshot import Snapshot
from .._distributed import alike
from .._distributed.replicas import Replicas
from .._protocol.frames import Captured, Metrics, Start
from .._script_files.job_files import JobFiles
from .._state import hub_layout
from .._state.state import Saved
from .._state.tensors import TensorSource
from .._training.results import MAX_LAG
from .._training.scoring import score
from .._training.training import FIRST, Training


@dataclass
class _Capture:
    """What the snapshot holds, for as long as no step has followed."""

    state: str
    layout: list[list[Any]]
    alike: alike.Alike | None


class Saving:
    def __init__(
        self,
        training: Training,
        snapshot: Snapshot,
        files: JobFiles,
        start: Start,
        replicas: Replicas | None,
        step: Callable[[], int],
    ) -> None:
        """`step` gives the step that a write to a log belongs to."""
        self._training, self._snapshot, self._files, self._start, self._step = training, snapshot, files, start, step
        self._replicas = replicas
        self._capture: _Capture | None = None
        # Of the evalers of a phase after the first, which are scored as a checkpoint is taken. By step, then by job.
        self.results: dict[int, dict[str, Metrics]] = {}

    def reserve(self, saved: Saved) -> None:
        left_out = set(alike.candidates(saved, self._start["replicas"]) if self._start["rank"] else ())
        self._snapshot.reserve({name: one for name, one in saved.tensors.items() if name not in left_out})

    @contextlib.contextmanager
    def open(self, path: str, lacks_optimizers: bool = False) -> Iterator[tuple[Any, TensorSource]]:
        """Gives a checkpoint's tree and its tensors. With no path, they are those of the last capture."""
        if path:
            with contextlib.closing(CheckpointFiles(path, self._start["rank"], lacks_optimizers)) as checkpoint:
                yield checkpoint.tree, checkpoint
            return
        assert self._capture is not None
        copies = self._snapshot.read(self._capture.layout)
        yield json.loads(self._capture.state), self._capture.alike.completed(copies) if self._capture.alike else copies

    def forget_capture(self) -> None:
        self._capture = None

    def capture(self) -> Captured:
        training = self._training
        self._files.begin_training(self._step)
        saved = self._save(is_durable=True)
        export_files = hub_layout.lay_out(saved.entries, saved)
        shared = alike.Alike(saved, self._replicas) if self._replicas else None
        left_out = shared.left_out() if shared else []
        own = saved.tensors.keys() - left_out
        with self._snapshot.writing({name: one for name, one in saved.tensors.items() if name in own}) as layout:
            shards = saved.saver.shards
            self._capture = _Capture(_as_text(saved.tree), layout, shared)
            captured: Captured = {
                "type": "captured",
                "tensors": [[*entry, *shards.get(entry[0], ())] for entry in layout] if shards else layout,
                "state": self._capture.state,
                "exports": _as_text(saved.exports),
                "frozen": training.state.frozen(saved),
                "parameters": training.state.parameter_names(saved) if self._replicas else None,
                "as_in_leader": left_out,
                "export_files": export_files,
                "results": training.own_results(),
            }
        if training.phase != FIRST and training.scorers and (training.is_at_regular_checkpoint() or training.is_over()):
            captured["results"] = self._score_here()
            captured["state"] = _as_text({**saved.tree, "results": list(self.results.items())})
        return captured

    def restore(self, path: str, is_behind: bool = False) -> bool:
        """Returns false if steps have to be made first, which it has granted."""
        with self.open(path) as (tree, source):
            return self._restore(tree, source, self._start["fork_step"], is_behind)

    def take_up_after_scoring(self, path: str) -> None:
        with self.open(path) as (tree, source):
            self._training.take_up_after_scoring(tree, source, self._start["fork_step"])

    def hold(self) -> str:
        """Describes the copy that it has made."""
        saved, self._capture = self._save(is_durable=False), None
        shared = alike.Alike(saved, self._replicas) if self._replicas else None
        left_out = set(shared.left_out() if shared else ())
        with self._snapshot.writing(
            {name: one for name, one in saved.tensors.items() if name not in left_out}
        ) as layout:
            return _as_text([saved.tree, layout, shared.forms() if shared else {}])

    def restore_held(self, description: str) -> bool:
        """Returns what `restore` does."""
        tree, layout, forms = json.loads(description)
        own = self._snapshot.read(layout)
        return self._restore(tree, alike.HandedOut(own, forms, self._replicas) if self._replicas else own, None, False)

    def _score_here(self) -> dict[str, Metrics]:
        training, results = self._training, {}
        for job, scorer in training.scorers.items():
            with self.open("") as (tree, source):
                results[job], _ = score(scorer, training, tree, source, lambda row: None)
        self.take_up_after_scoring("")
        self.results = {**dict(list(self.results.items())[-MAX_LAG - 1 :]), training.number: results}
        return results

    def _restore(self, tree: Any, source: TensorSource, fork_step: int | None, is_behind: bool) -> bool:
        training, self._capture = self._training, None
        if (phase := tree.get("phase", 0)) > training.phase.loops_before:
            what = f"the checkpoint is of the script's loop number {phase + 1}, and a fork can start only in the first"
            raise Misuse(what, "fork from a step of the first loop, or start a new run from the exported weights")
        if phase < training.phase.loops_before:
            # It is the last of the loop before, which this process has just come through.
            if training.has_trained:
                raise NeedsNewProcess("only a new process can begin this loop again")
            return True
        # What those steps write goes where the script's top has written.
        if training.rehearses_before(tree):
            return False
        training.restore(tree, source, fork_step)
        self.results = dict(tree.get("results", ()))
        if not is_behind:
            self._files.restore(training.number, tree.get("files", {}), self._step)
        return True

    def _save(self, is_durable: bool) -> Saved:
        with collector.paused():
            saved = self._training.save(is_checkpoint=is_durable)
        if lengths := self._files.lengths(is_durable):
            saved.tree["files"] = lengths
        if self.results:
            saved.tree["results"] = list(self.results.items())
        return saved


def _as_text(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), check_circular=False)
