"""The rules of docs/concepts/recovery.md that need real processes. The rest are in tests/actors."""

import json
import os
import resource
import signal

import pytest
from harness import PATIENCE_SECS, troupe

LONG = ["train.max_steps=4000", "checkpoint.every_steps=300", "train.log_every=10", "task.dropout=0.3"]

# `once(name)` is true the first time in a whole run, whichever process asks.
PUPPET = """
def once(name):
    try:
        (HERE / name).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True

class Base(nn.Linear):
    def __init__(self):
        super().__init__(8, 3)
    def loss(self, x, y):
        return nn.functional.cross_entropy(self(x), y)
"""


def test_a_kill_in_the_second_epoch_leaves_later_losses_and_the_final_bytes_unchanged(project):
    run = project.run(*LONG, "train.batch_size=1", "optimizer.schedule={kind='cosine', warmup_steps=500}")
    run.start(*run.hold(8)).next("progress", lambda event: event["epoch"] == 2)
    run.signal("trainer")
    project.release(run)
    run.wait()
    assert "trainer failed at step" in run.errors.read_text()
    assert "killed by SIGKILL" in run.events("job_lost")[0]["reason"]
    twin = project.twin(run)
    assert run.weights() == twin.weights()
    losses = [{(event["step"], event["loss"]) for event in each.events("progress")} for each in (run, twin)]
    assert losses[0] == losses[1]


@pytest.mark.parametrize("how", ["ctrl-c", "sigterm to all", "troupe stop"])
def test_a_signal_saves_and_stops_and_no_worker_outlives_the_command(project, how):
    run = project.run(*LONG, "checkpoint.every_steps=100000", "train.max_steps=100000").start()
    reached = run.next("progress")["step"]
    if how == "ctrl-c":
        os.killpg(run.process.pid, signal.SIGINT)
    elif how == "sigterm to all":
        for pid in (run.pid_of("trainer"), run.process.pid):
            os.kill(pid, signal.SIGTERM)
    else:
        troupe("stop", run.directory)
    run.wait(130 if how == "ctrl-c" else 143)
    assert not run.living_workers()
    saved = run.events("checkpoint_saved")[-1]
    assert (saved["kind"], run.events()[-1]["outcome"]) == ("resume", "interrupted")
    assert saved["step"] >= max(reached, *run.steps("progress"))
    assert run.start().next("job_started", job="trainer")["step"] == saved["step"]


@pytest.mark.parametrize("second", ["ctrl-c", "troupe stop", "sigterm"])
def test_only_ctrl_c_or_troupe_stop_cuts_a_save_short(project, second):
    run = project.run(*LONG, "train.max_steps=100000").start()
    run.next("progress")
    run.signal("trainer", signal.SIGSTOP)
    run.process.send_signal(signal.SIGHUP)
    run.says("saving and stopping")
    if second == "troupe stop":
        troupe("stop", run.directory)
    else:
        run.process.send_signal(signal.SIGINT if second == "ctrl-c" else signal.SIGTERM)
    if second == "sigterm":
        run.signal("trainer", signal.SIGCONT)
    run.wait({"ctrl-c": 130, "troupe stop": 143, "sigterm": 129}[second])
    assert bool(run.events("run_ended")) == (second == "sigterm")
    assert not run.living_workers()


def test_workers_die_with_the_coordinator_even_when_stopped(project):
    run = project.run(*LONG, "train.max_steps=100000").start()
    run.next("eval_done")
    assert "running" in troupe("status", run.directory).stdout
    run.signal("evaler.test", signal.SIGSTOP)
    run.kill()
    assert not run.living_workers(within=PATIENCE_SECS)
    assert "killed" in troupe("status", run.directory).stdout


def test_a_directory_in_use_or_not_a_run_is_refused(project):
    run = project.run(*LONG, "train.max_steps=100000").start()
    run.next("progress")
    assert f"in use by process {run.process.pid}" in troupe(*run.arguments(), status=2).stderr
    before = sorted(project.folder.iterdir())
    assert "not a troupe run" in troupe("run", project.config, "--dir", project.folder, status=2).stderr
    assert sorted(project.folder.iterdir()) == before


@pytest.mark.parametrize("differs", ["boot", "host", "pid"])
def test_stop_signals_nobody_if_the_lock_is_held_from_another_machine(project, differs):
    """Lustre reports that holder's pid, which some process here may have too."""
    run = project.run(*LONG, "train.max_steps=1000000").start()
    run.next("progress")
    lock = run.directory / ".lock"
    signature = json.loads(lock.read_text())
    lock.write_text(json.dumps(signature | {differs: 1 if differs == "pid" else "far"}))
    host = "far" if differs == "host" else signature["host"]
    assert f"a process on `{host}`; run `troupe stop` there" in troupe("stop", run.directory, status=1).stderr
    run.process.send_signal(signal.SIGINT)
    run.wait(130)


def test_a_stopped_worker_is_killed_and_restarted(project):
    run = project.run(*LONG, "recovery.hang_timeout_secs=3")
    run.start(*run.hold(8)).next("progress")
    run.signal("trainer", signal.SIGSTOP)
    assert "it hung" in run.next("job_lost", job="trainer")["reason"]
    run.next("job_status", job="trainer", text="training")
    run.ever("checkpoint_saved", step=2400)
    run.kill()
    run.finish()
    assert run.weights() == project.twin(run).weights()


def test_a_blocked_step_is_a_hang_and_slow_loading_is_not(project):
    model = """
class Net(Base):
    def __init__(self):
        super().__init__()
        if not once("inspected") and once("loaded"):
            start = time.monotonic()
            while time.monotonic() - start < 8:
                pass
    def on_step_end(self, context):
        if context.step == 33 and once("blocked"):
            os.read(os.pipe()[0], 1)
"""
    run = project.python_task(PUPPET + model, "recovery.hang_timeout_secs=5")
    run.finish()
    assert [(event["job"], event["step"]) for event in run.events("job_lost")] == [("trainer", 33)]


def test_a_crash_in_the_task_shows_its_last_words(project):
    model = """
class Net(Base):
    def on_step_end(self, context):
        if context.step == 33 and once("crashed"):
            print("out of \\x1b[2Jcheese")
            os._exit(7)
"""
    errors = project.python_task(PUPPET + model).finish().stderr
    assert "exited with status 7" in errors
    assert "out of \\x1b[2Jcheese" in errors


def test_a_full_disk_is_exit_1_and_the_last_checkpoint_is_whole(project):
    run = project.run()
    run.finish()
    run.sets.append("train.max_steps=100")

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    errors = run.finish(status=1, preexec_fn=limit_file_size).stderr
    size = (run.directory / "trials/0/checkpoints/step-00000060.safetensors").stat().st_size
    assert "step-00000080.safetensors" in errors
    assert f"({size} bytes needed)" in errors
    assert not [name for name in run.files() if "partial" in name]
    run.finish()
    assert not run.events("checkpoint_damaged")
    assert run.weights() == project.twin(run).weights()


def test_a_damaged_checkpoint_warns_and_the_one_before_is_used(project):
    run = project.run()
    run.finish()
    with (run.directory / "trials/0/checkpoints/step-00000060.safetensors").open("r+b") as file:
        file.seek(-50, os.SEEK_END)
        file.write(b"oops")
    run.sets.append("train.max_steps=100")
    assert "warning: the checkpoint at step 60 is damaged" in run.finish().stderr
    assert run.steps("eval_done") == [20, 40, 60, 80, 100]
    assert run.weights() == project.twin(run).weights()


def test_changed_data_is_refused(project):
    run = project.run()
    run.finish()
    project.x[499, 7] += 1
    project.save(x=project.x)
    assert "data.train: its content has changed" in run.finish("--set", "train.max_steps=100", status=2).stderr
