"""Scripts that are only watched, several loops in one script, and a framework that uses troupe.Session."""

import json
import shutil

import pytest
from harness import SOURCE
from toy import trained

WATCHED = """
    import json
    toy = Toy(rate=float(os.environ.get("RATE", sys.argv[1].removeprefix("--rate="))))
    for number in range(12):
        if os.environ.get("DIE") and number == 7 and not os.path.exists("died.lock"):
            open("died.lock", "w").close()
            os.kill(os.getpid(), 9)
        x, y = toy.batch(number)
        toy.train(x * float(os.environ.get("SCALE", 1)) if number == 4 else x, y)
    with open("weights.json", "w") as file:
        json.dump(toy.weights(), file)
"""
PHASES = """
    import json
    toy = Toy()
    def train(name, steps):
        for step, batch in troupe.steps(toy.batches, state=toy.state, max_steps=steps, checkpoint_every=2):
            with open("made.lock", "a") as file:
                os.write(file.fileno(), f"{name}{step.number} ".encode())
            if f"{name}{step.number}" in sys.argv:
                puppet.die_once(f"{name}{step.number}")
            step.log(loss=toy.train(*batch))
            puppet.meet(step, toy.state)
    @troupe.evaler
    def rough():
        return {"loss": -toy.score()["loss"]}
    train("a", 6)
    troupe.load("best")
    toy.optimizer.param_groups[0]["lr"] = 0.005
    if "between" in sys.argv:
        puppet.die_once("between")
    @troupe.evaler
    def fine():
        return toy.score()
    train("b", 6)
"""


def watched(scripts):
    return scripts.write(WATCHED, imports="import os, sys\nfrom toy import Toy\n")


def test_a_watched_script_keeps_its_bytes_through_a_kill_and_is_shown_the_edit(scripts):
    watched(scripts).environment["DIE"] = "1"
    run = scripts.run(args=["0.02"])
    done = run.finish()
    assert json.loads((scripts.source / "weights.json").read_text()) == trained(12).weights() == run.modules()
    logged = {event["step"]: (event["loss"], event["learning_rate"]) for event in run.events("progress")}
    assert logged[6] == (trained(5).train(*trained(0).batch(5)).item(), 0.02)
    assert (len(logged), len(run.events("job_lost"))) == (12, 1)
    assert "cannot be resumed" in done.stdout
    assert "troupe.steps(" in done.stdout
    assert json.loads(scripts.troupe("status", run.directory, "--json").stdout)["can_resume"] is False


def test_a_watched_script_is_stopped_at_a_nan_before_it_saves(scripts):
    watched(scripts).environment["SCALE"] = "nan"
    run = scripts.run(args=["0.02"])
    run.finish(status=1)
    assert [(end["outcome"], "step 5" in end["reason"]) for end in run.events("trial_ended")] == [("diverged", True)]
    assert not (scripts.source / "weights.json").exists()


def test_a_watched_script_is_swept_by_its_training_loss(scripts):
    run = watched(scripts).run('sweep.space={"task.params.rate"=[0.0001, 0.02]}')
    run.finish()
    assert [run.modules(trial=trial) for trial in (0, 1)] == [trained(12, rate).weights() for rate in (0.0001, 0.02)]
    assert run.events("run_ended")[0]["best_trial"] == 1


@pytest.mark.parametrize("kills", [["a5", "between", "b1", "b4"]])
def test_loops_follow_one_another_and_a_finished_one_is_not_trained_again(scripts, kills):
    wanted, _ = scripts.write(PHASES).python("train.py")
    (made := scripts.source / "made.lock").unlink()
    run = scripts.run(args=kills)
    run.finish()
    assert run.modules() == wanted
    assert len(run.events("job_lost")) == len(kills)
    steps = made.read_text().split()
    assert [one for one in steps[steps.index("a6") + 1 :] if one.startswith("a")] == []
    assert run.steps("phase_began") == [6]
    scored = {job: sorted({*run.steps("eval_done", job=f"evaler.{job}")}) for job in ("rough", "fine")}
    assert scored == {"rough": [2, 4, 6], "fine": [8, 10, 12]}
    best = min(run.events("eval_done", job="evaler.fine"), key=lambda one: one["metrics"]["loss"])
    assert run.events("trial_ended")[0]["best"]["step"] == best["step"]
    assert run.modules("phase-1")


def test_the_example_of_a_framework_ends_as_under_plain_python(scripts):
    shutil.copy(SOURCE / "examples/scripts/own_framework.py", scripts.source)
    scripts.write("""
        import json
        from own_framework import fit
        toy, calls = Toy(), []
        model = nn.Sequential(nn.Dropout(0.2), toy.model)
        def count(module, _):
            calls.extend([1] * module.training)
            if len(calls) in (3, 7, 11) and sys.argv[1:]:
                puppet.die_once(str(len(calls)))
        model.register_forward_pre_hook(count)
        fit(model, torch.utils.data.DataLoader(toy.batches, None, shuffle=True), toy.score, epochs=2)
        with open(os.environ.get("PUPPET_WEIGHTS", os.devnull), "w") as file:
            json.dump({"model": puppet.spelled(model)}, file)
        """)
    run = scripts.run(args=["killed"])
    run.finish()
    assert run.modules() == scripts.python("train.py")[0]
    assert (len(run.events("job_lost")), run.steps("eval_done")) == (3, [6, 12])
