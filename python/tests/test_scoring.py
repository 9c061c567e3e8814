"""An evaler sees what it would under plain python, remembers nothing, and its weights are those that are exported."""

import json
import runpy

import pytest
from fake_worker import tensors_of

AVERAGE = """
    import copy
    average, seen = copy.deepcopy(model), []
    @troupe.evaler
    def valid():
        seen.append(1)
        return {"loss": average[2].bias, "seen": len(seen), "last": x.sum()}
    # A restore must not put a copy in the place of an object that something out of troupe's sight holds.
    made = []
    unseen = troupe.ignore([made])
    for step, x in troupe.steps(list(torch.rand(3, 2, 2)), state=state, max_steps=4, checkpoint_every=2):
        assert unseen[0] is made
        made = unseen[0] = [step.number]
        train(step, x)
        average[2].bias.data += 1
    final = {f"model.model.{key}": value.tolist() for key, value in model.state_dict().items()}
"""
SWAPPING = """
    class Averaging(torch.optim.SGD):
        def step(self):
            super().step()
            for one in self.param_groups[0]["params"]:
                self.state[one].setdefault("mean", one.data.clone()).lerp_(one.data, 0.2)
        def eval(self):
            for one, kept in self.state.items():
                one.data, kept["mean"] = kept["mean"], one.data
    optimizer = state["optimizer"] = Averaging(model.parameters(), 0.3)
    @troupe.evaler
    def valid():
        {swap}
        return {{"loss": model(torch.ones(2)), "bias": model[2].bias}}
    for step, _ in troupe.steps(state=state, max_steps=3):
        train(step)
    troupe.load("best")
    print(model[2].bias.item())
"""


def test_it_sees_what_is_not_in_state_and_remembers_nothing_and_inline_it_leaves_training_alone(project, capsys):
    job, saved, inline = project.write(AVERAGE).start(), {}, {}
    for until in (2, 4):
        job.run(until)
        saved[until] = job.capture()
        inline[until] = job.score("evaler.valid", saved[until])["metrics"]
        job.restore(saved[until], resumed=False)
    assert inline[4]["loss"] == pytest.approx(inline[2]["loss"] + 2)
    assert inline[4]["seen"] == 1
    assert tensors_of(project.straight(4), "model.") == tensors_of(saved[4], "model.")
    job = project.start(job="evaler.valid")
    assert {step: job.score("evaler.valid", saved[step])["metrics"] for step in (4, 2)} == inline
    assert job.inexact == []
    assert runpy.run_path(str(project.source / "train.py"), run_name="__main__")["final"] == tensors_of(
        saved[4], "model."
    )
    assert f"loss {inline[4]['loss']:.4g}  seen 1" in capsys.readouterr().out


def test_the_weights_that_an_optimizers_eval_swaps_in_are_scored_exported_and_loaded(project):
    saved = project.write(SWAPPING.format(swap="optimizer.eval()")).straight(3)
    exported = json.loads(project.job.captured["exports"])["model"]["2.bias"]
    loaded = project.job.finish(saved, best=saved)["output"]
    job = project.start(job="evaler.valid")
    bias = job.score("evaler.valid", saved)["metrics"]["bias"]
    assert [bias] == tensors_of(saved)[exported] != tensors_of(saved)["model.model.2.bias"]
    assert (float(loaded), job.inexact) == (bias, [])


def test_any_other_swap_is_said_to_leave_the_exports_wrong(project):
    saved = project.write(SWAPPING.format(swap="model[2].bias.data.copy_(torch.ones(1))")).straight(3)
    job = project.start(job="evaler.valid")
    job.score("evaler.valid", saved)
    assert [(one["cause"], one["name"]) for one in job.inexact] == [("other_weights", "model")]


@pytest.mark.parametrize(("read", "names"), [("next(numbers)", ["numbers"]), ("0", [])])
def test_what_cannot_be_carried_counts_only_if_the_evaler_reads_it(project, read, names):
    project.write(f"""
        numbers = iter(range(99))
        @troupe.evaler
        def valid():
            return {{"loss": {read}}}
        for step, _ in troupe.steps(state=state):
            train(step, scale=next(numbers))""")
    saved = project.straight(3)
    job = project.start(job="evaler.valid")
    job.score("evaler.valid", saved)
    assert [one["name"] for one in job.inexact] == names
