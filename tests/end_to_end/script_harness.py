"""Drives runs of scripts. It imports no PyTorch, which would cost each test file seconds."""

import functools
import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

from harness import PATIENCE_SECS, SOURCE, Run, Watch, adopt_orphans, is_gone, living_descendants, start_node, troupe

IMPORTS = """\
import os, random, sys
import torch
from torch import nn
import puppet, troupe
from toy import Toy
"""


def _with_shared_memory_in(folder):
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount --bind "$0" /dev/shm && exec "$@"', folder]


@functools.cache
def can_watch_shared_memory():
    """Other programs use /dev/shm too, so a run needs one of its own."""
    command = [*_with_shared_memory_in(SOURCE), "true"]
    return bool(shutil.which("unshare")) and subprocess.run(command, capture_output=True).returncode == 0


class ScriptRun(Run):
    def __init__(self, project, script, directory, *sets, args=()):
        super().__init__(script, directory, "train.threads=1", "train.log_every=1", *sets)
        self.args = list(args)
        self.gates, self.shared_memory = (self.directory.with_suffix(name) for name in (".gates", ".shm"))
        self.gates.mkdir()
        self.shared_memory.mkdir()
        self._options = {"cwd": project.source, "env": {**project.environment, "PUPPET_GATES": str(self.gates)}}

    def arguments(self, *more):
        run, script, *rest = super().arguments(*more)
        return [run, *script.split(), *rest, *(["--", *self.args] if self.args else [])]

    def start(self, *more):
        within = _with_shared_memory_in(self.shared_memory) if can_watch_shared_memory() else ()
        return super().start(*more, within=within, **self._options)

    def finish(self, *more, status=0):
        done = super().finish(*more, status=status, **self._options)
        assert not living_descendants()
        return done

    def set_gates(self, *names):
        """The trainer waits in step N: at `kill-N` for ever, and at `stop-N` until it is asked to stop."""
        for name in names:
            (self.gates / name).touch()
        return self

    def reach(self, gate):
        with Watch(self.gates) as watch:
            watch.until((self.gates / f"{gate}.reached").exists, self.process)

    def kill_job(self, job, process="pid"):
        """Or with "worker_pid", its worker."""
        script = self.pid_of(job)
        pid = self.events("job_started", job=job)[-1][process]
        self.seen = len(self.events())
        os.kill(pid, signal.SIGKILL)
        assert is_gone(script, within=PATIENCE_SECS)

    def suffer(self, evaler, steps):
        """Runs to the end through a SIGTERM and a kill of each process, in the four given steps.

        The scorers join only the last command, which saves seconds. The chaos test has them in every one.
        """
        worker, stop, coordinator, script = steps
        self.set_gates(f"kill-{worker}", f"stop-{stop}", f"kill-{coordinator}", f"kill-{script}")
        self.start("--jobs", "trainer").reach(f"kill-{worker}")
        self.kill_job("trainer", "worker_pid")
        self.reach(f"stop-{stop}")
        self.process.terminate()
        self.wait(143)
        assert not living_descendants()
        assert self.steps("checkpoint_saved", kind="resume") == [stop]

        self.start("--jobs", "trainer").reach(f"kill-{coordinator}")
        self.kill()
        assert not living_descendants(within=PATIENCE_SECS)

        self.start().reach(f"kill-{script}")
        self.ever("eval_done", job=evaler)
        self.kill_job(evaler)
        self.kill_job("trainer")
        self.wait()
        assert not living_descendants()
        assert sorted(event["job"] for event in self.events("job_lost")) == [evaler, "trainer", "trainer"]
        assert not self.events("not_exact")
        return self

    def modules(self, name="final", trial=0):
        """The bytes of each exported module's tensors, as `puppet` and `toy` spell them."""
        from safetensors.numpy import load_file

        files = self.export(name, trial).glob("*.safetensors")
        return {file.stem: {key: one.tobytes().hex() for key, one in load_file(file).items()} for file in files}

    def outcome(self, trial=0):
        """All that must not depend on what the run went through."""
        folder = self.directory / "trials" / str(trial)
        files = [*folder.glob("exports/*/*.safetensors"), *folder.glob("decodes/*/*")]
        scored = self.events("eval_done", trial=trial) + self.events("decode_done", trial=trial)
        ended = self.events("trial_ended", trial=trial)[-1]
        found = {
            "files": {str(file.relative_to(folder)): file.read_bytes() for file in files},
            "results": sorted((e["job"], e["step"], e["metrics"]) for e in scored if e["step"] <= ended["step"]),
            "losses": {
                e["step"]: e["loss"] for e in self.events("progress", trial=trial) if e["step"] <= ended["step"]
            },
            "end": (ended["outcome"], ended["step"], ended["best"]),
        }
        assert all(found.values())
        return found


class ScriptProject:
    """A folder of source, with `puppet` and `toy` in it, and the runs beside that."""

    def __init__(self, folder):
        adopt_orphans()
        self.folder, self.source = folder, folder / "source"
        self.source.mkdir()
        for name in ("puppet.py", "toy.py"):
            shutil.copy(Path(__file__).with_name(name), self.source)
        self.environment = {**os.environ, "TROUPE_PYTHON": sys.executable, "OMP_NUM_THREADS": "1"}
        self.runs, self.nodes = [], []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for each in self.runs + self.nodes:
            each.kill()

    def write(self, text, name="train.py", imports=IMPORTS):
        (self.source / name).parent.mkdir(exist_ok=True)
        (self.source / name).write_text(imports + textwrap.dedent(text))
        return self

    def edit(self, old, new, name="train.py"):
        text = (self.source / name).read_text()
        assert text.count(old) == 1
        (self.source / name).write_text(text.replace(old, new))

    def run(self, *sets, script="train.py", args=()):
        self.runs.append(ScriptRun(self, script, self.folder / f"run{len(self.runs)}", *sets, args=args))
        return self.runs[-1]

    def node(self, run, name):
        environment = {**self.environment, "PUPPET_GATES": str(run.gates)}
        self.nodes.append(start_node(run, self.folder / name, env=environment))
        return self.nodes[-1]

    def troupe(self, *arguments, status=0):
        done = troupe(*arguments, status=status, cwd=self.source, env=self.environment)
        assert not living_descendants()
        return done

    def python(self, *arguments):
        """Runs a script with no supervision. Returns its modules as of the last `puppet.meet`, and what it printed."""
        weights = self.folder / "weights.json"
        environment = {**self.environment, "PYTHONPATH": str(SOURCE / "python"), "PUPPET_WEIGHTS": str(weights)}
        command = [sys.executable, "-B", *arguments]
        done = subprocess.run(command, cwd=self.source, env=environment, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr
        return json.loads(weights.read_text()), done.stdout
