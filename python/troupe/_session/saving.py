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
        training.check_checkpoint()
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

    def restore(self, path: str, is_resumed: bool) -> None:
        with self.open(path) as checkpoint:
            self._training.restore(checkpoint.tree, checkpoint, is_resumed, self._start["fork_step"])
            if is_resumed:
                self._restore_logs(checkpoint.tree)

    def hold(self) -> str | None:
        """Describes the copy that it has made. None if this step is no place to go on from."""
        if not self._training.can_be_held():
            return None
        saved = self._save(is_durable=False)
        with self._snapshot.writing(saved.tensors) as layout:
            return _as_text([saved.tree, layout, self._training.checks.owes_leaks])

    def restore_held(self, description: str) -> None:
        tree, layout, owes_leaks = json.loads(description)
        self._training.restore(tree, self._snapshot.read(layout), is_resumed=True)
        self._restore_logs(tree)
        self._training.checks.owes_leaks = owes_leaks

    def _save(self, is_durable: bool) -> Saved:
        saved = self._training.save()
        if lengths := self._files.lengths(is_durable):
            saved.tree["files"] = lengths
        return saved

    def _restore_logs(self, tree: Any) -> None:
        self._files.restore(self._training.number, tree.get("files", {}), self._step)


def _as_text(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), check_circular=False)
