"""A run touches only the directory that it locked, and running again mends what it exported."""

import contextlib
import os
import shutil
import signal
from pathlib import Path

import pytest
from harness import Run

GONE = "deleted, moved or replaced"


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def empty(folder):
    for entry in folder.iterdir():
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()


@pytest.mark.parametrize("clear", [shutil.rmtree, empty, lambda folder: folder.rename(folder.with_name("moved"))])
def test_a_run_whose_directory_is_taken_stops_and_leaves_the_new_run_alone(project, clear):
    old = project.run("train.max_steps=100000000", "checkpoint.every_steps=500")
    old.start().next("eval_done")
    stopped = [old.pid_of("trainer"), old.pid_of("evaler.test"), old.process.pid]
    for pid in stopped:
        freeze(pid)
    clear(old.directory)
    Run(project.config, old.directory, "seed=1").finish()
    before = contents(old.directory)
    for pid in stopped:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)
    old.wait(status=1)
    assert GONE in old.errors.read_text()
    assert contents(old.directory) == before


def freeze(pid):
    """The kernel tells only a parent that a process has stopped, and a thread may first finish a write."""
    os.kill(pid, signal.SIGSTOP)
    while any(
        stat.read_text().rpartition(")")[2].split()[0] != "T" for stat in Path(f"/proc/{pid}").glob("task/*/stat")
    ):
        os.sched_yield()


def overwrite_end(file):
    file.write_bytes(file.read_bytes()[:-4] + b"oops")


def test_running_again_mends_a_lost_or_damaged_export(project):
    run = project.run("export.keep_latest=3", "checkpoint.keep=1")
    run.finish()
    exports = run.directory / "trials/0/exports"
    whole = contents(exports), contents(run.directory / "best")
    for spoil in (
        lambda: shutil.rmtree(exports / "final"),
        lambda: overwrite_end(run.directory / "best/model.safetensors"),
        lambda: [shutil.rmtree(folder) for folder in (run.directory / "best", exports / "best", exports / "final")],
        lambda: [overwrite_end(exports / name / "model.safetensors") for name in ("best", "final", "step-00000060")],
        lambda: (exports / "final/model.json").write_text("{"),
        lambda: shutil.copy(exports / "step-00000020/model.safetensors", exports / "final"),
    ):
        spoil()
        assert "is written again" in run.finish().stderr
        assert (contents(exports), contents(run.directory / "best")) == whole
    assert "warning" not in run.finish().stderr
    shutil.rmtree(exports / "step-00000020")
    assert "step-00000020 is missing or damaged, and so is its checkpoint" in run.finish().stderr


def test_a_fault_that_passes_costs_a_sweep_no_trial(project):
    """The first trial hides the data, which the second waits for. The third fails until the command is run again."""
    model = """
        class Net(nn.Linear):
            def __init__(self): super().__init__(8, 3)
            def on_step_end(self, context):
                if (context.trial, context.step) == (0, 60):
                    (HERE / "x.npy").rename(HERE / "away")
                    threading.Timer(1, (HERE / "away").rename, [HERE / "x.npy"]).start()
                assert context.trial != 2 or (HERE / "mended").exists()
        import threading
        """
    run = project.python_task(model, "task.loss=cross_entropy", "sweep.space.seed=[1, 2, 3]")
    run.finish("--slots=1")
    assert [event["outcome"] for event in run.events("trial_ended")] == ["completed", "completed", "failed"]
    project.write("mended", "")
    run.finish("--slots=1")
    assert [(event["trial"], event["outcome"]) for event in run.events("trial_ended")[3:]] == [(2, "completed")]
