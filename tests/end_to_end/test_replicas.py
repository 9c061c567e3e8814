import contextlib
import os
import signal

import pytest
import torch

NORMED = """
class Net(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Dropout(0.3), nn.Linear(16, 3))
"""


@pytest.mark.parametrize("rows", [500, 470], ids=["a short last batch", "a replica with no rows"])
def test_two_replicas_match_one(project, rows):
    project.save(x=project.x[:rows], y=project.y[:rows])
    sets = ["data.test={inputs='x.npy', targets='y.npy'}", "optimizer={name='sgd', learning_rate=0.1}"]
    sets += ["train.max_steps=50", "train.batch_size=64"]
    one, two = project.run(*sets), project.run(*sets, "train.replicas=2")
    one.finish()
    two.finish()
    torch.testing.assert_close(two.tensors(), one.tensors(), rtol=0, atol=1e-5)
    losses = [[event["loss"] for event in run.events("progress")] for run in (one, two)]
    assert losses[1] == pytest.approx(losses[0], abs=1e-5)
    assert [event["rank"] for event in two.events("job_started", job="trainer")] == [0, 1]


def test_killing_one_replica_or_stopping_them_all_leaves_the_final_bytes_unchanged(project):
    sets = ["task.loss=cross_entropy", "train.replicas=2", "train.max_steps=900", "checkpoint.every_steps=150"]
    run = project.python_task(NORMED, *sets)
    run.start(*run.hold(4)).next("checkpoint_saved", step=150)
    os.kill(run.events("job_started", rank=1)[-1]["pid"], signal.SIGKILL)
    assert "rank 1: its process was killed" in run.next("job_lost")["reason"]
    run.next("job_status", job="trainer", text="training")
    run.ever("checkpoint_saved", step=450)
    run.process.terminate()
    run.wait(143)
    run.finish()
    assert len(run.events("job_lost")) == 1
    assert run.weights() == project.twin(run).weights()


def test_replicas_agree_on_a_bad_step_that_only_one_of_them_sees(project):
    project.x[16 * 24 + 12] = float("nan")
    project.save(x=project.x, clean=project.x[:100], labels=project.y[:100])
    sets = ["data.test={inputs='clean.npy', targets='labels.npy'}", "train.shuffle=false", "train.max_steps=40"]
    sets.append("data.train.allow_non_finite=true")
    one, two = project.run(*sets, "optimizer.name=sgd"), project.run(*sets, "optimizer.name=sgd", "train.replicas=2")
    one.finish()
    two.finish()
    assert [(event["from_step"], event["next_batch"]) for event in two.events("rolled_back")] == [(25, 25)]
    torch.testing.assert_close(two.tensors(), one.tensors(), rtol=0, atol=1e-5)


def test_on_one_node_nothing_listens_beyond_loopback(project):
    run = project.run("train.replicas=2", "train.max_steps=1000000").start()
    run.next("progress")
    pids = [run.process.pid, *(event["pid"] for event in run.events("job_started"))]
    own = {target for pid in pids for target in open_in(pid)}
    with open("/proc/net/tcp") as four, open("/proc/net/tcp6") as six:
        rows = [line.split() for line in [*four, *six]]
    addresses = {row[1].split(":")[0] for row in rows if f"socket:[{row[9]}]" in own}
    assert addresses == {"0100007F"}


def open_in(pid):
    for entry in os.scandir(f"/proc/{pid}/fd"):
        with contextlib.suppress(FileNotFoundError):
            yield os.readlink(entry.path)


def test_replicas_need_slots(project):
    assert "a trainer needs 2 slots" in project.run("train.replicas=2").finish("--slots", "1", status=2).stderr
