"""A script under troupe, against the same work in a plain loop, Lightning, Optuna and Ray Tune, on one PyTorch."""

import contextlib
import gzip
import os
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np

from bench.measuring import (
    ROOT,
    THREAD_COUNTS,
    WITH_LOOPBACK_ALONE,
    WORKLOADS,
    Figures,
    Finished,
    figures_from,
    plainly,
    run,
)
from bench.side_by_side import accuracies, check_same_work, outcome, peer, peer_python

CLASSIFY = WORKLOADS / "classify.py"


@contextlib.contextmanager
def same_ground(folder: Path) -> Iterator[None]:
    """Every side gets the peers' Python, and images that it can map."""
    for packed in Path(os.environ["FASHION_MNIST"]).glob("*.gz"):
        (folder / packed.stem).write_bytes(gzip.decompress(packed.read_bytes()))
    with patch.dict(os.environ, TROUPE_PYTHON=peer_python(), UNPACKED_IMAGES=str(folder), PYTHONPATH=str(ROOT)):
        yield


def whole_run(model: str, steps: int, folder: Path) -> Figures:
    work = [f"--model={model}", f"--steps={steps}", "--every=250"]
    with same_ground(folder):
        ours = outcome(run(CLASSIFY, folder / "run", "--", *work))
        tries = {
            "the plain loop": [_plain_loop(folder, threads, CLASSIFY, *work) for threads in THREAD_COUNTS],
            "Lightning": [peer("lightning_loop", folder, *work, "--threads", threads) for threads in THREAD_COUNTS],
        }
    figures = {"troupe, s": ours["seconds"]}
    for name, found in tries.items():
        best = min(found, key=lambda one: one["seconds"])
        check_same_work(name, ours, best)
        figures |= {f"{name}, s": best["seconds"], f"times as fast as {name}": best["seconds"] / ours["seconds"]}
    return figures


def gpt(folder: Path) -> Figures:
    script, work = ROOT / "examples/scripts/gpt.py", ["--steps=1000", "--checkpoint-every=250"]
    with same_ground(folder):
        ours = run(script, folder / "run", "--", *work)
        tries = [_plain_loop(folder, threads, script, *work) for threads in THREAD_COUNTS]
    best, losses = min(tries, key=lambda one: one["seconds"]), [e["metrics"]["loss"] for e in ours.events("eval_done")]
    if best["evaluations"] != len(losses) or abs(best["loss"] - losses[-1]) > 0.05:
        raise RuntimeError(f"troupe and the plain loop have not done the same work: {losses} against {best}")
    return {
        "troupe, s": ours.seconds,
        "the plain loop, s": best["seconds"],
        "times as fast as the plain loop": best["seconds"] / ours.seconds,
    }


def sweep(folder: Path) -> Figures:
    """The peers score a trial where they trained it, as an inline evaler does. Ray has another PyTorch."""
    rates, steps = np.geomspace(1e-4, 1e-2, 32).tolist(), 200
    space, work = f"--set=sweep.space={{'task.params.rate' = {rates}}}", ["--steps", steps, "--rates", *rates]

    def ours(name: str, python: str, inline: str) -> Finished:
        sets = [space, f"--set=task.python={python}", f"--set=evaler.valid.inline={inline}"]
        return run(CLASSIFY, folder / name, "--slots=2", *sets, "--", f"--steps={steps}")

    peers = {
        "Optuna": ("optuna_sweep", [peer_python()]),
        "Ray Tune": ("ray_sweep", [*WITH_LOOPBACK_ALONE, peer_python("RAY_PYTHON", "ray.tune")]),
    }
    with same_ground(folder):
        figures = {"troupe with evalers in processes of their own, s": ours("apart", peer_python(), "false").seconds}
        for name, (module, python) in peers.items():
            done, theirs = ours(module, python[-1], "true"), peer(module, folder, *work, python=python)
            check_same_work(name, {**outcome(done), "accuracy": statistics.mean(accuracies(done))}, theirs)
            figures |= {
                f"troupe on the PyTorch of {name}, s": done.seconds,
                f"{name}, s": theirs["seconds"],
                f"times as fast as {name}": theirs["seconds"] / done.seconds,
            }
    return figures


def _plain_loop(folder: Path, threads: int, script: Path, *arguments: str) -> Figures:
    (own := folder / f"plain-{threads}").mkdir()
    started = time.time()
    found = figures_from(*plainly(threads, f"PLAIN_FOLDER={own}"), peer_python(), script, *arguments)
    return {**found, "seconds": time.time() - started}
