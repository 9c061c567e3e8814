import json
import os
import shutil
import subprocess

import numpy as np
import pytest

PYTHON = os.environ.get("TENSORBOARD_PYTHON")
pytestmark = pytest.mark.skipif(not PYTHON, reason="TENSORBOARD_PYTHON does not name a Python with TensorBoard")

# For each line that it is sent, it reloads and prints what it has, as a TensorBoard that stays open does.
READER = """
import json, sys
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.util.tensor_util import make_ndarray
runs = EventMultiplexer(size_guidance={"tensors": 0}, tensor_size_guidance={"scalars": 0, "text": 0})
def plain(value):
    return value.decode() if isinstance(value, bytes) else value
for _ in sys.stdin:
    runs.AddRunsFromDirectory(sys.argv[1]).Reload()
    print(json.dumps({
        f"{run}/{tag}": [[e.step, plain(make_ndarray(e.tensor_proto).item())] for e in runs.Tensors(run, tag)]
        for run, tags in runs.Runs().items() for tag in tags["tensors"]
    }), flush=True)
"""


class TensorBoard(subprocess.Popen):
    def __init__(self, run):
        command = [PYTHON, "-c", READER, run.directory / "trials/0/summaries"]
        super().__init__(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def reload(self):
        print(file=self.stdin, flush=True)
        return json.loads(self.stdout.readline())


@pytest.fixture
def run(project):
    """Its loss is bad at step 356, and at every 500th after that."""
    project.save(clean=project.x[:50].copy(), labels=project.y[:50])
    project.x[355] = np.nan
    project.save(x=project.x)
    data = "data.test={inputs='clean.npy', targets='labels.npy'}"
    train = "train={batch_size=1, shuffle=false, max_steps=2000, log_every=10, threads=1}"
    rollbacks = ["data.train.allow_non_finite=true", "recovery.max_trials=99"]
    return project.run(data, train, *rollbacks, "checkpoint.every_steps=200", "decoder.test={}")


def test_a_tensorboard_that_looks_seldom_catches_up_over_rollbacks_and_continuations(run):
    run.finish("--set=train.max_steps=300")
    with TensorBoard(run) as watching, TensorBoard(run) as fresh:
        assert watching.reload()["train/loss"][-1][0] == 300
        run.finish("--set=train.max_steps=600")
        run.finish("--set=train.max_steps=1000")
        assert watching.reload() == fresh.reload()
    assert len(run.events("rolled_back")) == 2
    assert sum(file.stat().st_size > 0 for file in (run.directory / "trials/0/summaries/train").iterdir()) == 1


def test_continuing_keeps_the_files_that_are_right_and_replaces_a_torn_one(run):
    def files():
        return {file: file.read_bytes() for file in run.directory.glob("trials/0/summaries/*/*")}

    run.finish("--set=train.max_steps=600")
    before = files()
    run.finish("--set=train.max_steps=600", "--set=recovery.max_trials=100")
    assert files() == before

    torn = max(file for file in before if file.parent.name == "train")
    torn.write_bytes(before[torn][:-5])
    run.finish("--set=train.max_steps=600", "--set=recovery.max_trials=101")
    [replacement] = files().keys() - before.keys()
    assert replacement > torn
    assert files() == before | {torn: b"", replacement: before[torn]}


def test_trouble_with_the_files_is_one_warning_and_leaves_no_draft(run):
    run.finish("--set=train.max_steps=600")
    folder = run.directory / "trials/0/summaries/evaler.test"
    shutil.rmtree(folder)
    folder.touch()
    assert run.finish().stderr.count("warning: no more TensorBoard files") == 1
    assert not [name for name in run.files() if "partial" in name]


def test_tensorboard_reads_the_journals_values_in_step_order_after_a_rollback_and_a_kill(project, run):
    run.start().next("progress", step=690)
    run.kill()
    with TensorBoard(run) as watching, TensorBoard(run) as fresh:
        watching.reload()
        run.finish()
        curves = fresh.reload()
        assert watching.reload() == curves

    assert run.events("rolled_back")
    assert run.steps("progress") != sorted(run.steps("progress"))
    latest = {event["step"]: event["loss"] for event in run.events("progress")}
    assert curves["train/loss"] == [[step, np.float32(latest[step])] for step in range(10, 2001, 10)]
    for name, job in (("eval_done", "evaler.test"), ("decode_done", "decoder.test")):
        assert curves[f"{job}/accuracy"] == [
            [e["step"], np.float32(e["metrics"]["accuracy"])] for e in run.events(name)
        ]
    assert "    max_steps = 2000" in curves["train/config"][0][1]
    assert f"reference:  {project.y[0]}" in curves["decoder.test/samples"][-1][1]
