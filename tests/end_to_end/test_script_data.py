"""Data that keeps its own position, and data that is read again. test_script_examples.py has the other kinds."""

import pytest

SCRIPT = """
toy = Toy(batches=7)

def noisy(index):
    x, y = toy.batches[index]
    return x + 0.1 * torch.randn_like(x) + random.random(), y

class Stateful:
    order, offset = [], 0
    def __len__(self):
        return 7
    def __iter__(self):
        if self.offset in (0, 7):
            self.order, self.offset = torch.randperm(7).tolist(), 0
        while self.offset < 7:
            self.offset += 1
            yield noisy(self.order[self.offset - 1])
    def state_dict(self):
        return {"order": self.order, "offset": self.offset}
    def load_state_dict(self, state):
        vars(self).update(state)

class Unsized:
    def __iter__(self):
        return map(noisy, torch.randperm(7).tolist())

@troupe.evaler
def valid():
    return toy.score()

data = globals()[sys.argv[1]]()
for step, batch in troupe.steps(data, state=toy.state, max_epochs=3, checkpoint_every=4):
    step.log(loss=toy.train(*batch))
    puppet.meet(step, toy.state)
"""
KINDS = ["Stateful", "Unsized"]


@pytest.fixture(scope="module")
def twins(shared_scripts):
    """As a sweep with an inline evaler, so that one worker does it all."""
    sets = ["task.args=['{kind}']", f"sweep.space={{'task.params.kind'={KINDS}}}", "evaler.valid.inline=true"]
    sweep = shared_scripts.write(SCRIPT).run(*sets)
    sweep.finish("--slots", "1")
    return sweep


@pytest.mark.parametrize("kind", KINDS)
def test_kills_and_a_sigterm_leave_the_bytes_and_results_of_an_undisturbed_run(shared_scripts, twins, kind):
    # The SIGTERM is at the end of an epoch, where the stateful data, once restored, begins the next by itself.
    run = shared_scripts.run(args=[kind]).suffer("evaler.valid", steps=(6, 14, 18, 21))
    assert run.outcome() == twins.outcome(trial=KINDS.index(kind))
    assert not list(run.shared_memory.iterdir())
    has_read_again = any("reading the data up to batch" in event["text"] for event in run.events("job_status"))
    assert has_read_again == (kind == "Unsized")


@pytest.mark.parametrize("kind", KINDS)
def test_plain_python_gives_the_same_bytes(shared_scripts, twins, kind):
    assert shared_scripts.python("train.py", kind)[0] == twins.modules(trial=KINDS.index(kind))


def test_the_last_step_of_data_with_no_length_is_unknown_until_it_comes(twins):
    assert [twins.events("progress", trial=trial)[0]["last_step"] for trial in (0, 1)] == [21, None]
    assert [event["epoch"] for event in twins.events("progress", trial=1)] == [1] * 7 + [2] * 7 + [3] * 7
    assert twins.steps("eval_done", trial=1) == [4, 8, 12, 16, 20, 21]
    assert twins.events("trial_ended", trial=1, outcome="completed", step=21)
