"""What a script's replicas cost: in memory and stall for a sharded state, for many tensors, and in each step."""

import contextlib
import json
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.measuring import LONGEST_RUN_SECS, WORKLOADS, Figures, journal, output_of, peak_megabytes, run, run_command

SHARDED = WORKLOADS / "sharded.py"
TWO = ["--set=train.replicas=2", "--set=train.threads=1", "--set=train.device=cpu", "--slots=2"]


def sharded(folder: Path) -> Figures:
    """With Adam's moments, 32 layers of 2732 rows are 1 GiB."""
    _, at_start = _watched(folder / "empty", 32, 2, 0.2)
    found, peaks = _watched(folder / "full", 32, 2732, 6)
    shard = found["shard_bytes"] / 1e6
    file = folder / "peer.json"
    peers = ["env", "GLOO_SOCKET_IFNAME=lo", "OMP_NUM_THREADS=1", sys.executable, SHARDED, 32, 2732, 0, file]
    with ThreadPoolExecutor() as both:
        list(both.map(lambda rank: output_of(*peers, f"--peer={rank}"), (0, 1)))
    peer = json.loads(file.read_text())["stall_ms"]
    figures = {"one replica's shard, MB": shard}
    for kind, peak in peaks.items():
        figures[f"{kind}: start-up size, MB"] = at_start[kind]
        figures[f"{kind}: peak beyond that, in shards"] = (peak - at_start[kind]) / shard
    return figures | {"stall: troupe, ms": found["stall_ms"], "stall: async_save, ms": peer}


def many_tensors(folder: Path) -> Figures:
    figures = {}
    for layers in (200, 2000):
        directory = folder / str(layers)
        stall = _watched(directory, layers, 4, layers / 1000)[0]["stall_ms"]
        # The trainer reports a step just before its checkpoint.
        made = {event["step"]: event["time"] for event in journal(directory, "progress")}
        saves = [e["time"] - made[e["step"]] for e in journal(directory, "checkpoint_saved") if e["step"] in made]
        figures[f"{4 * layers} tensors: stall, ms"] = stall
        figures[f"{4 * layers} tensors: until published, ms"] = 1000 * statistics.median(saves)
    for what in ("stall", "until published"):
        figures[f"{what}: times as long"] = figures[f"8000 tensors: {what}, ms"] / figures[f"800 tensors: {what}, ms"]
    return figures


def step(folder: Path) -> Figures:
    file = folder / "figures.json"
    run(WORKLOADS / "empty_steps.py", folder / "run", *TWO, "--", "none", str(file))
    return {"added to a step on two replicas, µs": json.loads(file.read_text())["wall_us"]}


def _watched(directory: Path, *arguments: float) -> tuple[Figures, Figures]:
    """The workload's figures, and for each kind of process the highest peak of resident memory."""
    file = directory.with_suffix(".json")
    command = run_command(SHARDED, directory, *TWO, "--set=train.log_every=1", "--", *map(str, arguments), str(file))
    peaks: Figures = defaultdict(float)
    deadline = time.monotonic() + LONGEST_RUN_SECS
    with directory.with_suffix(".log").open("w+") as log:
        with subprocess.Popen(command, stdout=log, stderr=log) as coordinator:
            while coordinator.poll() is None:
                if time.monotonic() > deadline:
                    coordinator.kill()
                for pid in _family(coordinator.pid):
                    with contextlib.suppress(OSError, ValueError):
                        kind = _kind_of(pid, coordinator.pid)
                        peaks[kind] = max(peaks[kind], peak_megabytes(pid))
                time.sleep(0.2)
        if coordinator.returncode != 0:
            log.seek(0)
            raise RuntimeError(f"troupe exited with {coordinator.returncode}:\n{log.read()}")
    return json.loads(file.read_text()), dict(peaks)


def _kind_of(pid: int, coordinator: int) -> str:
    if pid == coordinator:
        return "coordinator"
    return "script" if b"bootstrap.py" in Path(f"/proc/{pid}/cmdline").read_bytes() else "worker"


def _family(root: int) -> list[int]:
    children = defaultdict(list)
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            children[int((folder / "stat").read_bytes().rpartition(b")")[2].split()[1])].append(int(folder.name))
    found = [root]
    for pid in found:
        found += children[pid]
    return found
