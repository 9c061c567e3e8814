"""`troupe verify` fails each kind of leak, and names it. test_script_examples.py has the scripts that it passes."""

import re

import pytest

SCRIPT = """
def main():
    toy = Toy()
    {before}
    for step, (x, y) in troupe.steps(toy.batches, state=toy.state, max_steps=100):
        {inside}
        step.log(loss=toy.train(x, y))
main()
"""

# By the variable's name: what comes before the loop, and what is in it.
LEAKS = {
    "counter": ("counter = 0", "counter += 1; x = x / counter"),
    "running_mean": ("running_mean = torch.zeros(4)", "running_mean.lerp_(x.mean(0), 0.5); x = x - running_mean"),
    "previous": ("previous = 0", "x, previous = x + previous, x"),
    "own_generator": ("own_generator = torch.Generator()", "x = x + torch.randn(4, generator=own_generator)"),
    "moving_average": (
        "moving_average = Toy().model",
        "moving_average[0].weight.data.lerp_(toy.model[0].weight.data, 0.5)",
    ),
}


@pytest.mark.parametrize("name", LEAKS)
def test_a_leak_fails_and_is_named(scripts, name):
    before, inside = LEAKS[name]
    done = scripts.write(SCRIPT.format(before=before, inside=inside)).troupe("verify", "train.py", status=1)
    assert f"{name} (a local of main)" in done.stdout
    # That one affects no loss and no weight.
    if name != "moving_average":
        assert re.search(r"step \d+", done.stdout)
        assert "0.weight" in done.stdout


def test_a_scheduler_that_is_left_out_is_a_misuse(scripts):
    before = "decay = torch.optim.lr_scheduler.StepLR(toy.optimizer, 3)"
    scripts.write(SCRIPT.format(before=before, inside="step.number > 1 and decay.step()"))
    assert re.search("the scheduler .*decay.* is not in state", scripts.troupe("verify", "train.py", status=2).stderr)
