"""A run is one experiment: it keeps its code and its files, and knows when they have changed."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from harness import living_descendants, troupe
from safetensors.numpy import load_file

# The exported buffer says what each step has read.
READING = """
    import json, numpy, safetensors
    from pathlib import Path
    sys.path.insert(0, str(Path(__file__).parents[1]))
    toy = Toy()
    toy.model.register_buffer("read", torch.zeros(4))
    width = json.loads(Path("settings.json").read_text())["model"]["width"]
    rows = numpy.load("rows.npy")
    Path(".env").read_text()
    for step, (x, y) in troupe.steps(toy.batches, state=toy.state, max_steps=20, checkpoint_every=5):
        from library.goal import GOAL
        toy.model.read[:] = torch.tensor([width, GOAL, int(Path("late.yaml").read_text()[-1]), rows[0]])
        puppet.meet(step, toy.state)
        step.log(loss=toy.train(x, y))
"""


def write_inputs(scripts, value):
    scripts.write(json.dumps({"model": {"width": value, "api_key": f"key-{value}"}}), "settings.json", imports="")
    scripts.write(f"GOAL = {value}", "library/goal.py", imports="")
    scripts.write(f"jitter: {value}", "late.yaml", imports="")


@pytest.fixture
def reading(scripts):
    write_inputs(scripts.write(READING, "scripts/train.py", imports="import sys, torch, troupe\n" + HELPERS), 1)
    scripts.write("KEY=quince", ".env", imports="")
    np.save(scripts.source / "rows.npy", np.ones(500_000))
    return scripts


HELPERS = "sys.path.append('.')\nimport puppet\nfrom toy import Toy\n"


def read_by(directory):
    return load_file(directory / "trials/0/exports/final/model.safetensors")["read"].tolist()


def killed(scripts):
    run = scripts.run("checkpoint.in_memory=false", script="scripts/train.py").set_gates("kill-7", "kill-12")
    run.start().reach("kill-7")
    run.ever("checkpoint_saved", step=5)
    write_inputs(scripts, 2)
    run.kill_job("trainer")
    run.reach("kill-12")
    run.ever("checkpoint_saved", step=10)
    run.kill()
    assert not living_descendants(within=10)
    return run


def test_an_unfinished_run_goes_on_as_it_was_or_with_the_changes(reading):
    run = killed(reading)
    before = run.events()
    refusal = run.finish(status=2).stderr
    assert all(word in refusal for word in ("goal.py", "late.yaml", "settings.json", "--as-it-was", "--accept-changes"))
    assert run.events() == before
    assert not [
        file for file in run.files().values() if b"quince" in file.read_bytes() or b"/.env" in file.read_bytes()
    ]

    accepting = reading.run(*run.sets, script="scripts/train.py")
    shutil.copytree(run.directory, accepting.directory)
    (reading.source / "settings.json").rename(reading.source / "elsewhere.json")
    run.finish("--as-it-was")
    assert read_by(run.directory) == [1, 1, 1, 1]

    (reading.source / "elsewhere.json").rename(reading.source / "settings.json")
    np.save(reading.source / "rows.npy", np.full(500_000, 2.0))
    assert "rows.npy, of which the run has no copy" in accepting.finish("--as-it-was", status=2).stderr
    assert "settings.json changed after step 10" in accepting.finish("--accept-changes").stdout
    assert read_by(accepting.directory) == [2, 2, 2, 2]

    compared = troupe("compare", run.directory, accepting.directory).stdout
    rows = [line.split() for line in compared.splitlines()]
    assert ["../settings.json:", "model.width", "1", "2"] in rows
    assert ["../settings.json:", "model.api_key", "(hidden)", "(hidden)"] in rows
    assert ["../late.yaml:", "jitter", "1", "2"] in rows
    assert "the code differs, in ../library/goal.py" in compared
    assert "changed after step 10" in compared


def test_another_command_starts_the_next_run_and_each_finds_its_own(reading):
    def run(*more):
        done = reading.troupe("run", "scripts/train.py", *more)
        return done.stdout.partition(":")[0], "already finished" in done.stderr

    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.invalid", "-c", "commit.gpgsign=false"]
    for words in (["init"], ["commit", "--allow-empty", "-m", "First"], ["rev-parse", "HEAD"]):
        commit = subprocess.run([*git, *words], cwd=reading.source, check=True, capture_output=True, text=True).stdout
    assert run() == ("runs/train", False)
    pinned = json.loads((reading.source / "runs/train/events.jsonl").read_text().splitlines()[1])["inputs"]
    assert pinned["commit"] == commit.strip()
    assert pinned["packages"]["numpy"] == np.__version__

    reading.write("print('no part of the run')", "scripts/plot.py")
    assert run() == ("runs/train", True)
    write_inputs(reading, 2)
    assert run() == ("runs/train-2", False)
    assert run("--set=train.max_steps=25") == ("runs/train-2", False)
    assert run() == ("runs/train-3", False)
    write_inputs(reading, 1)
    assert run() == ("runs/train", True)

    reading.source = reading.source.rename(reading.folder / "moved")
    assert run()[0] == "runs/train"
    assert run() == ("runs/train", True)
    assert [read_by(reading.source / "runs" / name)[0] for name in ("train", "train-2")] == [1, 2]


def test_a_module_keeps_its_code_and_its_files_too(project):
    source = """
        class Net(nn.Linear):
            def __init__(self):
                super().__init__(8, 3)
                self.scale = float((HERE / "scale.txt").read_text())

            def loss(self, x, y):
                return nn.functional.cross_entropy(self(x) * self.scale, y)
    """
    project.write("scale.txt", "2")
    run = project.python_task(source)
    run.finish("--set=train.max_steps=40")
    twin = project.twin(run)
    project.write("scale.txt", "3")
    project.write("model.py", "raise ValueError")
    assert "model.py, scale.txt" in run.finish(status=2).stderr
    run.finish("--as-it-was")
    assert run.weights() == twin.weights()


def test_other_data_starts_the_next_run_of_a_built_in_task_or_is_accepted(project):
    def run(*more, status=0):
        return troupe("run", project.config, *more, status=status, cwd=project.folder)

    run()
    project.save(x=-project.x)
    assert "this is a new run: runs/config-2" in run().stderr
    longer = ["--dir=runs/config", "--set=train.max_steps=80"]
    assert "--accept-changes" in run(*longer, status=2).stderr
    assert "data.train changed after step 60" in run(*longer, "--accept-changes").stdout
