"""troupe with its defaults against its peers with their fast settings, as whole processes, one after the other."""

import functools
import os
import statistics
import tempfile
import time
import tomllib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bench.measuring import THREAD_COUNTS, WORKLOADS, Figures, Finished, as_python_task, figures_from, output_of, run

# The two sides shuffle differently, and from one seed to the next either's accuracy moves by about 0.01.
ACCURACY_TOLERANCE = 0.02


@functools.cache
def peer_python(variable: str = "PEER_PYTHON", modules: str = "lightning, optuna") -> str:
    """Imports everything once first, so that no peer pays for a cold disk or for compiling its modules."""
    python = os.environ[variable]
    output_of("env", "-u", "PYTHONDONTWRITEBYTECODE", python, "-c", f"import torch._dynamo, {modules}")
    return python


def peer(name: str, folder: Path, *options: object, python: Sequence[str] = ()) -> Figures:
    command = [*(python or [peer_python()]), "-m", f"bench.peers.{name}"]
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        started = time.time()
        found = figures_from(*command, scratch, *options)
        return {**found, "started": started, "seconds": time.time() - started}


def check_same_work(name: str, ours: Figures, theirs: Figures) -> None:
    if ours["evaluations"] != theirs["evaluations"] or abs(ours["accuracy"] - theirs["accuracy"]) > ACCURACY_TOLERANCE:
        raise RuntimeError(f"troupe and {name} have not done the same work: {ours} against {theirs}")


def accuracies(done: Finished) -> list[float]:
    return [event["metrics"]["accuracy"] for event in done.events("eval_done")]


def outcome(done: Finished) -> Figures:
    return {"seconds": done.seconds, "accuracy": accuracies(done)[-1], "evaluations": len(accuracies(done))}


def whole_run(model: str, folder: Path) -> Figures:
    config = WORKLOADS / f"{model}.toml"
    settings = tomllib.loads(config.read_text())
    work = [
        "--model",
        model,
        "--steps",
        settings["train"]["max_steps"],
        "--every",
        settings["checkpoint"]["every_steps"],
    ]
    built_in, in_python = run(config, folder / "built-in"), run(config, folder / "python", as_python_task(model))
    saved = {event["step"]: event["time"] for event in built_in.events("checkpoint_saved")}
    delays = [event["time"] - saved[event["step"]] for event in built_in.events("eval_started")]
    figures = {"checkpoint saved to evaluation started, median, ms": 1000 * statistics.median(delays)}
    ours = {"troupe": outcome(built_in), "troupe with the peers' module": outcome(in_python)}
    for side, found in ours.items():
        figures |= {f"{side}, s": found["seconds"], f"{side}, accuracy": found["accuracy"]}
    for name, script in (("PyTorch", "pytorch_loop"), ("Lightning", "lightning_loop")):
        tries = {threads: peer(script, folder, *work, "--threads", threads) for threads in THREAD_COUNTS}
        figures |= {f"{name} with threads = {threads}, s": found["seconds"] for threads, found in tries.items()}
        best = min(tries.values(), key=lambda found: found["seconds"])
        figures[f"{name}, accuracy"] = best["accuracy"]
        for side, found in ours.items():
            for theirs in tries.values():
                check_same_work(name, found, theirs)
            figures[f"{side}, times as fast as {name}"] = best["seconds"] / found["seconds"]
    return figures


def first_step(folder: Path) -> Figures:
    done = run(WORKLOADS / "mlp.toml", folder / "run", "--set=train.max_steps=1")
    ours = done.events("progress")[0]["time"] - done.started
    tries = (peer("pytorch_loop", folder, "--steps=1", "--every=1", "--threads", count) for count in THREAD_COUNTS)
    theirs = min(found["first_step_at"] - found["started"] for found in tries)
    return {"troupe, s": ours, "PyTorch, s": theirs, "as a share of PyTorch's": ours / theirs}


def sweep(folder: Path) -> Figures:
    rates, steps = np.geomspace(1e-4, 1e-2, 32).tolist(), 200
    ours = run(
        WORKLOADS / "mlp.toml",
        folder / "run",
        "--slots=2",
        f"--set=train.max_steps={steps}",
        f"--set=sweep.space={{'optimizer.learning_rate' = {rates}}}",
    )
    mean = statistics.mean(accuracies(ours))
    theirs = peer("optuna_sweep", folder, "--steps", steps, "--rates", *rates)
    check_same_work("Optuna", {**outcome(ours), "accuracy": mean}, theirs)
    return {
        "troupe, s": ours.seconds,
        "troupe, mean accuracy": mean,
        "Optuna, s": theirs["seconds"],
        "Optuna, mean accuracy": theirs["accuracy"],
        "times as fast as Optuna": theirs["seconds"] / ours.seconds,
    }


def stall(folder: Path) -> Figures:
    generator = np.random.default_rng(0)
    np.save(folder / "x.npy", generator.random((8, 2048), np.float32))
    np.save(folder / "y.npy", generator.random((8, 2048), np.float32))
    config = folder / "stall.toml"
    config.write_bytes((WORKLOADS / "stall.toml").read_bytes())
    first, *later = (event["stall_ms"] for event in run(config, folder / "run").events("checkpoint_saved"))
    tries = [peer("saving", folder, "--threads", threads) for threads in THREAD_COUNTS]
    best = {way: min(found[way] for found in tries) for way in ("copy", "save", "async_save")}
    return {
        "troupe, ms": statistics.median(later),
        "troupe at step 0, when it makes its buffer, ms": first,
        "a plain copy into a kept buffer, ms": best["copy"],
        "torch.save, ms": best["save"],
        "async_save, ms": best["async_save"],
        "times as long as the copy": statistics.median(later) / best["copy"],
    }
