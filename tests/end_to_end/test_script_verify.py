"""`troupe verify` finds what a restart would change, and names it. test_script_examples.py has more that it passes."""

import re

import pytest
from harness import living_descendants

SCRIPT = """
import itertools, time
def main():
    toy = Toy(batches=30)
    @troupe.evaler
    def valid():
        return toy.score()
    {before}
    for step, (x, y) in troupe.steps(toy.batches, state=toy.state, max_steps=100):
        {inside}
        step.log(loss=toy.train(x, y), secs=time.time())
main()
"""
# By what is said: what comes before the loop, and what is in it.
FAULTS = {
    "`more in main()` was not restored": ("more = itertools.cycle(toy.batches)", "x = x + next(more)[0]"),
    "the step gave a loss of": ("", "x = x + time.time() % 1"),
    "after a restart to step 32, step 33 differs": ("", "x = x + (step.epoch > 1 and step.restored)"),
    "after a restart to step 6, step 7 differs": ("", "x = x + bool(step.result('valid') and step.restored)"),
}


def test_what_is_carried_passes_at_several_places(scripts):
    inside = "count += 1; x = x / count * (step.result('valid') or {'loss': 1})['loss']"
    said = scripts.write(SCRIPT.format(before="count = 0", inside=inside)).troupe("verify", "train.py").stdout
    assert "after a restart at each of the steps 6, 13, 32, and so do the results" in said


def test_it_goes_on_until_the_script_learns(scripts):
    scripts.write("""
        toy, more = Toy(), iter(range(999))
        for step, _ in troupe.steps(state=toy.state):
            if step.number > 50:
                step.log(loss=toy.train(*toy.batch(next(more))))
    """)
    assert "after a restart to step 52, step 53 differs" in scripts.troupe("verify", "train.py", status=1).stdout


@pytest.mark.parametrize("said", FAULTS)
def test_a_fault_is_found_and_named(scripts, said):
    before, inside = FAULTS[said]
    done = scripts.write(SCRIPT.format(before=before, inside=inside)).troupe("verify", "train.py", status=1)
    assert said in done.stdout
    assert "\n  fix: " in done.stdout


@pytest.mark.parametrize(("rate", "status", "said"), [("1", 0, "on 2 ranks"), ("1 + rank", 1, "rank 1 has other")])
def test_it_runs_the_replicas(scripts, rate, status, said):
    scripts.write(f"""
        torch.distributed.init_process_group("gloo")
        rank = troupe.job.rank
        toy = Toy(0.01 * ({rate}))
        toy.state["model"] = toy.model = nn.parallel.DistributedDataParallel(toy.model)
        for step, batch in troupe.steps(toy.batches[rank::2], state=toy.state):
            step.log(loss=toy.train(*batch))
    """)
    assert said in scripts.troupe("verify", "train.py", "--steps=6", "--set=train.replicas=2", status=status).stdout


def test_a_scheduler_that_is_left_out_is_a_misuse(scripts):
    before = "decay = torch.optim.lr_scheduler.StepLR(toy.optimizer, 3)"
    scripts.write(SCRIPT.format(before=before, inside="step.number > 1 and decay.step()"))
    assert re.search("the scheduler .*decay.* is not in state", scripts.troupe("verify", "train.py", status=2).stderr)


def test_no_process_outlives_an_error_however_slowly_it_ends(scripts):
    slow_exits = "import os, time\nleave = os._exit\nos._exit = lambda status: (time.sleep(1), leave(status))"
    (scripts.folder / "site").mkdir()
    (scripts.folder / "site/sitecustomize.py").write_text(slow_exits)
    scripts.environment["PYTHONPATH"] = str(scripts.folder / "site")
    scripts.write(SCRIPT.format(before="", inside="raise KeyError('a fault')"))
    assert "a fault" in scripts.troupe("verify", "train.py", status=1).stderr
    assert not living_descendants()
