"""Running troupe and other programs, and reading what they did."""

import contextlib
import json
import os
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
WORKLOADS = ROOT / "bench" / "workloads"
LONGEST_RUN_SECS = 1800
THREAD_COUNTS = sorted({1, len(os.sched_getaffinity(0))})
# Goes before a command that would listen on, or call out through, any network that it finds.
WITH_LOOPBACK_ALONE = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]

type Event = dict[str, Any]
type Figures = dict[str, float]
type Benchmark = Callable[[Path], Figures]


def journal(directory: Path, name: str) -> list[Event]:
    file = directory / "events.jsonl"
    lines = file.read_text().split("\n")[:-1] if file.exists() else []
    return [event for event in map(json.loads, lines) if event["event"] == name]


@dataclass
class Finished:
    directory: Path
    started: float
    seconds: float

    def events(self, name: str) -> list[Event]:
        return journal(self.directory, name)

    def steps_per_second(self) -> float:
        """From the trainer's being ready to its last step, so the first steps and every save on the way count."""
        ready = next(event for event in self.events("job_status") if event["text"] == "training")
        last = self.events("progress")[-1]
        return float(last["step"] / (last["time"] - ready["time"]))


@dataclass
class Running:
    directory: Path
    coordinator: subprocess.Popen[bytes]

    def wait_for(self, name: str, step: int) -> None:
        """Reads only what is new in the journal, so that looking costs the run next to nothing."""
        deadline, offset, file = time.monotonic() + LONGEST_RUN_SECS, 0, self.directory / "events.jsonl"
        while self.coordinator.poll() is None and time.monotonic() < deadline:
            time.sleep(0.05)
            if not file.exists():
                continue
            with file.open("rb") as stream:
                stream.seek(offset)
                for line in stream.read().split(b"\n")[:-1]:
                    offset += len(line) + 1
                    if (event := json.loads(line))["event"] == name and event["step"] >= step:
                        return
        raise RuntimeError(f"{self.directory}: no {name} for step {step}")

    def trainer_pid(self) -> int:
        return int([event for event in journal(self.directory, "job_started") if event["job"] == "trainer"][-1]["pid"])


def plainly(threads: int, *variables: str) -> list[str]:
    """Goes before a script's command, to run it as a plain loop."""
    return ["env", f"PYTHONPATH={ROOT / 'bench/peers/plain'}:{ROOT}", f"OMP_NUM_THREADS={threads}", *variables]


def run_command(config: Path, directory: Path, *more: str) -> list[str]:
    return ["troupe", "run", str(config), "--dir", str(directory), *more]


def as_python_task(model: str) -> str:
    """The option that has a workload train the peers' module in place of the built-in model."""
    task = f"kind='python', file='models.py', class='make_model', loss='cross_entropy', params.name='{model}'"
    return f"--set=task={{{task}}}"


def output_of(*command: object) -> bytes:
    done = subprocess.run(list(map(str, command)), capture_output=True, cwd=ROOT, timeout=LONGEST_RUN_SECS)
    if done.returncode != 0:
        raise RuntimeError(f"{command[0]} exited with {done.returncode}:\n{done.stderr.decode(errors='replace')}")
    return done.stdout


def run(config: Path, directory: Path, *more: str) -> Finished:
    started = time.time()
    output_of(*run_command(config, directory, *more))
    return Finished(directory, started, time.time() - started)


@contextlib.contextmanager
def endless_run(config: Path, directory: Path, *more: str, stderr: int = subprocess.DEVNULL) -> Iterator[Running]:
    command = run_command(config, directory, "--set=train.max_steps=1e9", *more)
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=stderr) as coordinator:
        try:
            yield Running(directory, coordinator)
        finally:
            coordinator.terminate()


def figures_from(*command: object) -> Figures:
    """Runs a program whose last line has its figures as JSON."""
    found: Figures = json.loads(output_of(*command).splitlines()[-1])
    return found


def cpu_seconds_by_thread(pid: int) -> dict[str, float]:
    """Threads of one name count together."""
    spent: dict[str, float] = defaultdict(float)
    for task in Path(f"/proc/{pid}/task").iterdir():
        spent[(task / "comm").read_text().strip()] += int((task / "schedstat").read_text().split()[0]) / 1e9
    return spent


def cpu_seconds(pid: int) -> float:
    return sum(cpu_seconds_by_thread(pid).values())


def peak_megabytes(pid: int) -> float:
    words = Path(f"/proc/{pid}/status").read_text().split()
    return int(words[words.index("VmHWM:") + 1]) * 1024 / 1e6


def seconds_for(*command: object) -> float:
    start = time.perf_counter()
    output_of(*command)
    return time.perf_counter() - start
