"""What troupe costs a script: in each step, at a checkpoint, over a whole loop, and in memory."""

import json
import subprocess
import sys
import time
from pathlib import Path

from bench.measuring import (
    ROOT,
    THREAD_COUNTS,
    WORKLOADS,
    Figures,
    endless_run,
    figures_from,
    journal,
    peak_megabytes,
    plainly,
    run,
)

SAMPLED_SECS = 4


def step(folder: Path) -> Figures:
    figures = {}
    for data, label in (("none", "no data"), ("iterable", "any iterable"), ("loader", "a DataLoader")):
        found = _figures_of("empty_steps.py", folder / data, data)
        figures[f"with {label}: added to a step, µs"] = found["wall_us"]
        figures[f"with {label}: of that, the script's CPU time, µs"] = found["cpu_us"]
    return figures


def stall(folder: Path) -> Figures:
    figures = {}
    for layers, width, rest_secs in ((8, 2048, 2), (50, 295, 0.5)):
        found = _figures_of("stalls.py", folder / str(layers), layers, width, rest_secs)
        size = f"{found['bytes'] / 2**20:.0f} MiB in {found['tensors']} tensors"
        figures[f"{size}: troupe, ms"] = found["stall_ms"]
        figures[f"{size}: a plain copy, ms"] = found["copy_ms"]
        figures[f"{size}: times as long"] = found["stall_ms"] / found["copy_ms"]
    return figures


def rows(folder: Path) -> Figures:
    return {
        f"a {kind} of {count:,} rows, ms": _figures_of("many_rows.py", folder / f"{kind}-{count}", kind, count)[
            "stall_ms"
        ]
        for kind in ("list", "tensor")
        for count in (1000, 1_000_000)
    }


def images(folder: Path) -> Figures:
    script, arguments = ROOT / "examples/scripts/images.py", ["--rows=12800", "--epochs=3"]
    ours = run(script, folder / "run", "--", *arguments).steps_per_second()
    plain = max(figures_from(*_plainly(script, threads), *arguments)["steps_per_second"] for threads in THREAD_COUNTS)
    return {"troupe, steps/s": ours, "its own plain loop, steps/s": plain, "as a share": ours / plain}


def memory(folder: Path) -> Figures:
    script = WORKLOADS / "wide.py"
    with endless_run(script, folder / "run") as running:
        running.wait_for("checkpoint_saved", 20)
        # The script, its keeper and the fork server, and the worker with its keeper.
        worker = journal(folder / "run", "job_started")[-1]["worker_pid"]
        family = [running.trainer_pid()]
        while (parent := _field(family[-1], "status", "PPid")) != running.coordinator.pid:
            family.append(parent)
        family += [worker, _field(worker, "status", "PPid")]
        ours, our_peak = _most_held(family), peak_megabytes(family[0])
    snapshot = sum(file["bytes"] for file in journal(folder / "run", "checkpoint_saved")[-1]["files"]) / 1e6
    with subprocess.Popen(_plainly(script, THREAD_COUNTS[-1]), stdout=subprocess.PIPE) as loop:
        try:
            assert loop.stdout is not None
            if not all(loop.stdout.readline() for _ in range(20)):
                raise RuntimeError(f"{script} ended in its plain loop")
            plain, plain_peak = _most_held([loop.pid]), peak_megabytes(loop.pid)
        finally:
            loop.kill()
    return {
        "all the trainer's processes hold, MB": ours,
        "the plain loop holds, MB": plain,
        "one snapshot, MB": snapshot,
        "held beyond those two, MB": ours - plain - snapshot,
        "the same by the peak resident size of the script alone, MB": our_peak - plain_peak - snapshot,
    }


def _figures_of(workload: str, directory: Path, *arguments: object) -> Figures:
    file = directory.with_suffix(".json")
    run(WORKLOADS / workload, directory, "--", *map(str, arguments), str(file))
    found: Figures = json.loads(file.read_text())
    return found


def _plainly(script: Path, threads: int) -> list[str]:
    return [*plainly(threads), sys.executable, str(script)]


def _most_held(pids: list[int]) -> float:
    """In MB, with a page that several of them share counted once, and without the files that the kernel may drop."""
    most, deadline = 0, time.monotonic() + SAMPLED_SECS
    while time.monotonic() < deadline:
        most = max(most, sum(_field(pid, "smaps_rollup", "Pss_Anon", "Pss_Shmem") for pid in pids))
        time.sleep(0.02)
    return most * 1024 / 1e6


def _field(pid: int, file: str, *names: str) -> int:
    words = Path(f"/proc/{pid}/{file}").read_text().split()
    return sum(int(words[words.index(f"{name}:") + 1]) for name in names)
