"""Runs the benchmarks, and prints each figure as the median of its rounds, with the lowest and the highest."""

import argparse
import os
import statistics
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

from bench import (
    data,
    frameworks,
    kills,
    overhead,
    released,
    replicas,
    runs,
    scale,
    script_peers,
    scripts,
    search,
    side_by_side,
    store,
    watching,
)
from bench.measuring import Benchmark

BENCHMARKS: dict[str, Benchmark] = {
    "calm": kills.calm,
    "kills": partial(kills.killed, 1),
    "replica-kills": partial(kills.killed, 2),
    "lightning-kill": partial(kills.framework, "lightning_mlp.py", 400),
    "hugging-face-kill": partial(kills.framework, "hugging_face_gpt.py", 150),
    "busy": kills.busy,
    "released": released.built_in,
    "script-mlp": partial(script_peers.whole_run, "mlp", 5000),
    "script-cnn": partial(script_peers.whole_run, "cnn", 2000),
    "script-gpt": script_peers.gpt,
    "script-sweep": script_peers.sweep,
    "lightning": partial(frameworks.undisturbed, "lightning_mlp.py"),
    "hugging-face": partial(frameworks.undisturbed, "hugging_face_gpt.py"),
    "store": store.cost,
    "upload": store.upload,
    "mlp": partial(side_by_side.whole_run, "mlp"),
    "cnn": partial(side_by_side.whole_run, "cnn"),
    "sweep": side_by_side.sweep,
    "first-step": side_by_side.first_step,
    "stall": side_by_side.stall,
    "mlp-steps": partial(overhead.steps, "mlp"),
    "cnn-steps": partial(overhead.steps, "cnn"),
    "memory": overhead.memory,
    "coordinator": overhead.coordinator,
    "script-step": scripts.step,
    "script-stall": scripts.stall,
    "script-rows": scripts.rows,
    "script-images": scripts.images,
    "script-memory": scripts.memory,
    "replica-step": replicas.step,
    "sharded": replicas.sharded,
    "sharded-tensors": replicas.many_tensors,
    "quickstart": runs.quickstart,
    "restart": runs.restart,
    "python": runs.python_task,
    "pronunciation": runs.pronunciation,
    "table": data.table,
    "transfer": data.transfer,
    "pruning": scale.pruning,
    "search": search.tpe,
    "trials": scale.many_trials,
    "journal": watching.long_journal,
    "list": watching.many_long_runs,
    "watching": watching.cost,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("names", nargs="*", choices=list(BENCHMARKS), help="default: all")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    # troupe gives its jobs these, so the peers get them too.
    os.environ.update(MALLOC_MMAP_THRESHOLD_=str(32 << 20), MALLOC_TRIM_THRESHOLD_=str(1 << 30))
    for name in options.names or BENCHMARKS:
        figures = defaultdict(list)
        for _ in range(options.rounds):
            with tempfile.TemporaryDirectory() as folder:
                for label, value in BENCHMARKS[name](Path(folder)).items():
                    figures[label].append(value)
        print(name)
        for label, values in figures.items():
            print(
                f"  {label:<62}{statistics.median(values):>10.4g}   [{min(values):.4g}, {max(values):.4g}]", flush=True
            )


main()
