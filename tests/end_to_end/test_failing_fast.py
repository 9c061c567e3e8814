"""A bug in troupe ends the command at once and loses nothing, and no process outlives its worker."""

import os
import signal

import pytest
from conftest import Project
from harness import PATIENCE_SECS, Watch, adopt_orphans, is_gone, living_descendants

ACTORS = [
    "scheduler",
    "supervisor",
    "early stopper",
    "exporter",
    "recorder",
    "worker pool",
    "inspector",
    "checkpointer",
]
EARLY_STOP = "early_stop={window=1000}"

PARENT = """
import subprocess

class Net(nn.Linear):
    def __init__(self):
        super().__init__(8, 3)
    def on_step_end(self, context):
        if not (HERE / "children").exists():
            children = [subprocess.Popen(["sleep", "600"], start_new_session=new) for new in (False, True)]
            (HERE / "children").write_text(" ".join(str(child.pid) for child in children))
        os.read(os.pipe()[0], 1)
"""


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    run = Project(tmp_path_factory.mktemp("twin")).run(EARLY_STOP)
    run.finish()
    return run


@pytest.mark.parametrize("actor", ACTORS)
def test_an_actor_that_throws_ends_the_command_and_the_same_command_goes_on(project, undisturbed, actor):
    adopt_orphans()
    run = project.run(EARLY_STOP)
    run.start(env={**os.environ, "TROUPE_THROW_IN": actor}).wait(1)
    assert f"a bug in troupe's {actor}" in run.errors.read_text()
    assert not living_descendants(within=PATIENCE_SECS)
    run.finish()
    assert run.weights() == undisturbed.weights()


@pytest.mark.parametrize("victim", ["worker", "coordinator"])
def test_the_processes_that_a_task_starts_end_with_its_worker(project, victim):
    run = project.python_task(PARENT, "task.loss=cross_entropy").start("--jobs", "trainer")
    file = project.folder / "children"
    with Watch(project.folder) as watch:
        children = watch.until(lambda: file.exists() and [*map(int, file.read_text().split())], run.process)
    assert [is_gone(pid) for pid in children] == [False, False]
    os.kill(run.pid_of("trainer") if victim == "worker" else run.process.pid, signal.SIGKILL)
    assert [is_gone(pid, within=30) for pid in children] == [True, True]
