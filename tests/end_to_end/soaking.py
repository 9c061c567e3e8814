"""Kills a run's processes at random moments, for test_soak.py."""

import collections
import contextlib
import itertools
import json
import os
import shutil
import signal
import time

from harness import PATIENCE_SECS, Watch, is_gone, living_descendants

# A new coordinator takes seconds to import PyTorch, and a new script takes none.
ODDS = {"trainer": 70, "scorer": 25, "worker": 3, "coordinator": 2}
# Each kill in a row doubles the wait for the restart.
MOST_IN_A_ROW = 5


def moves_on(run):
    """Waits for a step that is logged from now on. False if the run ends first."""
    seen = len(run.events())

    def news():
        return {event["event"] for event in run.events()[seen:]} & {"progress", "run_ended"}

    if run.events("run_ended"):
        return False
    with Watch(run.directory) as watch:
        return "run_ended" not in watch.until(news, run.process)


def losses_in_a_row(events, started):
    fruit = "checkpoint_saved" if started["job"] == "trainer" else "eval_done"
    own = [e for e in events if e.get("trial") == started["trial"] and e.get("job", "trainer") == started["job"]]
    since = itertools.takewhile(lambda event: event["event"] != fruit, reversed(own))
    return sum(event["event"] == "job_lost" for event in since)


def kill_job(run, victim, dice):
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


def kill_command(run, start, wipes):
    """With `wipes`, the disk goes too, once the store has a step to go on from."""
    if run.process.poll() is not None:
        return False
    if wipes and not json.loads((run.directory / "store.json").read_text())["steps"].get("0"):
        return False
    run.kill()
    assert not living_descendants(within=PATIENCE_SECS)
    if wipes:
        shutil.rmtree(run.directory)
        run.errors.unlink()
        run._events, run._offset = [], 0
    start()
    if wipes:
        run.says("fetched the run")
    return True


def torment(run, start, dice, most, odds=ODDS):
    """Lets the run end after that many kills. Returns their number by victim."""
    kills = collections.Counter()
    start()
    while kills.total() < most and moves_on(run):
        # Not a wait: it picks the moment, now and then after a copy to memory.
        time.sleep(dice.random() * dice.choice([0.03, 0.03, 0.03, 0.6]))
        (victim,) = dice.choices(list(odds), list(odds.values()))
        if victim in ("coordinator", "machine"):
            kills[victim] += kill_command(run, start, wipes=victim == "machine")
        else:
            kills[victim] += kill_job(run, victim, dice)
    run.wait()
    assert not living_descendants()
    assert not run.events("not_exact")
    return +kills
