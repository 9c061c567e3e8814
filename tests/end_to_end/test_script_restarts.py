"""What makes a script's restart, and a sweep's next trial, cheap."""

import pytest
from toy import trained

SLOW_STEPS = """
import time

toy = Toy()
for step, batch in troupe.steps(toy.batches, state=toy.state, max_steps=60):
    # Not a wait: copies to memory are paced by the time that steps take.
    time.sleep(0.03)
    if step.number in (25, 50):
        puppet.die_once(f"died-{step.number}")
    step.log(loss=toy.train(*batch))
"""


def starts(run):
    return run.steps("job_started", job="trainer")


@pytest.mark.parametrize("in_memory", [True, False])
def test_a_killed_script_goes_on_from_memory_unless_that_is_turned_off(scripts, in_memory):
    run = scripts.write(SLOW_STEPS).run(f"checkpoint.in_memory={str(in_memory).lower()}")
    run.finish()
    assert run.steps("checkpoint_saved") == [0, 60]
    assert (starts(run)[-1] > 0) == in_memory
    assert set(run.steps("progress")) == set(range(1, 61))
    assert not run.events("not_exact")
    assert run.modules() == trained(60).weights()


def test_on_a_node_it_goes_on_from_memory_with_its_log_cut_back(scripts):
    script = SLOW_STEPS.replace("    time.sleep", "    print(step.number, file=log, flush=True)\n    time.sleep")
    run = scripts.write(script.replace("toy = Toy()", 'toy, log = Toy(), open(troupe.job.dir / "steps", "w")')).run()
    scripts.node(run.start("--listen=127.0.0.1:0", "--slots=0"), "box")
    run.wait()
    assert run.steps("checkpoint_saved") == [0, 60]
    assert starts(run)[-1] > 0
    assert (run.directory / "trials/0/files/steps").read_text().split() == [str(step) for step in range(1, 61)]
    assert run.modules() == trained(60).weights()


def test_a_script_that_accumulates_by_itself_goes_on_from_memory_too(scripts):
    scripts.write("""
        import time

        toy = Toy()
        for step, batch in troupe.steps(toy.batches, state=toy.state, max_steps=70):
            time.sleep(0.03)
            if step.number in (41, 62) and len(sys.argv) > 1:
                puppet.die_once(f"died-{step.number}")
            loss = toy.loss(*batch)
            loss.backward()
            if step.number % 7 == 0:
                toy.optimizer.step()
                toy.optimizer.zero_grad()
            step.log(loss=loss)
    """)
    killed, calm = scripts.run(args=["dies"]), scripts.run()
    killed.finish()
    calm.finish()
    assert starts(killed)[-1] > 0
    assert killed.modules() == calm.modules()


@pytest.mark.parametrize(
    ("also", "is_shared"),
    [
        ("import random; random.random()", True),
        ("os.environ.get('WANDB_MODE')", False),
        ("import torch; torch.rand(1)", False),
    ],
)
def test_a_sweep_imports_a_library_once_unless_that_depends_on_the_job(scripts, also, is_shared):
    imports = scripts.folder / "imports"
    (site := scripts.folder / "site-packages").mkdir()
    (site / "heavy.py").write_text(f"import os\nwith open({str(imports)!r}, 'a') as file: file.write('x')\n{also}")
    scripts.environment["PYTHONPATH"] = str(site)
    scripts.write(
        """
        toy = Toy(float(sys.argv[1].partition("=")[2]))
        drawn = __import__("random").random()

        @troupe.evaler
        def valid():
            return {"loss": 0}

        for step, batch in troupe.steps(toy.batches, state=toy.state, max_steps=2):
            step.log(loss=toy.train(*batch), drawn=drawn)
        """,
        imports="import sys\nimport heavy\nimport troupe\nfrom toy import Toy\n",
    )
    rates = [0.01 * number for number in range(1, 9)]
    run = scripts.run(f"sweep.space={{'task.params.rate'={rates}}}")
    run.finish("--slots=1")
    assert (len(imports.read_text()) < len(rates)) == is_shared
    assert len({event["metrics"]["drawn"] for event in run.events("progress")}) == 1
    assert run.modules(trial=7) == trained(2, rates[7]).weights()


def test_an_evaler_gives_way_to_the_trainer(scripts):
    run = scripts.write("""
        toy = Toy()

        @troupe.evaler
        def valid():
            return {"loss": 0, "nice": os.nice(0)}

        for step, batch in troupe.steps(toy.batches, state=toy.state, max_steps=1):
            step.log(loss=toy.train(*batch), nice=os.nice(0))
    """).run()
    run.finish()
    assert run.events("eval_done")[0]["metrics"]["nice"] > run.events("progress")[0]["metrics"]["nice"]


def test_ranks_go_on_from_their_copies_in_memory_and_end_with_the_same_bytes(scripts):
    scripts.write("""
        import time
        torch.distributed.init_process_group("gloo")
        model = nn.parallel.DistributedDataParallel(nn.Linear(4, 1))
        optimizer = torch.optim.Adam(model.parameters())
        for step, _ in troupe.steps(state={"model": model, "optimizer": optimizer}, max_steps=60):
            if "dies" in sys.argv:
                # Not a wait: copies are made by the time that training has taken.
                time.sleep(0.03)
                if step.number == 55 and troupe.job.rank == 1:
                    puppet.die_once("died")
            loss = model(torch.randn(8, 4)).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            step.log(loss=loss)
        """)
    killed, calm = scripts.run("train.replicas=2", args=["dies"]), scripts.run("train.replicas=2")
    for run in (killed, calm):
        run.finish("--slots=2")
    (resumed,) = set(killed.steps("job_started", job="trainer")) - {0}
    assert resumed not in killed.steps("checkpoint_saved")
    assert killed.weights() == calm.weights()
