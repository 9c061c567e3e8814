"""`troupe submit` under Slurm's own daemons, which tests/slurm/cluster starts."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import PATIENCE_SECS, SOURCE, TROUPE, Run, Watch, living_descendants, troupe
from manual import follow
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
    def __init__(self, cluster, run, cwd, env=os.environ, options=("--nodes=2",)):
        self.cluster, self.run, self.cwd = cluster, run, cwd
        run.directory.mkdir(exist_ok=True)
        run.seen, run.process = len(run.events()), cluster.process
        _, *words = run.arguments("--gpus=1", "--time", "4:00:00", *options)
        env = {**env, "TMPDIR": run.directory.parent}
        self.id = cluster.call("troupe", "submit", *words, cwd=cwd, env=env).split()[-1]

    def status(self):
        return json.loads(self.cluster.call("troupe", "status", self.run.directory, "--json"))

    def starts_again(self):
        self.reaches("PENDING")
        self.update("TimeLimit=60")
        self.update("StartTime=now+2")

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
        return "".join(file.read_text() for file in self.run.directory.glob(f"slurm/{self.id}*.out"))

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
        with Watch(self.run.directory / "slurm") as watch:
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


def test_no_step_is_lost_to_two_time_limits_a_requeue_a_preempted_node_a_stop_or_scancel(cluster, project, submit):
    sets = ["task.dropout=0.2", "train.log_every=50", f"checkpoint.every_steps={10**9}"]
    run = project.run(*sets, f"train.max_steps={10**9}")
    job = submit(run, project.folder)

    for _ in range(2):
        # The warning comes two minutes before the limit, and the job requeues itself.
        with job.stopped():
            assert (job.status()["outcome"], job.status()["job"]["id"]) == ("running", job.id)
            job.update("TimeLimit=2")
        job.reaches("PENDING")
        assert (job.status()["outcome"], job.status()["job"]) == ("requeued", {"id": job.id, "reason": "BeginTime"})
        job.starts_again()
    with job.stopped():
        cluster.call("scontrol", "requeue", job.id)
    job.starts_again()
    # Preemption signals the nodes first.
    with job.stopped(until="leaving once") as trainer:
        nodes = {
            pid: Path(f"/proc/{pid}/environ").read_bytes()
            for pid, line in job.processes().items()
            if b"slurm-node" in line
        }
        assert [b"CUDA_VISIBLE_DEVICES=0" in one for one in nodes.values()] == [True, True]
        (preempted,) = (pid for pid in nodes if f"SLURMD_NODENAME={trainer['node']}\0".encode() in nodes[pid])
        os.kill(preempted, signal.SIGTERM)
    with ThreadPoolExecutor() as pool, job.stopped() as moved:
        assert moved["node"] != trainer["node"]
        stopping = pool.submit(cluster.call, "troupe", "stop", run.directory)
    stopping.result()
    job.reaches("CANCELLED")
    assert (job.status()["outcome"], job.status()["job"]) == ("interrupted", None)
    job = submit(run, project.folder)
    with job.stopped():
        cluster.call("scancel", job.id)
    job.reaches("CANCELLED")

    saved = run.steps("checkpoint_saved", kind="resume")
    assert run.steps("job_started", job="trainer") == [0, *saved[:-1]]
    assert [event["outcome"] for event in run.events("run_ended")] == ["interrupted"] * 5
    assert not run.events("job_lost")
    twin = project.run(*sets, f"train.max_steps={saved[-1]}")
    twin.finish()
    assert tensors_at(run, saved[-1]) == tensors_at(twin, saved[-1])


def test_a_queued_script_keeps_its_code_and_is_requeued_when_every_process_gets_sigterm(cluster, scripts, submit):
    (scripts.source / "settings.json").write_text("1")
    scripts.write("""
        toy = Toy(rate=float(sys.argv[1]) * int(open("settings.json").read()))
        loader = torch.utils.data.DataLoader(toy.batches, batch_size=None, num_workers=1)
        for step, batch in troupe.steps(loader, state=toy.state, max_steps=20, checkpoint_every=4):
            step.log(loss=toy.train(*batch))
            puppet.meet(step, toy.state)
        """)
    run = scripts.run(args=["0.05"]).set_gates("stop-7")
    wanted, _ = scripts.python("train.py", "0.05")
    job = submit(run, scripts.source, env=scripts.environment | {"PUPPET_GATES": run.gates}, options=["--hold"])
    assert f"pending in job {job.id} (JobHeldUser)" in cluster.call("troupe", "list", scripts.folder)
    with pytest.raises(AssertionError, match="already with Slurm job"):
        Job(cluster, run, scripts.source)
    with pytest.raises(AssertionError, match="already with Slurm job"):
        cluster.call("troupe", *run.arguments(), cwd=scripts.source, env=scripts.environment)
    scripts.edit("max_steps=20", "max_steps=1 / 0")
    (scripts.source / "settings.json").write_text("2")
    (scripts.source / "toy.py").unlink()
    cluster.call("scontrol", "release", job.id)
    run.reach("stop-7")
    job.signal(signal.SIGTERM)
    job.starts_again()
    assert run.steps("checkpoint_saved", kind="resume") == [7]
    job.reaches("COMPLETED")
    assert run.steps("job_started", job="trainer") == [0, 7]
    assert not run.events("job_lost")
    assert run.modules() == wanted


def test_a_run_that_fails_is_not_requeued_and_a_job_that_waits_can_be_stopped(cluster, project, submit):
    job = submit(project.run("data.train.inputs=absent.npy"), project.folder, options=())
    job.reaches("FAILED")
    assert (job.status()["verdict"]["word"], "absent.npy" in job.output()) == ("failed", True)
    job = submit(project.run(), project.folder, options=["--hold"])
    (broken := project.write("squeue", "#!/bin/sh\nexit 1")).chmod(0o755)
    variables = {"PATH": f"{broken.parent}:{os.environ['PATH']}"}
    assert "Slurm does not say" in troupe("stop", job.run.directory, status=1, env=variables).stderr
    assert "Slurm does not answer" in troupe("status", job.run.directory, env=variables).stdout
    cluster.call("troupe", "stop", job.run.directory)
    job.reaches("CANCELLED")


def test_a_sweep_takes_a_slot_as_a_job_of_its_own_and_gives_it_back(cluster, scripts, submit):
    scripts.write("""
        toy = Toy()
        @troupe.evaler
        def valid():
            return toy.score()
        for step, batch in troupe.steps(toy.batches, state=toy.state, max_steps=8, checkpoint_every=4):
            step.log(loss=toy.train(*batch))
            if troupe.job.trial == 0:
                puppet.meet(step, toy.state)
        """)
    run = scripts.run("sweep.space={'task.params.unused'=[1, 2, 3]}").set_gates("kill-6")
    job = submit(run, scripts.source, env=scripts.environment | {"PUPPET_GATES": run.gates}, options=["--slot-jobs=2"])
    node = run.ever("node_lost")["node"]
    assert {event["trial"] for event in run.events("job_started", node=node)} == {1, 2}
    assert [event["trial"] for event in run.events("trial_ended")] == [1, 2]
    assert cluster.call("squeue", "-h", "-t", "PENDING,RUNNING", "-o", "%i") == job.id
    job.signal(signal.SIGKILL, b"troupe-script-worker")
    job.reaches("COMPLETED")


def test_a_dry_run_prints_the_job_with_the_sites_options_and_leaves_nothing(project):
    site = project.write("site.toml", '[submit]\noptions = ["--partition=gpu", "--account=lab"]')
    run, variables = project.run(), os.environ | {"TROUPE_SITE_DEFAULTS": site}
    _, *words = run.arguments("--gpus=8", "--partition", "long night", "--dry-run")
    printed = shlex.split(troupe("submit", *words, env=variables).stdout.replace("\\\n", ""))
    assert "--gpus-per-node=8|--partition=gpu|--account=lab|--partition|long night" in "|".join(printed)
    assert not run.directory.exists()
    assert "no such key" in troupe("submit", *words, "--set=trian.max_steps=1", status=2).stderr


def test_a_save_that_takes_too_long_does_not_cost_the_requeue(cluster, project, submit):
    run = project.run(f"train.max_steps={10**9}", f"checkpoint.every_steps={10**9}")
    job = submit(run, project.folder, options=["--save-secs=1"])
    run.next("progress")
    job.signal(signal.SIGSTOP, b"troupe-worker")
    job.update("TimeLimit=1")
    job.reaches("PENDING")
    assert "is given up" in job.output()
    cluster.call("scancel", job.id)


@pytest.mark.soak
def test_the_self_test_spans_the_nodes_of_its_job(cluster, scripts):
    command = "troupe selftest --only=replicas --replicas=2 --listen=0.0.0.0:0"
    options = ["--wait", "--nodes=2", "--exclusive", "--mem=0", "--output=said"]
    cluster.call(
        "sbatch", *options, "--wrap", command, cwd=scripts.folder, env=scripts.environment | {"TMPDIR": scripts.folder}
    )
    assert (scripts.folder / "said").read_text().count("passed    after 2 kills, with 2 ranks on 2 nodes") == 2


def test_the_guides_example_trains_to_its_end(cluster, scripts):
    place = {"cwd": scripts.source, "env": scripts.environment}
    follow("slurm.md", scripts.source, lambda commands: cluster.call("bash", "-ec", commands, **place))
    run = Run(None, scripts.source / "runs/train")
    run.process = cluster.process
    assert run.ever("run_ended")["outcome"] == "completed"
