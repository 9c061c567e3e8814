"""Runs the scripts of frameworks/, each in a folder of its own, under plain `python` and under troupe."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from environments import environment
from harness import Run, adopt_orphans

SCRIPTS = Path(__file__).with_name("frameworks")
TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
# Now and then a rank with a Gloo group aborts while Python shuts down, after its script has ended well.
WITHOUT_SHUTDOWN = """
import os, runpy, sys
del sys.argv[0]
kept = runpy.run_path(sys.argv[0], run_name="__main__")
os._exit(0)
"""


def interpreter():
    return os.environ.get("TROUPE_FRAMEWORKS_PYTHON") or str(environment("oldest") / "bin" / "python")


class Place:
    def __init__(self, folder, script, arguments, **variables):
        adopt_orphans()
        self.folder, self.script, self.arguments = folder, f"{script}.py", arguments.split()
        shutil.copytree(SCRIPTS, folder)
        self.variables = {**os.environ, "TROUPE_PYTHON": interpreter(), "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
        self.variables |= {"JE_ARROW_MALLOC_CONF": "background_thread:false", "GLOO_SOCKET_IFNAME": "lo", **variables}

    def python(self, *before):
        command = [interpreter(), "-B", *before, self.script, *self.arguments]
        done = subprocess.run(command, cwd=self.folder, env=self.variables, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr
        return self

    def troupe(self, *sets, status=0, options=()):
        self.run = Run(self.script, self.folder.with_suffix(".run"), "train.log_every=1", *sets)
        self.done = self.run.finish(*options, "--", *self.arguments, status=status, cwd=self.folder, env=self.variables)
        return self

    def result(self):
        return json.loads((self.folder / "result.json").read_text())

    def files(self):
        """The name of each that the framework has left, and the text of each table."""
        left = (one for name in ("logs", "kept", "tuned", "out") for one in (self.folder / name).rglob("*"))
        return {str(one.relative_to(self.folder)): one.suffix == ".csv" and one.read_text() for one in left}

    def assert_as(self, plain):
        run, result = self.run, self.result()
        assert result == plain.result()
        assert self.files() == plain.files()
        assert run.events("not_exact") + run.events("job_warned") == []
        found = [
            next(one["metrics"][name] for name in ("loss", "val/loss", "val_loss") if name in one["metrics"])
            for one in run.events("eval_done")
        ]
        assert found == [loss for _, loss in result["validations"]]
        assert len(run.events("job_lost")) == len(list(self.folder.glob("died-*")))


def compare(folder, script, arguments, dies_in, *sets):
    """Returns the place of the run, which has ended as plain `python` does."""
    ranks = script.startswith("hugging_face") and "--devices=2" in arguments
    launch = [*TORCHRUN, "--no-python", interpreter(), "-B", "-c", WITHOUT_SHUTDOWN] * ranks
    plain = Place(folder / "plain", script, arguments).python(*launch)
    often = ["checkpoint.every_steps=1"] * (dies_in == "all")
    supervised = Place(folder / "supervised", script, arguments, DIE_IN=dies_in)
    supervised.troupe(*["train.replicas=2"] * ranks, *often, *sets).assert_as(plain)
    assert bool(supervised.run.events("job_lost")) == bool(dies_in)
    return supervised
