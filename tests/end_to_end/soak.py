"""Kills the processes of a script, of replicas and of a sweep, run after run. `./dev soak` runs it."""

import collections
import contextlib
import itertools
import os
import random
import signal
import time

import pytest
from harness import PATIENCE_SECS, Watch, is_gone, living_descendants
from test_script_chaos import SCRIPT
from test_script_replicas import SCRIPT as REPLICATED
from test_script_replicas import SETS as ON_REPLICAS

KILLS = int(os.environ.get("TROUPE_KILLS", "1000"))
SEED = int(os.environ.get("TROUPE_CHAOS_SEED", "0"))
# A new worker takes seconds to import PyTorch, and a new script takes none.
ODDS = {"trainer": 70, "scorer": 25, "worker": 3, "coordinator": 2}
# Each kill in a row doubles the wait for the restart.
MOST_IN_A_ROW = 5
STUBBORN = ["recovery={max_trials=1000, max_restarts=1000}", "checkpoint.keep=2"]
RATED = SCRIPT.replace("AdamW(model.parameters())", 'AdamW(model.parameters(), float(sys.argv[1].split("=")[1]))')
SWEPT = ["train={max_steps=300, log_every=5}", "sweep.space={'task.params.rate'=[1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2]}"]
# Each one's script, config, slots and share of the kills.
KINDS = {
    "script": (SCRIPT, ["train={max_steps=2000, log_every=5}", "checkpoint.every_steps=70"], 1, 0.6),
    "replicas": (REPLICATED, [*ON_REPLICAS, "train.max_epochs=20"], 3, 0.15),
    "sweep": (RATED, [*SWEPT, "checkpoint.every_steps=70"], 2, 0.25),
}


def moves_on(run):
    """Waits for a step that is logged from now on. False if the run ends first."""
    seen = len(run.events())

    def news():
        return {event["event"] for event in run.events()[seen:]} & {"progress", "run_ended"}

    with Watch(run.directory) as watch:
        return "run_ended" not in watch.until(news, run.process)


def losses_in_a_row(events, started):
    fruit = "checkpoint_saved" if started["job"] == "trainer" else "eval_done"
    own = [e for e in events if e.get("trial") == started["trial"] and e.get("job", "trainer") == started["job"]]
    since = itertools.takewhile(lambda event: event["event"] != fruit, reversed(own))
    return sum(event["event"] == "job_lost" for event in since)


def kill_one(run, victim, dice):
    """False if there was no such process."""
    events = run.events()
    latest = {(e["trial"], e["job"], e["rank"]): e for e in run.events("job_started")}.values()
    wanted = [e for e in latest if victim == "worker" or (e["job"] == "trainer") == (victim == "trainer")]
    wanted = [event for event in wanted if losses_in_a_row(events, event) < MOST_IN_A_ROW]
    if living := [event for event in wanted if event["pid"] in living_descendants()]:
        chosen = dice.choice(living)
        with contextlib.suppress(ProcessLookupError):
            os.kill(chosen["worker_pid" if victim == "worker" else "pid"], signal.SIGKILL)
            return is_gone(chosen["pid"], within=PATIENCE_SECS)
    return False


def outcomes(run):
    return [run.outcome(trial) for trial in range(run.events("run_started")[0]["trials"])]


@pytest.mark.parametrize("kind", KINDS)
def test_no_kill_changes_a_byte(scripts, kind):
    script, sets, slots, share = KINDS[kind]
    sets, slots = [*sets, "train.threads=1", *STUBBORN], f"--slots={slots}"
    calm = scripts.write(script).run(*sets)
    calm.finish(slots)
    dice, kills, seen = random.Random(SEED), collections.Counter(), collections.Counter()
    while kills.total() < share * KILLS:
        run = scripts.run(*sets).start(slots)
        while kills.total() < share * KILLS and moves_on(run):
            # Not a wait: it picks the moment, now and then after a copy to memory.
            time.sleep(dice.random() * dice.choice([0.03, 0.03, 0.03, 0.6]))
            (victim,) = dice.choices(list(ODDS), list(ODDS.values()))
            if victim != "coordinator":
                kills[victim] += kill_one(run, victim, dice)
            elif run.process.poll() is None:
                run.kill()
                assert not living_descendants(within=PATIENCE_SECS)
                kills[victim] += 1
                if run.start(slots).events("run_ended"):
                    break
            if run.events("run_ended"):
                break
        run.wait()
        assert not living_descendants()
        assert not run.events("not_exact")
        assert outcomes(run) == outcomes(calm)
        saved = {(event["trial"], event["step"]) for event in run.events("checkpoint_saved")}
        starts = {(event["trial"], event["step"]) for event in run.events("job_started", job="trainer")}
        seen.update(runs=1, rollbacks=len(run.events("rolled_back")), starts_from_memory=len(starts - saved))
    print(f"\n{kind}, seed {SEED}: killed {dict(kills)}; {dict(seen)}")
