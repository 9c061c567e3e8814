"""What the machine allows, and the processes that a task starts."""

import json
import os
import re
import resource
import signal
import subprocess
import sys

import pytest
from harness import TROUPE, is_gone, troupe


def address_space(mebibytes):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_AS, (mebibytes << 20,) * 2)}


def with_cgroups(folder):
    """A command's prefix, under which `folder` stands for the cgroup tree."""
    prefix = ["unshare", "-rm", "sh", "-c", 'mount --bind "$0" /sys/fs/cgroup && exec "$@"', str(folder)]
    if subprocess.run([*prefix, "true"], capture_output=True).returncode != 0:
        pytest.skip("this needs a mount namespace")
    return prefix


def test_a_model_beyond_the_memory_limit_names_the_limit(project):
    run = project.run("task.hidden=[100000, 100000]")
    errors = run.finish(status=2, **address_space(16384)).stderr
    assert "it ran out of memory under a `ulimit -v` of 16.0 GiB\n  fix: " in errors


def test_a_limit_too_low_for_a_worker_to_start_is_named(project):
    command = [TROUPE, *map(str, project.run().arguments())]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **address_space(300))
    assert done.returncode in (1, 2)
    assert "`ulimit -v` of 300.0 MiB" in done.stderr


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="one core is the default anyway")
def test_a_cgroup_v1_quota_limits_threads_and_slots_and_its_memory_kills_are_explained(project):
    tree = project.folder / "cgroup"
    for name, content in {
        "cpu/cpu.cfs_quota_us": "100000",
        "cpu/cpu.cfs_period_us": "100000",
        "memory/memory.limit_in_bytes": str(1 << 30),
        "memory/memory.oom_control": "oom_kill 3",
    }.items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_text(content + "\n")
    within = with_cgroups(tree)
    check = [*within, TROUPE, "check", project.config, "--set=train={max_steps=5}"]
    assert set(re.findall(r"threads = (\d+)", subprocess.check_output(check, text=True))) == {"1"}

    run = project.run("train.max_steps=100000000", "sweep.space.seed=[1, 2]").start(within=within)
    run.next("progress")
    assert "2 trials on 1 slot" in run.errors.read_text()
    run.signal("trainer")
    assert "memory" not in run.next("job_lost")["reason"]
    run.next("job_started", job="trainer")
    (tree / "memory/memory.oom_control").write_text("oom_kill 4\n")
    run.signal("trainer")
    assert "for lack of memory: this container or job may use 1.0 GiB\n  fix: " in run.next("job_lost")["reason"]


def test_replicas_that_cannot_fit_are_refused_and_so_is_a_spent_schedule(project):
    if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") < 256 << 30:
        sets = ["--set=train.replicas=4096", "--set=train.batch_size=4096"]
        assert "train.replicas: 4096 processes need" in troupe("check", project.config, *sets, status=2).stderr
    run = project.run("optimizer.schedule.kind=cosine", "train.max_steps=20")
    assert "warning" not in run.finish().stderr
    assert "the learning rate is 0 from step 20 on" in run.finish("--set=train.max_steps=30", status=2).stderr


STARTS_PROCESSES = """
import json, signal, subprocess

def fate_of_a_fork(number):
    if (child := os.fork()) == 0:
        time.sleep(60)
        os._exit(0)
    os.kill(child, number)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

class Net(nn.Linear):
    def __init__(self):
        super().__init__(8, 3)

    def on_step_end(self, context):
        if context.step != 1:
            return
        status = subprocess.check_output(["cat", "/proc/self/status"], text=True, restore_signals=False)
        fields = dict(line.split(":", 1) for line in status.splitlines())
        daemon = subprocess.check_output("sleep 600 >/dev/null & echo $!", shell=True, start_new_session=True)
        found = {
            "forks": [fate_of_a_fork(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)],
            "masks": [int(fields[name], 16) & 0x7FFFFFFF for name in ("SigIgn", "SigBlk")],
            "left": [subprocess.Popen(["sleep", "600"]).pid, int(daemon)],
        }
        (HERE / "found.json").write_text(json.dumps(found))
"""


def test_what_a_task_starts_has_default_signals_and_ends_with_a_killed_coordinator(project):
    def as_nohup_in_the_background():
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
            signal.signal(number, signal.SIG_IGN)

    run = project.python_task(STARTS_PROCESSES, "task.loss=cross_entropy", "train.max_steps=100000000")
    run.start("--jobs=trainer", preexec_fn=as_nohup_in_the_background).next("progress")
    found = json.loads((project.folder / "found.json").read_text())
    assert found["forks"] == [-signal.SIGINT, -signal.SIGTERM, -signal.SIGHUP]
    assert found["masks"] == [0, 0]
    assert not any(map(is_gone, found["left"]))
    run.kill()
    assert all(is_gone(pid, within=60) for pid in found["left"])


def test_a_task_can_print_to_a_terminal_that_stops_background_writers(project):
    run = project.python_task("print('from the task')\nNet = lambda: nn.Linear(8, 3)", "task.loss=cross_entropy")
    in_terminal = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))"
    command = [sys.executable, "-c", in_terminal, "sh", "-c", 'stty tostop && exec "$@"', "sh", TROUPE, "check"]
    command += [project.config, *(f"--set={each}" for each in run.sets)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout
    assert "from the task" in done.stdout


CROWDING = """
import ctypes, subprocess

toy, spin_millis = Toy(), ctypes.CDLL(None).kmp_get_blocktime
for step, batch in troupe.steps(toy.batches, state=toy.state, max_steps=100_000, checkpoint_every=100_000):
    if step.number == 1:
        assert spin_millis() == 1
        for _ in os.sched_getaffinity(0):
            subprocess.Popen(["sh", "-c", "while :; do :; done"])
    step.log(loss=toy.train(*batch))
    if spin_millis() == 0:
        step.stop()
"""


def test_a_trainers_threads_stop_spinning_once_others_want_their_cores(scripts):
    run = scripts.write(CROWDING).run(f"train.threads={max(2, len(os.sched_getaffinity(0)))}")
    run.finish()
    assert run.steps("trial_ended") < [100_000]
