"""Drives the real binaries. Every wait is for an event: a change in a directory, or the end of a process."""

import collections
import contextlib
import ctypes
import json
import os
import select
import shutil
import signal
import subprocess
import time
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TROUPE_BUILD", SOURCE / "build"))
TROUPE = BUILD / "bin" / "troupe"
PATIENCE_SECS = 180
LIBC = ctypes.CDLL(None, use_errno=True)
PIDFD_OPEN = 434
PR_SET_CHILD_SUBREAPER = 36


def troupe(*arguments, status=0, **options):
    done = subprocess.run([TROUPE, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def process_handle(pid):
    """Readable once the process has ended. conda-forge's Python has no os.pidfd_open."""
    handle = LIBC.syscall(PIDFD_OPEN, pid, 0)
    if handle < 0:
        raise OSError(ctypes.get_errno(), f"pidfd_open({pid})")
    return handle


class Watch:
    """Wakes when something in a directory is created or written."""

    def __init__(self, directory):
        self.descriptor = LIBC.inotify_init1(os.O_CLOEXEC)
        modified_or_created = 0x2 | 0x80 | 0x100
        assert LIBC.inotify_add_watch(self.descriptor, bytes(directory), modified_or_created) >= 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self.descriptor)

    def until(self, look, process):
        """Returns what `look` finds, and fails if the process ends or time runs out first."""
        deadline = time.monotonic() + PATIENCE_SECS
        ended = process_handle(process.pid)
        try:
            while not (found := look()):
                ready, _, _ = select.select([self.descriptor, ended], [], [], max(0, deadline - time.monotonic()))
                assert self.descriptor in ready, "the run ended, or stood still, before the event came"
                os.read(self.descriptor, 1 << 16)
            return found
        finally:
            os.close(ended)


def is_gone(pid, within=0):
    try:
        handle = process_handle(pid)
    except ProcessLookupError:
        return True
    try:
        return bool(select.select([handle], [], [], within)[0])
    finally:
        os.close(handle)


def adopt_orphans():
    """From now on, whatever a command leaves behind stays among this process's descendants."""
    assert LIBC.prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1)) == 0


def living_descendants(within=0):
    """The command line of each, by pid."""
    children = collections.defaultdict(list)
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            children[int((folder / "stat").read_bytes().rpartition(b")")[2].split()[1])].append(int(folder.name))
    found = children[os.getpid()]
    for pid in found:
        found += children[pid]
    living = {}
    for pid in found:
        with contextlib.suppress(OSError):
            if not is_gone(pid, within):
                living[pid] = Path(f"/proc/{pid}/cmdline").read_bytes()
    return living


class Run:
    """One run directory, and the commands on it."""

    def __init__(self, config, directory, *sets):
        self.config, self.directory, self.sets = config, Path(directory), list(sets)
        self.process = None
        self.errors = self.directory.with_suffix(".stderr")
        self._events, self._offset = [], 0

    def arguments(self, *more):
        return ["run", self.config, "--dir", self.directory, *(f"--set={each}" for each in self.sets), *more]

    def finish(self, *more, status=0, **options):
        done = troupe(*self.arguments(*more), status=status, **options)
        assert not self.living_workers()
        return done

    def start(self, *more, within=(), output=None, **options):
        self.directory.mkdir(exist_ok=True)
        self.seen = len(self.events())
        with self.errors.open("a") as errors:
            command = [*within, TROUPE, *map(str, self.arguments(*more))]
            output = output or errors
            self.process = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True, **options)
        return self

    def hold(self, checkpoints):
        """Options that keep the trainer from finishing, however late the test acts.

        It stops after that many checkpoints, for a decoder that waits for a node. `Project.release` sends the node,
        and a run that is continued without the options needs none.
        """
        self.sets.append(f"decoder.late={{data='test', max_batches=1, max_backlog={checkpoints}}}")
        placed = ["train.node=local", "evaler.test.node=local", "decoder.late.node=late"]
        return ["--listen=127.0.0.1:0", *(f"--set={each}" for each in placed)]

    def says(self, text):
        with Watch(self.errors.parent) as watch:
            watch.until(lambda: text in self.errors.read_text(), self.process)

    def wait(self, status=0):
        assert self.process.wait(PATIENCE_SECS) == status, self.errors.read_text()

    def kill(self):
        if self.process and self.process.poll() is None:
            self.process.kill()
            self.process.wait()

    def events(self, name=None, /, **fields):
        with contextlib.suppress(FileNotFoundError), (self.directory / "events.jsonl").open("rb") as journal:
            journal.seek(self._offset)
            whole = journal.read().rpartition(b"\n")
            self._events += [json.loads(line) for line in whole[0].splitlines()]
            self._offset += len(whole[0]) + len(whole[1])
        return [
            event
            for event in self._events
            if name in (None, event["event"]) and all(event.get(key) == value for key, value in fields.items())
        ]

    def next(self, name, where=lambda _: True, **fields):
        """The first such event since the start, or since the last one that was waited for."""

        def look():
            return next((e for e in self.events(name, **fields) if e["seq"] > self.seen and where(e)), None)

        with Watch(self.directory) as watch:
            found = watch.until(look, self.process)
        self.seen = found["seq"]
        return found

    def ever(self, name, where=lambda _: True, **fields):
        """The first such event of all, for one that may have come before the last that was waited for."""
        self.seen = 0
        return self.next(name, where, **fields)

    def join_file(self):
        if not (self.directory / "join.toml").exists():
            with Watch(self.directory) as watch:
                watch.until((self.directory / "join.toml").exists, self.process)
        return self.directory / "join.toml"

    def pid_of(self, job):
        """Jobs start in any order, so this waits for one that has yet to."""
        if not self.events("job_started", job=job):
            self.ever("job_started", job=job)
        return self.events("job_started", job=job)[-1]["pid"]

    def await_jobs(self, jobs):
        """Until each has a living process that the present command started."""

        def all_started():
            since = self.events("run_started", pid=self.process.pid)
            latest = {event["job"]: event for event in self.events("job_started")}
            return since and all(
                j in latest and latest[j]["seq"] > since[0]["seq"] and not is_gone(latest[j]["pid"]) for j in jobs
            )

        with Watch(self.directory) as watch:
            watch.until(all_started, self.process)

    def signal(self, job, number=signal.SIGKILL):
        pid = self.pid_of(job)
        self.seen = len(self.events())
        os.kill(pid, number)

    def living_workers(self, within=0):
        return [e["pid"] for e in self.events("job_started") if not is_gone(e["pid"], within)]

    def steps(self, name, /, **fields):
        return [event["step"] for event in self.events(name, **fields)]

    def export(self, name="final", trial=0):
        return self.directory / "trials" / str(trial) / "exports" / name

    def weights(self, name="final", trial=0):
        return (self.export(name, trial) / "model.safetensors").read_bytes()

    def tensors(self, name="final"):
        from safetensors.torch import load

        return load(self.weights(name))

    def files(self):
        """Without TensorBoard's, whose names hold the time."""
        found = (file for file in self.directory.rglob("*") if file.is_file() and "tfevents" not in file.name)
        return {str(file.relative_to(self.directory)): file for file in found}

    def decoded(self, name, step):
        text = (self.directory / f"trials/0/decodes/{name}/step-{step:08}.jsonl").read_text()
        return [json.loads(line) for line in text.splitlines()]


def start_node(run, home, *more, within=(), slots=1, shares_disk=False, **options):
    """With a folder of its own, which holds only the join file, and gives the node its name."""
    home.mkdir(exist_ok=True)
    shutil.copy(run.join_file(), home)
    command = [*within, TROUPE, "node", "join.toml", "--name", home.name, "--dir", "cache", f"--slots={slots}", *more]
    # As if it shared no disk with the run.
    command += [] if shares_disk else ["--fetch-all"]
    with (home / "stderr").open("a") as errors:
        return subprocess.Popen(command, cwd=home, stderr=errors, **options)


def predictions(export, file, *more):
    return [json.loads(line)["prediction"] for line in troupe("predict", export, file, *more).stdout.splitlines()]
