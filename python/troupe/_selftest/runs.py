"""Starts the self-test's runs, and reads what became of each trial."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_LONGEST_RUN_SECS = 1800
_HANG_SECS = 120


@dataclass
class Trial:
    folder: Path
    journal: list[dict[str, Any]]
    # What the command has printed, for one that has left no journal.
    output: str

    def events(self, name: str) -> list[dict[str, Any]]:
        return [event for event in self.journal if event["event"] == name]

    def weights(self) -> bytes:
        return (self.folder / "exports" / "final" / "model.safetensors").read_bytes()

    def results(self) -> dict[int, float]:
        return {event["step"]: event["metrics"]["loss"] for event in self.events("eval_done")}

    def fault(self) -> str:
        """Why it is of no use as evidence, or ""."""
        if [event["outcome"] for event in self.events("trial_ended")] != ["completed"]:
            reasons = [event["reason"] for event in self.events("trial_ended")]
            return "; ".join(reasons) or self.output.strip()[-2000:] or "it did not end"
        faults = [f"{event['operation']} has no deterministic kernel" for event in self.events("kernels_relaxed")]
        return next(iter(faults + [event["text"] for event in self.events("not_exact")]), "")


class Runs:
    def __init__(self, program: str, folder: Path, device: str, preloads: list[str]) -> None:
        self._program, self._folder, self._device, self._preloads = program, folder, device, preloads
        (folder / "source").mkdir()
        for name in ("script.py", "transformer.py"):
            shutil.copy(Path(__file__).with_name(name), folder / "source")

    def sweep(self, name: str, cases: list[str], keys: dict[str, Any], listen: str = "") -> dict[str, Trial]:
        """Each case is a trial, so that PyTorch is imported once."""
        space = f'sweep={{max_failed_trials={len(cases)}, space={{"task.params.case"={json.dumps(cases)}}}}}'
        trials = self._run(name, keys, [f"--set={space}", *self._joining(listen)], [], len(cases), bool(listen))
        return dict(zip(cases, trials, strict=True))

    def alone(self, case: str, size: str, keys: dict[str, Any]) -> Trial:
        return self._run(size, keys, [], [f"--case={case}", f"--size={size}"], 1, False)[0]

    def _run(
        self, name: str, keys: dict[str, Any], options: list[str], own: list[str], count: int, takes_nodes: bool
    ) -> list[Trial]:
        directory = self._folder / name
        keys = {"task.preload": self._preloads, "train.threads": 1, "recovery.hang_timeout_secs": _HANG_SECS, **keys}
        command = [self._program, "run", "script.py", f"--dir={directory}", *options]
        command += [*(f"--set={key}={json.dumps(value)}" for key, value in keys.items()), "--"]
        log = self._folder / f"{name}.log"
        with log.open("w") as output:
            words = [*command, f"--device={self._device}", *own]
            run = subprocess.Popen(words, cwd=self._folder / "source", stdout=output, stderr=output)
        try:
            with self._nodes(run, directory) if takes_nodes else contextlib.nullcontext():
                run.wait(_LONGEST_RUN_SECS)
        except subprocess.TimeoutExpired:
            pass  # Its trials are then found not to have ended.
        finally:
            run.kill()
            run.wait()
        lines = (directory / "events.jsonl").read_text().splitlines() if (directory / "events.jsonl").exists() else []
        journal = [json.loads(line) for line in lines if line.endswith("}")]
        own_events = ([event for event in journal if event.get("trial") == number] for number in range(count))
        return [Trial(directory / "trials" / str(at), events, log.read_text()) for at, events in enumerate(own_events)]

    @staticmethod
    def _joining(listen: str) -> list[str]:
        # What crosses the network is the gradients of a toy.
        return [f"--listen={listen}", "--trust-network", "--slots=0"] if listen else []

    @contextlib.contextmanager
    def _nodes(self, run: subprocess.Popen[bytes], directory: Path) -> Iterator[None]:
        """Inside a Slurm job, one on each of its machines. Elsewhere the user starts them."""
        join = directory / "join.toml"
        while not join.exists() and run.poll() is None:
            time.sleep(0.1)
        slots = ["--slots=1"] if self._device == "cpu" else []
        if "SLURM_JOB_ID" not in os.environ:
            print(f"on each machine, run: {' '.join(['troupe node', str(join), *slots])}", file=sys.stderr, flush=True)
            yield
            return
        node = 'exec "$0" node "$@" --name "$SLURMD_NODENAME" --dir "${TMPDIR:-/tmp}/troupe-$UID" --patience 10'
        command = ["srun", "--ntasks-per-node=1", "--input=none", "bash", "-c", node, self._program, str(join), *slots]
        with (self._folder / "nodes.log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as srun:
            try:
                yield
            finally:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    srun.wait(15)
                srun.terminate()
