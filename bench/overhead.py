"""What supervision costs: the trainer against LibTorch's work alone, and the coordinator."""

import time
import tomllib
from pathlib import Path

from bench.measuring import (
    THREAD_COUNTS,
    WORKLOADS,
    Figures,
    cpu_seconds_by_thread,
    endless_run,
    figures_from,
    peak_megabytes,
    run,
)


def steps(model: str, folder: Path) -> Figures:
    text = (WORKLOADS / f"{model}.toml").read_text()
    (config := folder / "no_evaler.toml").write_text(text.replace("[evaler.test]", ""))
    count = tomllib.loads(text)["train"]["max_steps"]
    ours = run(config, folder / "run").steps_per_second()
    figures = {"troupe, steps/s": ours}
    for kernels in ("stock", "troupe"):
        tries = (figures_from("bench-bare", model, count, threads, kernels) for threads in THREAD_COUNTS)
        bare = max(found["steps_per_second"] for found in tries)
        figures[f"the bare loop with {kernels} kernels, steps/s"] = bare
        figures[f"as a share of that with {kernels} kernels"] = ours / bare
    return figures


def memory(folder: Path) -> Figures:
    figures = {}
    for model in ("mlp", "cnn"):
        with endless_run(WORKLOADS / f"{model}.toml", folder / model) as running:
            running.wait_for("checkpoint_saved", 500)
            ours = peak_megabytes(running.trainer_pid())
        snapshot = next((folder / model).rglob("step-*.safetensors")).stat().st_size / 1e6
        bare = figures_from("bench-bare", model, 500, THREAD_COUNTS[-1], "stock")["megabytes"]
        figures[f"{model}: the trainer's peak, MB"] = ours
        figures[f"{model}: the bare loop's and one snapshot, MB"] = bare + snapshot
        figures[f"{model}: times as much"] = ours / (bare + snapshot)
    return figures


def coordinator(folder: Path) -> Figures:
    figures = {}
    with endless_run(WORKLOADS / "mlp.toml", folder / "run") as running:
        pid = running.coordinator.pid
        running.wait_for("checkpoint_saved", 0)
        started, start_up = time.monotonic(), cpu_seconds_by_thread(pid)
        figures["CPU time until training starts, ms"] = 1000 * sum(start_up.values())
        for count in (5000, 50_000):
            running.wait_for("eval_done", count)
            spent, elapsed = cpu_seconds_by_thread(pid), time.monotonic() - started
            shares = {name: 100 * (spent[name] - start_up[name]) / elapsed for name in sorted(spent)}
            figures[f"{count:,} steps: % of one core"] = sum(shares.values())
            figures |= {f"{count:,} steps: of that, thread {name}": share for name, share in shares.items()}
            figures[f"{count:,} steps: peak memory, MB"] = peak_megabytes(pid)
    return figures
