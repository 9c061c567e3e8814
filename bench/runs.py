"""Figures of whole runs, read from their journals."""

import os
import signal
import statistics
import subprocess
import time
from pathlib import Path

from bench.measuring import ROOT, WORKLOADS, Figures, journal, run, run_command


def quickstart(folder: Path) -> Figures:
    done = run(ROOT / "configs/fashion_mnist.toml", folder / "run")
    saved = {event["step"]: event["time"] for event in done.events("checkpoint_saved")}
    delays = [event["time"] - saved[event["step"]] for event in done.events("eval_started")]
    best = done.events("trial_ended")[0]["best"]["step"]
    (result,) = (e for e in done.events("eval_done") if (e["job"], e["step"]) == ("evaler.test", best))
    return {
        "whole run, s": done.seconds,
        "test accuracy of the best checkpoint": result["metrics"]["accuracy"],
        "checkpoint saved to evaluation started, median, ms": 1000 * statistics.median(delays),
    }


def restart(folder: Path) -> Figures:
    directory = folder / "run"
    command = run_command(WORKLOADS / "mlp.toml", directory, "--set=train.log_every=10", "--set=train.max_steps=1500")
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as coordinator:
        while len(journal(directory, "eval_done")) < 2 and coordinator.poll() is None:
            time.sleep(0.05)
        (trainer,) = (event for event in journal(directory, "job_started") if event["job"] == "trainer")
        killed = time.time()
        os.kill(trainer["pid"], signal.SIGKILL)
    again = journal(directory, "job_started")[-1]["seq"]
    first = next(event for event in journal(directory, "progress") if event["seq"] > again)
    return {"SIGKILL of the trainer to ten steps trained again, s": first["time"] - killed}


def python_task(folder: Path) -> Figures:
    module = "--set=task={kind='python', file='mlp.py', class='Net', loss='cross_entropy'}"
    built_in = run(WORKLOADS / "mlp.toml", folder / "built_in").steps_per_second()
    in_python = run(WORKLOADS / "mlp.toml", folder / "python", module).steps_per_second()
    return {"built-in MLP, steps/s": built_in, "as a Python module, steps/s": in_python, "ratio": in_python / built_in}


def pronunciation(folder: Path) -> Figures:
    example = ROOT / "examples/pronunciation"
    subprocess.run([example / "prepare"], check=True)
    done = run(example / "pronunciation.toml", folder / "run")
    metrics = done.events("decode_done")[-1]["metrics"]
    return {
        "whole run, s": done.seconds,
        "phoneme error rate at the last step": metrics["token_error_rate"],
        "word error rate at the last step": metrics["sequence_error_rate"],
    }
