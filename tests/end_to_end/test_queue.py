"""Runs that share a machine's slots."""

import collections
import itertools
import json
import os
import random
import signal
from pathlib import Path

import pytest
from harness import PATIENCE_SECS, Run, is_gone, troupe
from test_gpu_rules import with_gpus

ENDLESS = "train.max_steps=100000000"


@pytest.fixture(autouse=True)
def own_queue(tmp_path, monkeypatch):
    monkeypatch.setenv("TROUPE_QUEUE_DIR", str(tmp_path / "queue"))
    monkeypatch.setenv("TROUPE_QUEUE_SLOTS", "2")


def queue():
    listed = json.loads(troupe("queue", "--json").stdout)
    return [[(Path(one["dir"]).name, one["slots"]) for one in listed[state]] for state in ("running", "waiting")]


def tenancies(run):
    """Who held which slots, from when until its trial's last event under that command."""
    found, held = [], {}
    for event in run.events():
        if event["event"] == "run_started":
            held = {}
        elif event["event"] == "slots_taken":
            found.append(held.setdefault(event["trial"], {"slots": event["slots"], "from": event["time"]}))
        if event.get("trial") in held:
            held[event["trial"]]["to"] = event["time"]
    return found


def waits(run):
    """From when a command first said that it waits, to when it got its slots."""
    found, since = [], None
    for event in run.events():
        if event["event"] == "queue_waiting":
            since = since or event["time"]
        elif event["event"] == "slots_taken" and since:
            found.append((since, event["time"]))
        if event["event"] in ("slots_taken", "run_started"):
            since = None
    return found


@pytest.mark.soak
def test_twenty_runs_take_turns_at_two_slots_through_kills(project):
    kinds = [[], [], ["sweep.space.seed=[1, 2, 3]"], ["train.replicas=2"]]
    runs = [project.run("train.max_steps=300", "checkpoint.every_steps=100", *kinds[n % 4]) for n in range(20)]
    draw = random.Random(0)
    for run in runs:
        run.start("--queue").next("run_started")
    for run in draw.sample(runs, 8):
        # Some wait, some train, and some have ended.
        if draw.random() < 0.5:
            run.ever("slots_taken")
        run.kill()
        run.start("--queue")
    for run in runs:
        run.wait()
    assert queue() == [[], []]

    for first, kind in enumerate(kinds):
        alone, trials = project.twin(runs[first]), range(3 if "sweep" in str(kind) else 1)
        for run in runs[first::4]:
            assert [run.weights(trial=trial) for trial in trials] == [alone.weights(trial=trial) for trial in trials]
    by_slot = collections.defaultdict(list)
    for tenancy in itertools.chain(*map(tenancies, runs)):
        for slot in tenancy["slots"]:
            by_slot[slot].append((tenancy["from"], tenancy["to"]))
    assert by_slot.keys() == {"cpu-0", "cpu-1"}
    for spans in by_slot.values():
        assert all(before[1] <= after[0] for before, after in itertools.pairwise(sorted(spans)))
    # Two that are served together may say so in either order.
    all_waits = list(itertools.chain(*map(waits, runs)))
    assert len(all_waits) >= 10
    for since, served in all_waits:
        assert sum(since < later and sooner < served for later, sooner in all_waits) <= 2


def test_replicas_are_not_overtaken_and_a_dead_runs_slot_is_free(project):
    holder, pair, late = project.run(ENDLESS), project.run("train.replicas=2"), project.run()
    holder.start("--queue").next("progress")
    assert str(holder.directory) in pair.start("--queue").next("queue_waiting")["reason"]
    assert "1 ahead" in late.start("--queue").next("queue_waiting")["reason"]
    assert queue() == [[("run0", ["cpu-0"])], [("run1", []), ("run2", [])]]
    assert "waiting for 2 of 2 slots" in troupe("status", pair.directory).stdout

    troupe("stop", late.directory)
    late.wait(143)
    assert queue()[1] == [("run1", [])]
    holder.kill()
    pair.wait()
    assert pair.events("slots_taken")[0]["slots"] == ["cpu-0", "cpu-1"]
    assert "the queue has 2" in project.run("train.replicas=4").finish("--queue", status=2).stderr


def test_a_detached_run_is_checked_and_then_trains_the_code_that_was_queued_on_its_own_gpu(scripts):
    scripts.write("""
        for step, _ in troupe.steps(state={"model": nn.Linear(1, 1)}, max_steps=1):
            (troupe.job.dir / "seen").write_text("old " + os.environ["CUDA_VISIBLE_DEVICES"])
            puppet.meet(step, {})
            step.log(loss=1)
        """)
    scripts.environment |= with_gpus("A100", "A100")
    del scripts.environment["TROUPE_QUEUE_SLOTS"]
    holders = [scripts.run().set_gates("kill-1") for _ in range(2)]
    for holder in holders:
        holder.start("--queue").reach("kill-1")
    detached = Run("train.py", scripts.folder / "detached")
    options = {"cwd": scripts.source, "env": scripts.environment}
    assert "no such key" in troupe(*detached.arguments("--detach", "--set=nonsense=1"), status=2, **options).stderr
    assert "coordinator.log" in troupe(*detached.arguments("--queue", "--detach"), **options).stderr
    pid = detached.events("run_started")[0]["pid"]
    try:
        assert os.getsid(pid) == pid
        scripts.edit('"old "', '"new "')
        holders[1].kill()
        assert is_gone(pid, within=PATIENCE_SECS)
    finally:
        if not is_gone(pid):
            os.kill(pid, signal.SIGKILL)
    assert "completed" in (detached.directory / "coordinator.log").read_text()
    first, second, third = ((run.directory / "trials/0/files/seen").read_text() for run in (*holders, detached))
    assert (first, second) == ("old 0", third)
    assert third == "old 1"
