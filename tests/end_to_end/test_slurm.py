"""examples/slurm under Slurm's own daemons, which tests/slurm/cluster starts."""

import contextlib
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from harness import PATIENCE_SECS, SOURCE, TROUPE, Watch, living_descendants
from safetensors.numpy import load_file

CANNOT_START = 77


class Cluster:
    def __init__(self, folder, process):
        self.folder, self.process = folder, process

    def call(self, *command, cwd=None, env=os.environ):
        # Its first process has the new network, and gives its children the new pids.
        spaces = f"/proc/{self.process.pid}/ns"
        inside = ["nsenter", f"--net={spaces}/net", f"--uts={spaces}/uts", f"--pid={spaces}/pid_for_children"]
        env = {**env, "SLURM_CONF": self.folder / "slurm.conf", "PATH": f"{TROUPE.parent}:{env['PATH']}"}
        done = subprocess.run([*inside, *map(str, command)], cwd=cwd, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()


class Job:
    def __init__(self, cluster, run, cwd, env=os.environ, options=()):
        self.cluster, self.run, self.cwd = cluster, run, cwd
        run.directory.mkdir(exist_ok=True)
        run.seen, run.process = len(run.events()), cluster.process
        _, config, _, _, *rest = run.arguments()
        env = {**env, "TROUPE_RUN_DIR": run.directory, "TMPDIR": run.directory.parent}
        script = SOURCE / "examples/slurm/troupe.sbatch"
        self.id = cluster.call("sbatch", "--parsable", *options, script, config, *rest, cwd=cwd, env=env)

    def update(self, *fields):
        self.cluster.call("scontrol", "update", f"JobId={self.id}", *fields)

    def reaches(self, state):
        """Slurm has no way to wait for this."""
        deadline = time.monotonic() + PATIENCE_SECS
        while (now := self.cluster.call("squeue", "-h", "-t", "all", "-j", self.id, "-o", "%T")) != state:
            assert now in ("PENDING", "RUNNING", "COMPLETING"), self.output()
            assert time.monotonic() < deadline, self.output()
            time.sleep(0.2)

    def output(self):
        return "".join(file.read_text() for file in self.cwd.glob(f"slurm-{self.id}*.out"))

    def processes(self):
        """The command lines, by their pids outside the cluster."""
        found = {}
        for pid, command in living_descendants().items():
            with contextlib.suppress(OSError):
                if f"SLURM_JOB_ID={self.id}".encode() in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
                    found[pid] = command
        return found

    def signal(self, number, word=b""):
        for pid in [pid for pid, command in self.processes().items() if word in command]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def await_nodes(self):
        since, seen = self.run.events("run_started")[-1]["seq"], self.run.seen
        for node in "ab":
            self.run.ever("node_joined", lambda event: event["seq"] > since, node=node)
        self.run.seen = seen

    @contextlib.contextmanager
    def stopped(self, until="saving and stopping"):
        """Holds the trainer in some step, which spares the CPU while Slurm takes its time. Then that step is saved."""
        started = self.run.next("job_started", job="trainer")
        reached = self.run.next("progress")["step"]
        self.signal(signal.SIGSTOP, b"troupe-worker")
        self.await_nodes()
        before = self.output().count(until)
        yield started
        with Watch(self.cwd) as watch:
            watch.until(lambda: self.output().count(until) > before, self.cluster.process)
        self.signal(signal.SIGCONT, b"troupe-worker")
        assert self.run.next("checkpoint_saved", kind="resume")["step"] >= reached


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slurm")
    command = [SOURCE / "tests/slurm/cluster", folder, "sh", "-c", "echo ready; read _"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        if not process.stdout.readline():
            assert process.wait() == CANNOT_START, process.stderr.read()
            pytest.skip(process.stderr.read().strip())
        yield Cluster(folder, process)


@pytest.fixture
def submit(cluster):
    jobs = []

    def submit(run, cwd, **more):
        jobs.append(Job(cluster, run, cwd, **more))
        return jobs[-1]

    yield submit
    for job in jobs:
        job.signal(signal.SIGKILL)
        # Or the project would end the cluster, taking it for the run's command.
        job.run.process = None


def tensors_at(run, step):
    found = load_file(run.directory / f"trials/0/checkpoints/step-{step:08}.safetensors")
    return {name: tensor.tobytes() for name, tensor in found.items()}


def test_no_step_is_lost_to_a_time_limit_a_requeue_a_preempted_node_or_scancel(cluster, project, submit):
    sets = ["task.dropout=0.2", "train.log_every=50", f"checkpoint.every_steps={10**9}"]
    run = project.run(*sets, f"train.max_steps={10**9}")
    job = submit(run, project.folder)

    def starts_again():
        job.reaches("PENDING")
        job.update("TimeLimit=60")
        job.update("StartTime=now+2")

    # The warning comes two minutes before the limit, and the script requeues itself.
    with job.stopped():
        job.update("TimeLimit=2")
    starts_again()
    with job.stopped():
        cluster.call("scontrol", "requeue", job.id)
    starts_again()
    # Preemption signals the nodes first.
    with job.stopped(until="leaving once") as trainer:
        nodes = [pid for pid, command in job.processes().items() if b"\0node\0" in command]
        given_a_gpu = [b"CUDA_VISIBLE_DEVICES=0" in Path(f"/proc/{pid}/environ").read_bytes() for pid in nodes]
        assert given_a_gpu == [True, True]
        job.signal(signal.SIGTERM, f"--name\0{trainer['node']}\0".encode())
    with job.stopped() as moved:
        assert moved["node"] != trainer["node"]
        cluster.call("scancel", job.id)
    job.reaches("CANCELLED")
    # The limit itself, with no warning.
    job = submit(run, project.folder, options=["--signal=B:CONT@1"])
    with job.stopped():
        job.update("EndTime=now+10")
    job.reaches("TIMEOUT")

    saved = run.steps("checkpoint_saved", kind="resume")
    assert run.steps("job_started", job="trainer") == [0, *saved[:-1]]
    assert [event["outcome"] for event in run.events("run_ended")] == ["interrupted"] * 4
    assert not run.events("job_lost")
    twin = project.run(*sets, f"train.max_steps={saved[-1]}")
    twin.finish()
    assert tensors_at(run, saved[-1]) == tensors_at(twin, saved[-1])


def test_a_script_saves_its_step_when_every_process_gets_sigterm_at_once(cluster, scripts, submit):
    scripts.write("""
        toy = Toy(rate=float(sys.argv[1]))
        loader = torch.utils.data.DataLoader(toy.batches, batch_size=None, num_workers=1)
        for step, batch in troupe.steps(loader, state=toy.state, max_steps=20, checkpoint_every=4):
            step.log(loss=toy.train(*batch))
            puppet.meet(step, toy.state)
        """)
    run = scripts.run(args=["0.05"]).set_gates("stop-7")
    job = submit(run, scripts.source, env=scripts.environment | {"PUPPET_GATES": run.gates})
    run.reach("stop-7")
    job.await_nodes()
    job.signal(signal.SIGTERM)
    job.reaches("FAILED")
    assert run.steps("checkpoint_saved", kind="resume") == [7]

    submit(run, scripts.source, env=scripts.environment).reaches("COMPLETED")
    assert run.steps("job_started", job="trainer") == [0, 7]
    assert not run.events("job_lost")
    assert run.modules() == scripts.python("train.py", "0.05")[0]


def test_a_save_that_takes_too_long_does_not_cost_the_requeue(cluster, project, submit):
    run = project.run(f"train.max_steps={10**9}", f"checkpoint.every_steps={10**9}")
    job = submit(run, project.folder, env=os.environ | {"TROUPE_SAVE_SECS": "1"})
    run.next("progress")
    job.signal(signal.SIGSTOP, b"troupe-worker")
    job.await_nodes()
    job.update("TimeLimit=2")
    job.reaches("PENDING")
    assert "is given up" in job.output()
    cluster.call("scancel", job.id)


def test_the_self_test_spans_the_nodes_of_its_job(cluster, scripts):
    command = "troupe selftest --only=replicas --replicas=2 --listen=0.0.0.0:0"
    options = ["--wait", "--nodes=2", "--exclusive", "--mem=0", "--output=said"]
    cluster.call(
        "sbatch", *options, "--wrap", command, cwd=scripts.folder, env=scripts.environment | {"TMPDIR": scripts.folder}
    )
    assert (scripts.folder / "said").read_text().count("passed    after 2 kills, with 2 replicas on 2 nodes") == 2
