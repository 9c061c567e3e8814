import gzip
import statistics

import pytest
import torch
from harness import SOURCE, troupe
from torch import nn

CONFIGS = SOURCE / "configs"
pytestmark = [pytest.mark.alone, pytest.mark.usefixtures("fashion_mnist")]


class ConvNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv0, self.conv1 = nn.Conv2d(1, 16, 3, padding=1), nn.Conv2d(16, 32, 3, padding=1)
        self.fc0, self.fc1 = nn.Linear(32 * 49, 128), nn.Linear(128, 10)

    def forward(self, x):
        for conv in (self.conv0, self.conv1):
            x = nn.functional.max_pool2d(conv(x).relu(), 2)
        return self.fc1(self.fc0(x.flatten(1)).relu())


def test_the_main_config_reaches_its_accuracy_and_pytorch_reproduces_it(project, fashion_mnist):
    # With the config's own interval, a whole evaluation can fall between two progress lines.
    run = project.run("train.log_every=2", config=CONFIGS / "fashion_mnist.toml")
    done = run.finish()
    best = run.events("trial_ended")[0]["best"]["step"]
    reported = run.events("eval_done", job="evaler.test", step=best)[0]["metrics"]["accuracy"]
    assert reported >= 0.90
    assert f"step {best}" in done.stdout
    assert "exports/best/model.safetensors" in done.stdout

    def read(name, skip):
        with gzip.open(f"{fashion_mnist}/t10k-{name}-ubyte.gz") as file:
            return torch.frombuffer(bytearray(file.read()), dtype=torch.uint8, offset=skip)

    model = ConvNet()
    model.load_state_dict(run.tensors("best"), strict=True)
    with torch.no_grad():
        guesses = torch.cat([model(x / 255).argmax(1) for x in read("images-idx3", 16).view(-1, 1, 28, 28).split(500)])
    labels = read("labels-idx1", 8)
    assert (guesses == labels).double().mean().item() == pytest.approx(reported, abs=2e-4)
    rows = run.decoded("test", best)
    assert [row["reference"] for row in rows] == labels.tolist()
    assert statistics.mean(row["prediction"] == row["reference"] for row in rows) == pytest.approx(reported)

    def trained_during(start):
        end = run.events("eval_done", job=start["job"], step=start["step"])[0]
        return any(start["time"] < event["time"] < end["time"] for event in run.events("progress"))

    assert any(map(trained_during, run.events("eval_started", job="evaler.test")))


def test_early_stop(project):
    run = project.run(config=CONFIGS / "early_stop.toml")
    run.finish()
    ended = run.events("trial_ended")[0]
    assert ended["outcome"] == "early_stopped"
    assert run.steps("exported", name="final") == [ended["step"]]


def test_a_rollback_that_recovers(project):
    run = project.run(config=CONFIGS / "rollback.toml")
    assert "rolled back from step" in run.finish().stderr
    assert run.events("trial_ended")[0]["outcome"] == "completed"
    assert run.events("eval_done")[-1]["metrics"]["accuracy"] > 0.7


def test_a_halt_by_max_trials(project):
    run = project.run(config=CONFIGS / "halt.toml")
    assert "all rollbacks went to the checkpoint at step 0" in run.finish(status=1).stderr
    # Each leaves out one batch first, and then all since the checkpoint.
    assert [event["widens"] for event in run.events("rolled_back")] == [False, True] * 2
    assert not run.export().exists()


def test_the_sweep_is_valid():
    assert "27 trials" in troupe("check", CONFIGS / "sweep.toml").stdout
