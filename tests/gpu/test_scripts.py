"""Recovery, rollback and evaluation of `small.py`. `tests/gpu/run` runs this."""

import json
import os
import subprocess
from pathlib import Path

import pytest

ON_GPU = os.environ.get("CUDA_VISIBLE_DEVICES") != ""
KINDS = ["compile", "float32", "bfloat16", "float16"]
CASES = [*KINDS, *(f"{kind}+kill" for kind in KINDS), "nan", "nan+at_once", "assert+nan", "assert+nan+at_once"]


class Trial:
    def __init__(self, directory, number, output):
        journal = map(json.loads, (directory / "events.jsonl").read_text().splitlines())
        self.journal = [event for event in journal if event.get("trial") == number]
        assert [event["outcome"] for event in self.events("trial_ended")] == ["completed"], (
            self.events("job_lost") or output
        )
        self.weights = (directory / f"trials/{number}/exports/final/model.safetensors").read_bytes()
        self.results = {event["step"]: event["metrics"] for event in self.events("eval_done")}
        self.rollbacks = [(e["from_step"], e["to_step"], e["next_batch"]) for e in self.events("rolled_back")]
        self.trainers = [event["pid"] for event in self.events("job_started") if event["job"] == "trainer"]

    def events(self, name):
        return [event for event in self.journal if event["event"] == name]

    def logged(self, name):
        return [event["metrics"][name] for event in self.events("progress")]


def run(folder, *flags):
    command = ["troupe", "run", Path(__file__).with_name("small.py"), "--dir=run", "--set=train.log_every=5", *flags]
    done = subprocess.run([*command, "--set=train.threads=1"], cwd=folder, capture_output=True, text=True)
    assert (folder / "run/events.jsonl").exists(), done.stderr
    return lambda number: Trial(folder / "run", number, done.stderr)


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    """The cases are the trials of one sweep, whose workers import PyTorch once."""
    sweep = f'--set=sweep={{max_failed_trials={len(CASES)}, space={{"task.params.case"={CASES}}}}}'
    numbered = run(tmp_path_factory.mktemp("cases"), sweep, f"--slots={4 if ON_GPU else 1}")
    return lambda case: numbered(CASES.index(case))


@pytest.mark.parametrize("kind", KINDS)
def test_a_killed_script_ends_with_the_same_bytes(trial, kind):
    calm, killed = trial(kind), trial(f"{kind}+kill")
    assert (len(calm.trainers), len(killed.trainers)) == (1, 3)
    assert (killed.weights, killed.results) == (calm.weights, calm.results)
    assert calm.results[40]["loss"] < 0.8 * calm.results[10]["loss"]
    assert calm.rollbacks + killed.events("not_exact") + killed.events("job_warned") == []


def test_each_precision_is_its_own_and_an_overflow_in_fp16_is_no_bad_step(trial):
    assert len({trial(kind).weights for kind in ("float32", "bfloat16", "float16")}) == 3
    assert min(trial("float16").logged("scale")) < 2**22
    assert trial("float16").rollbacks == []


def test_a_nan_is_rolled_back_in_the_same_process_however_late_it_is_read(trial):
    late, at_once = trial("nan"), trial("nan+at_once")
    assert late.rollbacks == at_once.rollbacks == [(22, 20, 22)]
    assert (len(late.trainers), late.weights) == (1, at_once.weights)


def test_a_device_side_assert_is_rolled_back_in_a_new_process(trial):
    """binary_cross_entropy asserts in the step after the NaN, and then nothing on the GPU can be read."""
    asserted, at_once = trial("assert+nan"), trial("assert+nan+at_once")
    assert asserted.rollbacks == at_once.rollbacks == [(22, 20, 22)]
    assert (len(set(asserted.trainers)) > 1, len(at_once.trainers)) == (True, 1)
    assert asserted.weights == at_once.weights


def test_an_evaler_shares_the_trainers_gpu_beside_it_or_inline(trial, tmp_path):
    beside, inline = trial("float32"), run(tmp_path, "--set=evaler.valid.inline=true")(0)
    (evaler,) = (event["pid"] for event in beside.events("job_started") if event["job"] == "evaler.valid")
    assert evaler not in beside.trainers
    assert sorted(beside.results) == [10, 20, 30, 40]
    (gpu,) = {*beside.logged("gpu"), *(result["gpu"] for result in beside.results.values())}
    assert (gpu >= 0) == ON_GPU
    assert (beside.weights, beside.results) == (inline.weights, inline.results)
