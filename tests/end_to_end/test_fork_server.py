"""One Python imports PyTorch for a whole command, and no job depends on its staying alive."""

import os
import signal
from pathlib import Path

import pytest
from harness import PATIENCE_SECS, is_gone, living_descendants
from toy import trained

pytestmark = pytest.mark.quick

THREE_EVALERS = """
    toy = Toy()
    for name in ("valid", "test", "other"):
        def score():
            return toy.score()

        score.__name__ = name
        troupe.evaler(score)

    for step, batch in troupe.steps(toy.batches, state=toy.state, max_steps=20, checkpoint_every=5):
        puppet.meet(step, toy.state)
        step.log(loss=toy.train(*batch))
"""


@pytest.fixture
def imports(scripts):
    """Gives the pid of each process that has imported PyTorch, as Python itself tells."""
    (site := scripts.folder / "site-packages").mkdir()
    record = scripts.folder / "imports"
    note = f"os.write(os.open({str(record)!r}, os.O_WRONLY | os.O_APPEND | os.O_CREAT), b'%d ' % os.getpid())"
    hook = f"sys.addaudithook(lambda event, what: event == 'import' and what[0] == 'torch' and {note})"
    (site / "sitecustomize.py").write_text(f"import os, sys\n{hook}")
    scripts.environment["PYTHONPATH"] = str(site)
    return lambda: list(map(int, record.read_text().split()))


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])


def test_a_run_with_three_evalers_and_a_killed_worker_imports_pytorch_once(scripts, imports):
    run = scripts.write(THREE_EVALERS).run().set_gates("kill-12")
    run.start().reach("kill-12")
    run.kill_job("trainer", "worker_pid")
    run.wait()
    assert len({event["job"] for event in run.events("eval_done", step=20)}) == 3
    assert len(imports()) == 1
    assert run.modules() == trained(20).weights()
    assert not living_descendants()


def test_a_sweep_of_replicas_imports_it_once_too(scripts, imports):
    scripts.write("""
        torch.distributed.init_process_group("gloo")
        toy = Toy()

        @troupe.evaler
        def valid():
            return toy.score()

        for step, batch in troupe.steps(toy.batches, state=toy.state, max_steps=2):
            step.log(loss=toy.train(*batch))
    """)
    run = scripts.run("train.replicas=2", "sweep.space={'task.params.rate'=[1, 2]}")
    run.finish()
    assert len(run.events("job_started", job="trainer")) == 4
    assert len(imports()) == 1


def test_a_server_that_is_killed_or_stuck_is_replaced_and_so_is_a_jobs_keeper(scripts, imports):
    run = scripts.write(THREE_EVALERS).run("recovery.hang_timeout_secs=8").set_gates("kill-7", "kill-12", "kill-17")
    run.start().reach("kill-7")
    run.await_jobs(["trainer", "evaler.valid", "evaler.test", "evaler.other"])
    os.kill(imports()[-1], signal.SIGKILL)
    assert is_gone(imports()[-1], within=PATIENCE_SECS)
    run.kill_job("trainer")

    run.reach("kill-12")
    os.kill(imports()[-1], signal.SIGSTOP)
    run.kill_job("trainer")

    run.reach("kill-17")
    os.kill(parent_of(run.pid_of("trainer")), signal.SIGKILL)
    run.wait()
    assert [event["job"] for event in run.events("job_lost")] == ["trainer"] * 3
    assert len(imports()) == 3
    assert run.modules() == trained(20).weights()
    assert not living_descendants()


def test_each_environment_has_a_server_of_its_own(scripts, imports):
    scripts.write("""
        toy = Toy()

        @troupe.evaler
        def valid():
            return {"loss": int(os.environ["FLAVOUR"])}

        for step, batch in troupe.steps(toy.batches, state=toy.state, max_steps=1):
            step.log(loss=toy.train(*batch))
    """)
    # More than are kept at a time.
    run = scripts.run("sweep.space={'task.env.FLAVOUR'=[0, 1, 2, 3, 4]}")
    run.finish("--slots=1")
    assert [event["metrics"]["loss"] for event in run.events("eval_done")] == list(range(5))
    assert len(imports()) == 5
