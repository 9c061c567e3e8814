"""Bad steps and the habits of real scripts, against loops in plain PyTorch.

Most are the trials of one sweep, which runs a package with `-m` and picks each by a `key=value` argument.
"""

import pytest
import torch
from toy import Toy

pytestmark = pytest.mark.quick

MAIN = """
import importlib
options = dict(argument.split("=") for argument in sys.argv[1:])
toy = Toy()

@troupe.evaler
def valid():
    return toy.score()

importlib.import_module(f".{options['train.habit']}", __package__).train(toy)
"""

# The seventh batch is bad, and is the first of the second epoch. The checkpoint before it is at step 4.
NAN = """
class Spoiled:
    epoch = 0
    def __init__(self, batches):
        self.batches = batches
    def __len__(self):
        return 6
    def set_epoch(self, epoch):
        self.epoch = epoch
    def __iter__(self):
        for index, (x, y) in enumerate(self.batches):
            yield (x * torch.nan if (self.epoch, index) == (1, 0) else x), y

def train(toy, after=lambda step, loss: None):
    for step, batch in troupe.steps(Spoiled(toy.batches), state=toy.state, max_steps=20, checkpoint_every=4):
        loss = toy.train(*batch)
        step.log(loss=loss)
        after(step, loss)
"""

HABITS = {
    "nan": NAN,
    "late": """
        from . import nan
        def train(toy):
            os.environ["TROUPE_LATE_LOSSES"] = "1"
            nan.train(toy, lambda step, loss: print("step", step.number, "loss", loss.item()))
        """,
    "raises": """
        from . import nan
        def train(toy):
            nan.train(toy, lambda step, loss: int(loss))
        """,
    "scheduler": """
        from . import nan
        def train(toy):
            scheduler = toy.state["scheduler"] = torch.optim.lr_scheduler.StepLR(toy.optimizer, 1, 0.5)
            nan.train(toy, lambda step, loss: step.ends_epoch and scheduler.step())
        """,
    "recurrent": """
        def train(toy):
            cell, carry = nn.GRUCell(4, 4), {"hidden": None}
            toy.optimizer.add_param_group({"params": cell.parameters()})
            state = {**toy.state, "cell": cell, "carry": carry}
            for step, (x, y) in troupe.steps(toy.batches, state=state, max_steps=20, checkpoint_every=4):
                hidden = cell(x, None if step.starts_epoch else carry["hidden"])
                step.log(loss=toy.train(hidden, y))
                carry["hidden"] = hidden.detach()
                if step.number == 11:
                    puppet.die_once("killed")
        """,
}
TRIAL = {name: trial for trial, name in enumerate(HABITS)}

SIMULATOR = """
class Simulator:
    def __init__(self):
        self.clock = (time for time in range(100))
    def observe(self):
        return toy.batch(next(self.clock))

toy, simulator = Toy(), Simulator()
for step, _ in troupe.steps(state=toy.state, max_steps=12, checkpoint_every=4, exact=False):
    if step.restored:
        simulator = Simulator()
        print("reset in step", step.number)
    step.log(loss=toy.train(*simulator.observe()))
    if step.number == 8:
        puppet.die_once("killed")
"""


@pytest.fixture(scope="module")
def sweep(shared_scripts):
    shared_scripts.write("", "habits/__init__.py", imports="").write(MAIN, "habits/main.py")
    for name, source in HABITS.items():
        shared_scripts.write(source, f"habits/{name}.py")
    space = f"sweep.space={{'task.params.habit'={list(HABITS)}}}"
    sets = ["task.args=['train.habit={habit}']", space, "evaler.valid.inline=true", "train.log_every=4"]
    run = shared_scripts.run(*sets, script="-m habits.main")
    run.done = run.finish("--slots", "1")
    assert [event["outcome"] for event in run.events("trial_ended")] == ["completed"] * len(HABITS)
    return run


def rolled_back(each_epoch=lambda toy: None):
    """Every batch but the bad one."""
    toy = Toy()
    for step, number in enumerate([*range(6), *range(7, 21)], start=1):
        toy.train(*toy.batch(number))
        if step % 6 == 0:
            each_epoch(toy)
    return toy.weights()


@pytest.mark.parametrize(("habit", "processes"), [("nan", 1), ("late", 1), ("raises", 2)])
def test_a_nan_is_rolled_back_and_only_an_exception_after_it_takes_a_new_process(sweep, habit, processes):
    (event,) = sweep.events("rolled_back", trial=TRIAL[habit])
    assert (event["from_step"], event["to_step"], event["next_batch"]) == (7, 4, 7)
    assert len({event["pid"] for event in sweep.events("job_started", trial=TRIAL[habit], job="trainer")}) == processes
    assert sweep.modules(trial=TRIAL[habit]) == rolled_back()


def test_a_late_loss_is_really_noticed_late(sweep):
    assert "step 8 loss nan" in (sweep.directory / f"trials/{TRIAL['late']}/logs/trainer.log").read_text()


def test_trials_that_end_with_the_same_weights_draw_a_warning(sweep):
    assert "the same weights" in sweep.done.stderr


def test_a_scheduler_steps_once_an_epoch_through_a_rollback_across_the_epochs_end(sweep):
    def halve_the_rate(toy):
        toy.optimizer.param_groups[0]["lr"] /= 2

    assert sweep.modules(trial=TRIAL["scheduler"]) == rolled_back(halve_the_rate)


def test_a_recurrent_model_carries_its_hidden_state_through_a_kill(sweep):
    toy, cell = Toy(), torch.nn.GRUCell(4, 4)
    toy.optimizer.add_param_group({"params": cell.parameters()})
    hidden = None
    for number in range(20):
        x, y = toy.batch(number)
        hidden = cell(x, hidden.detach() if number % 6 else None)
        toy.train(hidden, y)
    assert sweep.steps("job_lost", trial=TRIAL["recurrent"]) == [11]
    assert sweep.modules(trial=TRIAL["recurrent"])["model"] == toy.weights()["model"]
    assert not sweep.events("not_exact")


def test_a_simulator_that_cannot_be_saved_is_reset_and_its_replays_are_not_compared(scripts):
    run = scripts.write(SIMULATOR).run("checkpoint.in_memory=false")
    done = run.finish("--verbose")
    assert "reset in step 5" in done.stderr
    assert "exact=False" in done.stdout
    assert not run.events("not_exact")
    toy = Toy()
    for number in [*range(4), *range(8)]:
        toy.train(*toy.batch(number))
    assert run.modules() == toy.weights()
