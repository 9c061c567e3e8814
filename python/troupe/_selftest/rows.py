"""The rows of the self-test's table, and what each has to show."""

import multiprocessing
import statistics
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from . import machine
from .machine import Machine
from .runs import Runs, Trial

Answer = TypeVar("Answer")

_SHORT = {"train.max_steps": 16, "checkpoint.every_steps": 4, "train.log_every": 4}
_KILLS, _BAD_STEP = 2, 10
_TIMED_SECS = 3
_LOGS_A_CHECKPOINT = 2


@dataclass(frozen=True)
class Row:
    name: str
    outcome: Literal["passed", "FAILED", "measured", "skipped"]
    detail: str


def apart(function: Callable[..., Answer], *arguments: Any) -> Answer:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def on_one_device(runs: Runs, found: Machine) -> Iterator[Row]:
    kinds = {"fp32": "fp32", "bf16": "bf16", "fp16": "fp16", "torch.compile": "fp32+compile"}
    asserts = ["fp32+nan+assert"] if found["gpus"] else []
    cases = [*(case + end for case in kinds.values() for end in ("", "+killed")), "fp32+nan", "fp32+nan+killed"]
    trials = runs.sweep("one", cases + asserts, _SHORT)
    for name, case in kinds.items():
        backend = "" if "compile" not in case else ", by Inductor" if found["device"] == "cuda" else ", by aot_eager"
        yield _same_bytes(f"same bytes, {name}", trials[case], trials[f"{case}+killed"], backend)
    yield _rolled_back("rollback", trials["fp32+nan"], trials["fp32+nan+killed"])
    name = "rollback after a device-side assert"
    yield _rolled_back(name, trials["fp32+nan"], trials[asserts[0]]) if asserts else Row(name, "skipped", "needs a GPU")


def on_replicas(runs: Runs, found: Machine, replicas: int | None, listen: str) -> Iterator[Row]:
    count = replicas or (found["gpus"] if found["gpus"] else 2)
    lacks = {"DDP": "", "FSDP2": "" if found["has_fsdp2"] else "needs PyTorch 2.6"}
    if count < 2:
        lacks = dict.fromkeys(lacks, "needs two GPUs")
    cases = [f"fp32+{name.lower()}{end}" for name, lack in lacks.items() if not lack for end in ("", "+killed")]
    trials = runs.sweep("replicas", cases, {**_SHORT, "train.replicas": count}, listen) if cases else {}
    for name, lack in lacks.items():
        if lack:
            yield Row(f"same bytes, {name}", "skipped", lack)
            continue
        calm, killed = (trials[f"fp32+{name.lower()}{end}"] for end in ("", "+killed"))
        nodes = {event["node"] for event in calm.events("job_started") if event["job"] == "trainer"}
        where = f", with {count} ranks" + (f" on {len(nodes)} nodes" if len(nodes) > 1 else "")
        yield _same_bytes(f"same bytes, {name}", calm, killed, where)


def costs(runs: Runs, found: Machine, preloads: list[str], size: str) -> Iterator[Row]:
    """A large model's checkpoints are further apart, and it has an evaler too."""
    is_bf16, label = found["device"] == "cuda", ", large model" if size == "large" else ""
    names = [name + label for name in ("checkpoint's stall", "troupe's cost", "determinism's cost")]
    if size == "large" and not found["gpus"]:
        yield from (Row(name, "skipped", "needs a GPU") for name in names)
        return
    try:
        usual, strict = (apart(machine.step_secs, preloads, size, is_bf16, one, _TIMED_SECS) for one in (False, True))
    except Exception as error:
        yield from (Row(name, "FAILED", f"without troupe: {type(error).__name__}: {error}") for name in names)
        return
    logs = max(1, round((10 if size == "large" else 0.5) / strict))
    keys = {"train.log_every": logs, "checkpoint.every_steps": _LOGS_A_CHECKPOINT * logs}
    trial = runs.alone(f"{'bf16' if is_bf16 else 'fp32'}+timed", size, {**keys, "train.max_steps": 8 * logs})
    if fault := trial.fault():
        yield from (Row(name, "FAILED", fault) for name in names[:2])
    else:
        saves = [event for event in trial.events("checkpoint_saved") if event["step"]]
        stall, mebibytes = statistics.median(one["stall_ms"] for one in saves), _bytes_of(saves[-1]) / 2**20
        yield Row(names[0], "measured", f"{stall:.1f} ms for {mebibytes:,.0f} MiB")
        # From the first checkpoint on, which leaves out the warm-up.
        first, *_, last = trial.events("progress")[_LOGS_A_CHECKPOINT - 1 :]
        secs = (last["time"] - first["time"]) / (last["step"] - first["step"])
        every = f"with a checkpoint every {_LOGS_A_CHECKPOINT * logs} steps"
        yield Row(names[1], "measured", f"{_beside(secs, strict)} in a plain loop, {every}")
    yield Row(names[2], "measured", f"{_beside(strict, usual)} with the usual kernels")


def _same_bytes(name: str, calm: Trial, killed: Trial, detail: str) -> Row:
    fault = calm.fault() or killed.fault() or _difference(calm, killed)
    losses, kills = list(calm.results().values()), len(killed.events("job_lost"))
    if not fault and (calm.events("job_lost") or kills != _KILLS):
        fault = f"{kills} jobs were lost for {_KILLS} kills, and {len(calm.events('job_lost'))} with none"
    if not fault and not losses[-1] < losses[0]:
        fault = "the model has learned nothing"
    return Row(name, "FAILED", fault) if fault else Row(name, "passed", f"after {kills} kills{detail}")


def _rolled_back(name: str, one: Trial, other: Trial) -> Row:
    fault = one.fault() or other.fault() or _difference(one, other)
    steps = [[event["from_step"] for event in trial.events("rolled_back")] for trial in (one, other)]
    if not fault and steps != [[_BAD_STEP]] * 2:
        fault = f"the rollbacks were from the steps {steps[0]} and {steps[1]}, for a NaN in step {_BAD_STEP}"
    return Row(name, "FAILED", fault) if fault else Row(name, "passed", f"a NaN in step {_BAD_STEP} cost one batch")


def _difference(one: Trial, other: Trial) -> str:
    if one.weights() != other.weights():
        return "the final weights differ"
    return "" if one.results() == other.results() else "the evaler's results differ"


def _bytes_of(saved: dict[str, Any]) -> int:
    return sum(file["bytes"] for file in saved["files"])


def _beside(secs: float, other: float) -> str:
    return f"{secs / other - 1:+.1%}: {1000 * secs:.2f} ms a step, against {1000 * other:.2f} ms"
