"""Sweeps that Optuna steers, and sweeps over seeds."""

import json
import os
import statistics
import sys

import pytest
from harness import troupe

SPACE = (
    '{"optimizer.learning_rate"={log_uniform=[1e-5, 1e6]}, "task.hidden"=[[], [8]],'
    ' "train.update_frequency"={int=[1, 2]}}'
)
SHORT = ["train.max_steps=20", "checkpoint.every_steps=10", "objective.metric=evaler.test/loss"]


@pytest.fixture
def optuna(monkeypatch):
    if not os.path.exists(os.environ.get("OPTUNA_PYTHON", "")):
        pytest.skip("OPTUNA_PYTHON does not name a Python with Optuna")
    monkeypatch.setenv("TROUPE_PYTHON", os.environ["OPTUNA_PYTHON"])


def trials_of(run):
    ends = {event["trial"]: (event["outcome"], event["best"]) for event in run.events("trial_ended")}
    return {event["trial"]: (event["params"], ends[event["trial"]]) for event in run.events("trial_started")}


def test_a_killed_and_extended_search_has_the_trials_of_an_undisturbed_one(project, optuna):
    sweep = f"sweep={{search='tpe', max_trials=30, asha={{min_steps=10, factor=2}}, space={SPACE}}}"
    calm, troubled = (project.run(*SHORT, sweep, "recovery={loss_upper_bound=50, max_trials=0}") for _ in range(2))
    calm.finish("--slots=1")
    for trial in (3, 12):
        troubled.start("--slots=1", "--set=sweep.max_trials=16").ever("trial_started", trial=trial)
        troubled.kill()
    troubled.finish("--slots=1", "--set=sweep.max_trials=16")
    troubled.finish("--slots=1")
    assert trials_of(troubled) == trials_of(calm)

    # The first ten are drawn blindly. After them it keeps away from the rates that diverged.
    diverged = [outcome == "diverged" for _, (outcome, _) in trials_of(calm).values()]
    assert sum(diverged[:10]) >= 2
    assert sum(diverged[10:]) / 20 < sum(diverged[:10]) / 10


def test_a_search_on_several_slots_repeats_each_point(project, optuna):
    run = project.run(*SHORT, f"sweep={{search='tpe', max_trials=12, repeats=2, space={SPACE}}}")
    run.finish("--slots=3")
    params = [trials_of(run)[trial][0] for trial in range(24)]
    assert [each.pop("seed") for each in params] == [0, 1] * 12
    assert params[::2] == params[1::2]
    assert len({each["optimizer.learning_rate"] for each in params}) == 12


def test_without_optuna_the_search_says_how_to_install_it(project):
    run = project.run(f"sweep={{search='tpe', max_trials=3, space={SPACE}}}")
    project.write("optuna.py", "raise ImportError('No module named optuna')")
    environment = os.environ | {"TROUPE_PYTHON": sys.executable, "PYTHONPATH": str(project.folder)}
    assert f"fix: {sys.executable} -m pip install optuna" in run.finish(status=2, env=environment).stderr
    assert not run.directory.exists()


def test_points_are_ranked_by_their_mean_over_seeds(project):
    run = project.run(*SHORT, "seed=5", 'sweep={repeats=3, space={"optimizer.learning_rate"=[0.001, 0.03]}}')
    assert "each configuration over its 3 seeds" in run.finish().stdout
    status = json.loads(troupe("status", run.directory, "--json").stdout)
    trials = trials_of(run)
    assert [trials[trial][0]["seed"] for trial in range(6)] == [5, 6, 7] * 2
    assert [group["trials"] for group in status["groups"]] == [[3, 4, 5], [0, 1, 2]]
    for group, rate in zip(status["groups"], [0.03, 0.001], strict=True):
        values = [trials[trial][1][1]["value"] for trial in group["trials"]]
        assert group["params"] == {"optimizer.learning_rate": rate}
        assert (group["mean"], group["std"]) == pytest.approx((statistics.mean(values), statistics.stdev(values)))
    assert status["best_trial"] == min([3, 4, 5], key=lambda trial: trials[trial][1][1]["value"])


def test_repeats_of_a_script_that_seeds_itself_are_refused(scripts):
    scripts.write("""
        torch.manual_seed(0)
        model = nn.Linear(1, 1)
        @troupe.evaler
        def valid():
            return {"loss": model.bias.item()}
        for step, _ in troupe.steps(state={"model": model}, max_steps=1):
            model.bias.data += torch.rand(1)
            step.log(loss=1)
        """)
    run = scripts.run("sweep.repeats=2", "evaler.valid.inline=true")
    assert "seeds PyTorch with 0 whatever the trial's seed is" in run.finish("--slots=1", status=2).stderr
    assert not run.events()
