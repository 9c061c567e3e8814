"""What takes too long for test_frameworks.py. `./dev soak` runs it."""

import signal

import pytest
from framework_harness import Place, compare
from harness import Run, troupe

pytestmark = pytest.mark.soak
PLAIN = ["lightning_plain", "hugging_face_plain"]


@pytest.mark.parametrize("dies_in", ["", "all"], ids=["undisturbed", "killed in every step"])
@pytest.mark.parametrize("arguments", ["--workers=0", "--workers=2", "--devices=2 --epochs=2"])
@pytest.mark.parametrize("script", [*PLAIN, "lightning_awkward", "hugging_face_awkward"])
def test_it_ends_as_plain_python_does(tmp_path, script, arguments, dies_in):
    compare(tmp_path, script, arguments, dies_in)


@pytest.mark.parametrize("script", PLAIN)
def test_a_pruned_sweep_picks_the_winner_of_separate_runs(tmp_path, script):
    rates = [0.00001, 0.02, 0.0001]
    alone = [Place(tmp_path / str(rate), script, f"--lr={rate}").python().result()["validations"] for rate in rates]
    space = f'sweep={{space={{"task.params.lr"={rates}}}, asha={{min_steps=3, factor=3}}}}'
    place = Place(tmp_path / "sweep", script, "").troupe(space, options=["--slots=1"])
    ends = sorted(place.run.events("trial_ended"), key=lambda one: one["trial"])
    winner = min(range(3), key=lambda trial: min(loss for _, loss in alone[trial]))
    assert [end["outcome"] for end in ends] == ["completed", "completed", "pruned"]
    assert place.run.events("run_ended")[0]["best_trial"] == winner
    assert ends[winner]["best"]["value"] == min(loss for _, loss in alone[winner])
    assert not place.files()


@pytest.mark.parametrize("script", PLAIN)
def test_validation_beside_training_gives_what_it_does_inline_whatever_is_killed(tmp_path, script):
    beside = Place(tmp_path / "beside", script, "", DIE_IN="5").troupe("task.validate_beside=true")
    inline = Place(tmp_path / "inline", script, "").troupe("task.validate_beside=true", "evaler.valid.inline=true")
    results = [{one["step"]: one["metrics"] for one in place.run.events("eval_done")} for place in (beside, inline)]
    assert (list(results[0]), results[0]) == ([3, 6, 9], results[1])
    assert beside.run.weights() == inline.run.weights()
    assert beside.files() == inline.files()
    assert beside.run.events("job_started", job="evaler.valid")[0]["pid"] != beside.run.pid_of("trainer")


@pytest.mark.parametrize("script", PLAIN)
def test_verify_finds_it_exact(tmp_path, script):
    place = Place(tmp_path / "verified", script, "")
    assert "exact" in troupe("verify", place.script, cwd=place.folder, env=place.variables).stdout


@pytest.mark.parametrize("script", PLAIN)
def test_sigterm_saves_its_step_and_a_fork_goes_on_alike(tmp_path, script):
    plain = Place(tmp_path / "plain", script, "--epochs=40").python()
    place = Place(tmp_path / "supervised", script, "--epochs=40")
    run = Run(place.script, place.folder.with_suffix(".run"), "train.log_every=1")
    run.start("--", *place.arguments, cwd=place.folder, env=place.variables).next("progress", step=4)
    run.process.send_signal(signal.SIGTERM)
    run.wait(143)
    (*_, saved) = run.steps("checkpoint_saved")
    assert 4 <= saved < 120
    fork = Run(None, tmp_path / "fork")
    troupe("fork", run.directory, f"--dir={fork.directory}", cwd=place.folder, env=place.variables)
    assert place.result()["weights"] == plain.result()["weights"]
    place.troupe()
    assert place.run.steps("job_started", job="trainer") == [0, saved]
    assert place.result()["weights"] == plain.result()["weights"]
    assert fork.weights() == place.run.weights()
