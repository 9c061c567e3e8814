"""`troupe fork`: a new run from another's checkpoint."""

import shutil

import pytest
from harness import Run, troupe

SCHEDULED = """
import argparse, torch, troupe
parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.1)
parser.add_argument("--width", type=int, default=3)
parser.add_argument("--noise", type=float, default=0.1)
args = parser.parse_args()
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(2, args.width), torch.nn.Linear(args.width, 1))
first, second = (torch.optim.AdamW(layer.parameters(), args.lr) for layer in model)
schedulers = [
    torch.optim.lr_scheduler.CosineAnnealingLR(first, 30),
    torch.optim.lr_scheduler.OneCycleLR(second, args.lr, total_steps=31),
]
carry = {"noise": args.noise, "steps": 0, "earlier": 0.0}

@troupe.evaler
def valid():
    return {"loss": model(torch.ones(2)).square().item()}

state = {"model": model, "first": first, "second": second, "schedulers": schedulers, "carry": carry}
for step, _ in troupe.steps(state=state, max_steps=30, checkpoint_every=5):
    if result := step.result("valid", lag=1):
        carry["earlier"] = result["loss"]
    carry["steps"] += 1
    loss = (model(torch.randn(4, 2)) + carry["noise"] + carry["earlier"]).square().mean()
    model.zero_grad()
    loss.backward()
    step.log(loss=loss, one_cycle=second.param_groups[0]["lr"], noise=carry["noise"], steps=carry["steps"])
    for each in (first, second, *schedulers):
        each.step()
"""


class Fork(Run):
    def __init__(self, parent, name, *flags):
        super().__init__(parent.directory, parent.directory.with_name(name))
        self.flags = flags

    def arguments(self, *more):
        return ["fork", *super().arguments()[1:], *more, *self.flags]


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture(scope="module")
def script(shared_scripts):
    parent = shared_scripts.write(SCHEDULED, imports="").run("checkpoint.keep=all")
    parent.finish()
    return parent


def fork_script(scripts, parent, name, *flags, status=0):
    fork = Fork(parent, name, "--step=10", *flags)
    return fork, fork.finish(status=status, env=scripts.environment)


@pytest.mark.quick
def test_a_script_forked_with_no_change_ends_with_its_parents_bytes(shared_scripts, script):
    fork, _ = fork_script(shared_scripts, script, "same")
    assert fork.weights() == script.weights()
    assert fork.steps("progress") == list(range(11, 31))
    assert not fork.events("job_warned")


@pytest.mark.quick
def test_a_forks_own_values_take_effect_and_its_rates_in_proportion(shared_scripts, script):
    fork, done = fork_script(shared_scripts, script, "gentler", "--", "--lr=0.01", "--noise=0.5")
    for own, parents in zip(fork.events("progress"), script.events("progress")[10:], strict=True):
        assert own["learning_rate"] == pytest.approx(parents["learning_rate"] / 10)
        expected = {"one_cycle": parents["metrics"]["one_cycle"] / 10, "noise": 0.5, "steps": own["step"]}
        assert own["metrics"] == pytest.approx(expected)
    assert "`carry.noise` from 0.1 to 0.5" in done.stderr
    assert "`first.0.lr` from 0.075" in done.stderr


@pytest.mark.quick
def test_what_does_not_fit_a_scripts_state_is_refused_and_so_is_continuing_at_another_rate(shared_scripts, script):
    fork, done = fork_script(shared_scripts, script, "wider", "--", "--width=4", status=2)
    assert "`model`" in done.stderr
    assert not fork.directory.exists()
    shared_scripts.edit('"--lr", type=float, default=0.1', '"--lr", type=float, default=0.2')
    errors = script.finish("--accept-changes", status=2).stderr
    assert "first.0.lr was 0.1" in errors
    assert "troupe fork" in errors


def test_a_fork_takes_over_the_rollbacks_and_the_patience_and_outlives_its_parent(project):
    project.x[8] *= 1e4
    project.y[8] = (project.y[8] + 1) % 3
    project.save(x=project.x, y=project.y)
    rescue = "recovery={loss_upper_bound=20, rate_factor=0.9, max_trials=100, max_depth=2}"
    sets = ["train.max_steps=2000", "checkpoint={every_steps=10, keep='all'}", "early_stop={window=60, tolerance=0.05}"]
    parent = project.run(*sets, rescue, "optimizer.learning_rate=0.01")
    parent.finish()
    ended = parent.events("trial_ended")[0]
    step = ended["step"] - 30
    assert ended["outcome"] == "early_stopped"
    assert parent.events("rolled_back")[0]["to_step"] < step <= parent.events("rolled_back")[-1]["to_step"]

    before, weights = contents(parent.directory), parent.weights()
    fork = Fork(parent, "fork", f"--step={step}")
    fork.finish("--jobs=evaler.test")
    assert contents(parent.directory) == before
    shutil.rmtree(parent.directory)
    fork.finish()
    assert (fork.weights(), fork.events("trial_ended")[0]["step"]) == (weights, ended["step"])
    (origin,) = fork.events("forked")
    assert (origin["parent"], origin["step"]) == (str(parent.directory), step)
    assert [point["step"] for point in origin["curve"]] == list(range(5, step + 1, 5))
    assert "already finished" in troupe("run", fork.directory / "config.toml", "--dir", fork.directory).stderr


def test_a_live_run_is_forked_into_a_sweep_and_a_killed_fork_goes_on(project):
    parent = project.run("train.max_steps=100000000", "checkpoint={every_steps=200, keep=1}")
    parent.start().next("eval_done")
    space = '--set=sweep.space={"optimizer.learning_rate"=[0.01, 0.02]}'
    fork = Fork(parent, "fork", "--set=train.max_steps=100000001", space)
    project.runs.append(fork)
    fork.start("--slots=2").next("progress")
    fork.kill()
    parent.kill()
    step = fork.events("forked")[0]["step"]
    fork.start("--slots=2")
    for trial, rate in enumerate([0.01, 0.02]):
        fork.ever("progress", trial=trial)
        first = fork.events("progress", trial=trial)[0]
        assert (first["step"], first["learning_rate"]) == (step + 5, rate)
    fork.ever("run_started", resumed=True)
    assert len(fork.events("forked")) == 1


def test_a_fork_that_was_killed_while_it_copied_starts_again(project):
    parent = project.run()
    parent.finish()
    fork = Fork(parent, "fork", "--step=best", "--set=train.max_steps=80", "--set=decoder.test={}")
    (fork.directory / "fork.troupe.partial").mkdir(parents=True)
    (fork.directory / "fork.troupe.partial/step-00000060.safetensors").write_text("cut")
    fork.finish()
    parent.finish("--set=train.max_steps=80")
    assert fork.weights() == parent.weights()

    for flag, words in (
        ("--set=train.batch_size=8", "train.batch_size: a fork cannot change it from 16 to 8"),
        ("--set=optimizer={name='sgd'}", "optimizer.name"),
        ("--set=task.hidden=[7]", "tensor model.fc"),
        ("--set=train.max_steps=10", "before step 80"),
        ("--step=33", "choose best, last, or one of"),
        ("--trial=2", "trial 2 has not started"),
    ):
        refused = Fork(parent, "refused", flag)
        assert words in refused.finish(status=2).stderr
        assert not refused.directory.exists()
    assert "holds a run already" in troupe("fork", fork.directory, "--dir", parent.directory, status=2).stderr
    assert "this is a fork of step" in Fork(parent, "fork", "--step=80").finish(status=2).stderr
