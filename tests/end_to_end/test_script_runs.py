"""Results, early stops, sweeps, nodes, edits and the code after the loop, against loops in plain PyTorch."""

import copy
import json

import pytest
import torch
from harness import PATIENCE_SECS, living_descendants
from safetensors.torch import load_file
from toy import Toy, trained

PLAIN = """
toy = Toy(rate=0.02, batches=6)
for step, batch in troupe.steps(toy.batches, state=toy.state, max_steps=20, checkpoint_every=4):
    step.log(loss=toy.train(*batch))
    puppet.meet(step, toy.state)
"""

PLATEAU = """
toy = Toy(rate=0.2)
scheduler = toy.state["scheduler"] = torch.optim.lr_scheduler.ReduceLROnPlateau(toy.optimizer, factor=0.7, patience=0)

@troupe.evaler
def valid():
    return toy.score()

for step, batch in troupe.steps(toy.batches, state=toy.state, max_steps=1000, checkpoint_every=4):
    if result := step.result("valid"):
        scheduler.step(result["loss"])
    loss = toy.train(*batch)
    step.log(loss=loss, twice=2 * loss)
    if toy.optimizer.param_groups[0]["lr"] < 0.2:
        puppet.die_once("in the loop")

puppet.die_once("after the loop")
final = toy.score()["loss"]
reported = troupe.load("best")["valid"]["loss"]
print(f"final {final}, best {toy.score()['loss']}, reported {reported}")
"""
WINDOW = 12


@pytest.fixture(scope="module")
def plateau(shared_scripts):
    run = shared_scripts.write(PLATEAU).run(f"early_stop.window={WINDOW}")
    run.done = run.finish()
    return run


@pytest.fixture(scope="module")
def referee():
    """The same loop with its own early stop: a copy of the toy at each checkpoint, and the best step."""
    toy, copies = Toy(rate=0.2), {}
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(toy.optimizer, factor=0.7, patience=0)
    for step in range(1, 1000):
        toy.train(*toy.batch(step - 1))
        if step % 4 == 0:
            copies[step] = copy.deepcopy(toy)
            best = min(copies, key=lambda step: copies[step].score()["loss"])
            if step - best > WINDOW:
                break
            scheduler.step(toy.score()["loss"])
    return copies, best


def test_a_scheduler_that_follows_an_evaler_is_exact_through_a_kill(plateau, referee):
    copies, _ = referee
    assert plateau.events("job_lost")[0]["step"] < max(copies)
    assert plateau.outcome()["results"] == [("evaler.valid", step, toy.score()) for step, toy in copies.items()]


def test_an_early_stop_exports_the_best_and_the_last(plateau, referee):
    copies, best = referee
    (ended,) = plateau.events("trial_ended")
    assert (ended["outcome"], ended["step"], ended["best"]["step"]) == ("early_stopped", max(copies), best)
    assert plateau.modules() == copies[max(copies)].weights()
    model = Toy().model
    model.load_state_dict(load_file(plateau.directory / "best/model.safetensors"), strict=True)
    torch.testing.assert_close(model.state_dict(), copies[best].model.state_dict(), rtol=0, atol=0)


def test_the_code_after_the_loop_runs_again_if_it_is_killed_and_its_output_is_shown(plateau, referee):
    copies, best = referee
    final, lowest = (copies[step].score()["loss"] for step in (max(copies), best))
    line = f"final {final}, best {lowest}, reported {lowest}"
    assert len(plateau.events("job_lost")) == 2
    assert [event["output"].strip() for event in plateau.events("script_finished")] == [line]
    assert line in plateau.done.stdout + plateau.done.stderr


def test_other_logged_numbers_are_in_the_journal(plateau):
    first = plateau.events("progress")[0]
    assert (first["metrics"], first["learning_rate"]) == ({"twice": 2 * first["loss"]}, 0.2)


def test_a_pruning_sweep_over_params_runs_on_a_node(scripts):
    scripts.write("""
        toy = Toy(rate=float(sys.argv[1].removeprefix("--rate=")))
        @troupe.evaler
        def valid():
            return toy.score()
        for step, batch in troupe.steps(toy.batches, state=toy.state, max_steps=20, checkpoint_every=4):
            step.log(loss=toy.train(*batch))
        print("ran", __file__, "in", os.getcwd())
        """)
    rates = [0.0001, 0.02, 0.001]
    at_the_rung = [trained(10, rate).score()["loss"] for rate in rates]
    assert at_the_rung[2] < at_the_rung[0] < at_the_rung[1]

    run = scripts.run(f"sweep.space={{'task.params.rate'={rates}}}", "sweep.asha={min_steps=10}")
    node = scripts.node(run.start("--listen=127.0.0.1:0", "--slots=0"), "box")
    run.wait()
    assert node.wait(PATIENCE_SECS) == 0
    assert not living_descendants()
    assert {event["node"] for event in run.events("job_started")} == {"box"}
    ends = [(event["outcome"], event["step"]) for event in run.events("trial_ended")]
    assert ends == [("completed", 20), ("pruned", 10), ("completed", 20)]
    for trial, (rate, (_, step)) in enumerate(zip(rates, ends, strict=True)):
        assert run.modules(trial=trial) == trained(step, rate).weights()
    assert [event["trial"] for event in run.events("script_finished")] == [0, 2]
    assert "the same weights" not in run.errors.read_text()


@pytest.mark.quick
def test_an_edit_during_a_run_changes_nothing_in_it_restarts_included(scripts):
    scripts.write("SCALE = 1", "late.py", imports="").write("{}", "notes.json", imports="")
    scripts.write("notes = open('notes.json').read()" + PLAIN + "import late\nprint('scale', late.SCALE, notes)")
    run = scripts.run().set_gates("kill-6", "kill-11").start()
    run.reach("kill-6")
    scripts.edit("rate=0.02", "rate=0.5")
    scripts.edit("mse_loss", "l1_loss", "toy.py")
    scripts.edit("1", "2", "late.py")
    scripts.edit("{}", json.dumps({"edited": True}), "notes.json")
    run.kill_job("trainer")
    run.reach("kill-11")
    (scripts.source / "toy.py").unlink()
    run.kill_job("trainer", "worker_pid")
    run.wait()
    assert run.modules() == trained(20).weights()
    assert run.events("script_finished")[0]["output"] == "scale 1 {}\n"
    (kept,) = run.directory.glob("code/*/train.py")
    assert "rate=0.02" in kept.read_text()


def test_an_error_after_the_loop_keeps_the_exports_and_the_run_goes_on_with_more_steps_but_not_more_data(scripts):
    run = scripts.write(PLAIN + "raise KeyError('no such plot')").run()
    assert "KeyError: 'no such plot'" in run.finish(status=1).stderr
    assert run.modules() == trained(20).weights()

    scripts.edit("raise KeyError('no such plot')", "")
    scripts.edit("max_steps=20", "max_steps=30")
    scripts.edit("batches=6", "batches=7")
    errors = run.finish("--accept-changes", status=2).stderr
    assert "data was 6 when this run started, and is now 7" in errors

    scripts.edit("batches=7", "batches=6")
    run.finish("--accept-changes")
    assert run.steps("progress") == [*range(1, 31)]
    assert run.modules() == trained(30).weights()
