"""Figures of whole runs, read from their journals."""

import os
import signal
import time
from pathlib import Path

from bench.measuring import ROOT, WORKLOADS, Figures, as_python_task, endless_run, journal, output_of, run


def quickstart(folder: Path) -> Figures:
    done = run(ROOT / "configs/fashion_mnist.toml", folder / "run")
    best = done.events("trial_ended")[0]["best"]["step"]
    (result,) = (e for e in done.events("eval_done") if (e["job"], e["step"]) == ("evaler.test", best))
    return {
        "whole run, s": done.seconds,
        "test accuracy of the best checkpoint": result["metrics"]["accuracy"],
    }


def restart(folder: Path) -> Figures:
    directory = folder / "run"
    with endless_run(WORKLOADS / "mlp.toml", directory, "--set=train.log_every=10") as running:
        running.wait_for("eval_done", 500)
        killed = time.time()
        os.kill(running.trainer_pid(), signal.SIGKILL)
        running.wait_for("eval_done", 1000)
    again = journal(directory, "job_started")[-1]["seq"]
    first = next(event for event in journal(directory, "progress") if event["seq"] > again)
    return {"SIGKILL of the trainer to ten steps trained again, s": first["time"] - killed}


def python_task(folder: Path) -> Figures:
    built_in = run(WORKLOADS / "mlp.toml", folder / "built_in").steps_per_second()
    in_python = run(WORKLOADS / "mlp.toml", folder / "python", as_python_task("mlp")).steps_per_second()
    return {"built-in MLP, steps/s": built_in, "as a Python module, steps/s": in_python, "ratio": in_python / built_in}


def pronunciation(folder: Path) -> Figures:
    example = ROOT / "examples/pronunciation"
    output_of(example / "prepare")
    done = run(example / "pronunciation.toml", folder / "run")
    metrics = done.events("decode_done")[-1]["metrics"]
    return {
        "whole run, s": done.seconds,
        "phoneme error rate at the last step": metrics["token_error_rate"],
        "word error rate at the last step": metrics["sequence_error_rate"],
    }
