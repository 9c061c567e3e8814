"""Saves and restores a job's training together with its logs, as its worker asks."""

import contextlib
import json
from collections.abc import Callable
from typing import Any

from .._checkpoint_io.reader import CheckpointFiles
from .._checkpoint_io.snapshot import Snapshot
from .._protocol.frames import Captured, Start
from .._script_files.job_files import JobFiles
from .._state.state import Saved
from .._state.tensors import TensorSource
from .._training.training import Training


class Saving:
    def __init__(
        self, training: Training, snapshot: Snapshot, files: JobFiles, start: Start, step: Callable[[], int]
    ) -> None:
        """`step` gives the step that a write to a log belongs to."""
        self._training, self._snapshot, self._files, self._start, self._step = training, snapshot, files, start, step

    def open(self, path: str) -> "contextlib.closing[CheckpointFiles]":
        return contextlib.closing(CheckpointFiles(path, self._start["rank"]))

    def capture(self, has_replicas: bool) -> Captured:
        training = self._training
        self._files.begin_training(self._step)
        saved = self._save(is_durable=True)
        with self._snapshot.writing(saved.tensors) as layout:
            shards = saved.saver.shards
            return {
                "type": "captured",
                "tensors": [[*entry, *shards.get(entry[0], ())] for entry in layout] if shards else layout,
                "state": _as_text(saved.tree),
                "exports": _as_text(saved.exports),
                "frozen": training.state.frozen(saved),
                "parameters": training.state.parameter_names(saved) if has_replicas else None,
            }

    def restore(self, path: str) -> bool:
        """Returns false if step 1 has to be made first, which it has granted."""
        with self.open(path) as checkpoint:
            return self._restore(checkpoint.tree, checkpoint, self._start["fork_step"])

    def take_up_after_scoring(self, path: str) -> None:
        with self.open(path) as checkpoint:
            self._training.take_up_after_scoring(checkpoint.tree, checkpoint, self._start["fork_step"])

    def hold(self) -> str:
        """Describes the copy that it has made."""
        saved = self._save(is_durable=False)
        with self._snapshot.writing(saved.tensors) as layout:
            return _as_text([saved.tree, layout])

    def restore_held(self, description: str) -> bool:
        """Returns what `restore` does."""
        tree, layout = json.loads(description)
        return self._restore(tree, self._snapshot.read(layout), None)

    def _restore(self, tree: Any, source: TensorSource, fork_step: int | None) -> bool:
        training = self._training
        if (first_step := training.carrier.must_make_first_step(tree.get("carried"))) is not None:
            # What it writes goes where the script's top has written.
            training.rehearse(first_step)
            return False
        training.restore(tree, source, fork_step)
        self._files.restore(training.number, tree.get("files", {}), self._step)
        return True

    def _save(self, is_durable: bool) -> Saved:
        saved = self._training.save(is_checkpoint=is_durable)
        if lengths := self._files.lengths(is_durable):
            saved.tree["files"] = lengths
        return saved


def _as_text(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), check_circular=False)
