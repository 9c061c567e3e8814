"""The fork server, the job's process, and the code that it runs."""

import os
import select
import shutil
import signal
import subprocess
import sys

import pytest
from fake_worker import PACKAGE, Project, Server

LOOP = "for step, _ in troupe.steps(state=state): train(step)"


def test_importing_the_package_does_not_import_pytorch():
    check = "import sys, troupe; troupe.evaler(len); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], cwd=PACKAGE.parent, check=True)


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("sitecustomize.py", "import sys; sys.version_info = (3, 8, 0)", "is Python 3.8"),
        ("sitecustomize.py", "import sys; sys.modules['torch'] = None", "has no PyTorch"),
        ("torch.py", "__version__ = '2.4.1+cpu'", "has PyTorch 2.4.1+cpu"),
    ],
)
def test_an_environment_that_will_not_do_is_named(tmp_path, name, text, words):
    (tmp_path / name).write_text(text)
    with Server(env={"PYTHONPATH": str(tmp_path)}) as server:
        failure = server.receive()
    assert (failure["type"], words in failure["text"], "fix: " in failure["text"]) == ("unusable", True, True)


def test_a_preload_that_starts_a_thread_gives_each_job_a_fresh_interpreter(tmp_path):
    (tmp_path / "busy.py").write_text(
        "import threading\nthread = threading.Thread(target=threading.Event().wait, daemon=True)\nthread.start()"
    )
    with Server("busy", env={"PYTHONPATH": str(tmp_path)}) as server:
        assert server.receive() == {"type": "started"}
        job = Project(server, tmp_path).write(f"assert sys.modules['busy'].thread.is_alive()\n{LOOP}").start()
        assert job.run(2)["next_batches"] == [1, 2]
    # It outlives its server.
    assert job.run(3)["next_batches"] == [3]
    job.end()


def test_an_unseeded_script_is_the_same_in_every_job(project):
    project.write(
        f"print(random.random(), torch.rand(1).item())\nstate = {{}}\n{LOOP}", prelude="import random, torch, troupe\n"
    )
    for seed in (1, 1, 2):
        job = project.start(seed=seed)
    first, second, third = job.log.read_text().splitlines()
    assert first == second
    assert not set(first.split()) & set(third.split())


def test_the_job_survives_stop_signals_and_its_children_do_not(project):
    project.write(f"""
        import signal, subprocess
        if (child := os.fork()) == 0: signal.pause(); os._exit(0)
        os.kill(child, signal.SIGTERM)
        program = subprocess.Popen(["sleep", "60"]); program.terminate()
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == program.wait() == -signal.SIGTERM
        {LOOP}""")
    job = project.start()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        os.kill(job.pid, number)
        os.kill(job.forked["keeper"], number)
        os.kill(project.server.process.pid, number)
    assert job.run(2)["next_batches"] == [1, 2]


@pytest.mark.parametrize("victim", ["nobody", "pid", "keeper", "worker"])
@pytest.mark.parametrize("launcher", ["", "setsid --fork"])
def test_what_a_job_started_ends_with_it(project, victim, launcher):
    os.mkfifo(path := project.source / "held")
    held = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    start = f"subprocess.Popen('{launcher} sleep 600'.split(), stdout=open('held', 'w'))"
    job = project.write(f"import subprocess; {start}\n{LOOP}").start()
    assert select.select([held], [], [], 0)[0] == []
    if victim in job.forked:
        os.kill(job.forked[victim], signal.SIGKILL)
    if victim in ("keeper", "worker"):
        project.job = None
        job.keeper.socket.close()
    else:
        job.end()
        assert job.code == -signal.SIGKILL
    assert select.select([held], [], [], 30)[0] == [held]
    os.close(held)


def snapshot(project):
    shutil.copytree(project.source, project.folder / "copy")
    return {"code_root": str(project.source), "code_copy": str(project.folder / "copy")}


@pytest.mark.parametrize("module", ["", "train", "app"])
def test_edits_and_deletions_change_nothing(project, module):
    script = """
        import edited
        print(__name__, __file__, sys.argv, sys.path[0], edited.__file__)
        for step, _ in troupe.steps(state=state):
            from gone import lazy
            step.log(loss=edited.VALUE + lazy.VALUE)
            if step.number == 2: lazy.fail()"""
    project.write(script).write(script, "app/__main__.py").write("VALUE = 1", "edited.py", "")
    project.write("VALUE = 2\ndef fail(): raise ValueError('as it was')", "gone/lazy.py", "")
    code = snapshot(project)
    project.write("", prelude="").write("", "app/__main__.py", "").write("VALUE = 10", "edited.py", "")
    shutil.rmtree(project.source / "gone")
    job = project.start(module=module, args=["--lr", "1"], **code)
    file = str(project.source / ("app/__main__.py" if module == "app" else "train.py"))
    assert job.log.read_text() == f"__main__ {file} {[file, '--lr', '1']} {project.source} {project.source}/edited.py\n"
    assert job.ready["imported"] == sorted([file, f"{project.source}/edited.py"])
    assert job.run(1)["logged"]["loss"] == [3]
    assert "def fail(): raise ValueError('as it was')" in job.run(2, expected="failed")["text"]


def test_a_spawned_loader_worker_runs_the_snapshot(project):
    script = """
        class Rows(Dataset):
            def __len__(self): return 4
            def __getitem__(self, row):
                import lazy
                return lazy.VALUE + 1 + troupe.job.trial
        if __name__ == "__main__":
            loader = DataLoader(Rows(), num_workers=1, multiprocessing_context="forkserver")
            for step, value in troupe.steps(loader, state=state): step.log(loss=value)"""
    code = snapshot(project.write(script).write("VALUE = 10", "lazy.py", ""))
    project.write("", prelude="").write("VALUE = 0", "lazy.py", "")
    assert project.start(trial=100, **code).run(1)["logged"]["loss"] == [111]


def test_the_files_that_are_read_and_written_before_the_loop_are_told(project):
    project.write("a: 1", "config.yaml", "").write(f"""
        import pathlib
        pathlib.Path("config.yaml").read_text()
        open("written", "w").close(); open("written").close()
        {LOOP}""")
    job = project.start()
    assert {os.path.basename(path) for path in job.read} == {"config.yaml", "train.py"}
    assert job.written == [f"{project.source}/written"]


BUG = "troupe._training.logbook._means = None"


@pytest.mark.parametrize(
    ("top", "data", "kind"),
    [
        (BUG, "None", "internal"),
        ("troupe._training.training.Training._note_learning_rate = None", "None", "internal"),
        ("", "map(int, 'x')", "error"),
        ("", "DataLoader([1, 2], sampler=[5])", "error"),
        ("", "(open(None) for _ in 'x')", "error"),
    ],
)
def test_a_bug_in_the_package_is_troupes_even_if_the_script_would_catch_it(project, top, data, kind):
    project.write(f"""
        {top}
        try:
            for step, _ in troupe.steps({data}, state=state): train(step)
        except TypeError:
            if {kind!r} != "internal": raise""")
    failure = project.start().run(2, expected="failed")
    assert failure["kind"] == kind
    assert ("troupe/_training" in failure["text"]) == (kind == "internal")
