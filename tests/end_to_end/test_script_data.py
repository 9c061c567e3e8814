"""Data with no length, which is read again after a restart. python/tests/test_data.py restores every kind of data."""

import pytest

SCRIPT = """
toy = Toy(batches=7)

def noisy(index):
    x, y = toy.batches[index]
    return x + 0.1 * torch.randn_like(x) + random.random(), y

class Unsized:
    def __iter__(self):
        return map(noisy, torch.randperm(7).tolist())

@troupe.evaler
def valid():
    return toy.score()

for step, batch in troupe.steps(Unsized(), state=toy.state, max_epochs=3, checkpoint_every=4):
    step.log(loss=toy.train(*batch))
    puppet.meet(step, toy.state)
"""


@pytest.fixture(scope="module")
def twin(shared_scripts):
    run = shared_scripts.write(SCRIPT).run("evaler.valid.inline=true")
    run.finish()
    return run


def test_kills_and_a_sigterm_leave_the_bytes_and_results_of_an_undisturbed_run(shared_scripts, twin):
    # The SIGTERM is at the end of an epoch.
    run = shared_scripts.run().suffer("evaler.valid", steps=(6, 14, 18, 21))
    assert run.outcome() == twin.outcome()
    assert any("reading the data up to batch" in event["text"] for event in run.events("job_status"))


def test_the_last_step_is_unknown_until_it_comes(twin):
    assert twin.events("progress")[0]["last_step"] is None
    assert [event["epoch"] for event in twin.events("progress")] == [1] * 7 + [2] * 7 + [3] * 7
    assert twin.steps("eval_done") == [4, 8, 12, 16, 20, 21]
    assert twin.events("trial_ended", outcome="completed", step=21)
