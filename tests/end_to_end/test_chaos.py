"""SIGKILLs real processes at random moments. TROUPE_KILLS=100 is the full run; TROUPE_CHAOS_SEED picks the victims."""

import contextlib
import os
import random
import signal
import time

import numpy as np
from harness import Watch, is_gone

KILLS = int(os.environ.get("TROUPE_KILLS", "15"))
SEED = int(os.environ.get("TROUPE_CHAOS_SEED", "0"))
JOBS = ["trainer", "evaler.test", "decoder.test"]
EVERY = 10
HIDDEN = 2048
TENSOR_BYTES = 3 * 4 * 512 * HIDDEN  # The first layer and Adam's two averages: less than a whole checkpoint.


def kill_the_trainer_in_a_write(run):
    """Returns whether it was caught with a checkpoint half written."""
    folder = run.directory / "trials/0/checkpoints"
    attempt = run.events("job_started", job="trainer")[-1]
    suffix = f".attempt-{attempt['attempt']}.partial"

    def half_written():
        with contextlib.suppress(FileNotFoundError):
            return [
                file for file in os.scandir(folder) if file.name.endswith(suffix) and file.stat().st_size < TENSOR_BYTES
            ]
        return []

    with Watch(folder) as watch:
        watch.until(half_written, run.process)
    # Otherwise the coordinator would clear the file away before it could be looked at.
    os.kill(run.process.pid, signal.SIGSTOP)
    os.kill(attempt["pid"], signal.SIGKILL)  # The write takes milliseconds, so the journal is read afterwards.
    run.seen = len(run.events())
    assert is_gone(attempt["pid"], within=30)
    caught = bool(half_written())
    run.process.send_signal(signal.SIGCONT)
    return caught


def test_a_run_that_is_killed_again_and_again_ends_as_an_undisturbed_one(project):
    generator = np.random.default_rng(0)
    # The labels are noise, so validation stops improving; one training row is NaN, so each epoch has a rollback.
    x = generator.standard_normal((2000, 512), dtype=np.float32)
    project.save(tx=x[:300].copy(), ty=generator.integers(0, 10, 300), y=generator.integers(0, 10, 2000))
    x[1234] = np.nan
    project.save(x=x)
    stop = EVERY * (10 + 4 * KILLS)
    run = project.run(
        "data.train.allow_non_finite=true",
        "data.test={inputs='tx.npy', targets='ty.npy'}",
        f"task={{hidden=[{HIDDEN}], dropout=0.3}}",
        f"train.max_steps={2 * stop}",
        f"checkpoint={{every_steps={EVERY}, every_secs=0.5, keep=2}}",
        f"early_stop={{window={3 * EVERY}, min_steps={stop}}}",
        "recovery={max_trials=1000, max_restarts=1000}",
        "evaler.test.max_backlog=1",
        "decoder.test.max_backlog=1",
    ).start()

    dice = random.Random(SEED)
    tally = dict.fromkeys([*JOBS, "coordinator", "after progress", "in a write"], 0)
    furthest = 0
    for kill in range(KILLS):
        run.await_jobs(JOBS)
        if kill == KILLS // 2:
            run.process.terminate()
            run.wait(143)
            run.start().await_jobs(JOBS)
        if dice.random() < 0.8:
            run.next("checkpoint_saved", lambda event, past=furthest: event["step"] > past)
        victim = [*JOBS, "coordinator"][kill] if kill < 4 else dice.choice([*JOBS, "coordinator"])
        in_a_write = kill >= 4 and tally["in a write"] < (kill + 4) // 8
        victim = "trainer" if in_a_write else victim
        pid = run.pid_of(victim) if victim in JOBS else None
        if in_a_write:
            tally["in a write"] += kill_the_trainer_in_a_write(run)
        else:
            time.sleep(dice.random() * 0.03)  # Not a wait: it picks the moment.
            if pid:
                run.signal(victim)
            else:
                run.kill()
                run.start()
        assert not pid or is_gone(pid, within=30)
        tally[victim] += 1
        reached = max(run.steps("checkpoint_saved"), default=0)
        tally["after progress"] += reached > furthest
        furthest = reached
    run.wait()

    print(f"seed {SEED}: {tally}, {len(run.events('rolled_back'))} rollbacks")
    assert tally["after progress"] >= KILLS / 2
    assert tally["in a write"] >= KILLS // 10
    assert run.events("rolled_back")
    twin = project.twin(run)
    (ended,), (expected,) = run.events("trial_ended"), twin.events("trial_ended")
    assert (ended["outcome"], ended["step"], ended["best"]) == ("early_stopped", expected["step"], expected["best"])
    assert run.weights() == twin.weights()
    assert run.weights("best") == twin.weights("best")
    for name in ("eval_done", "decode_done"):
        assert [step for step in run.steps(name) if step <= ended["step"]] == [*range(EVERY, ended["step"] + 1, EVERY)]
    assert run.files().keys() == twin.files().keys()
    assert not run.living_workers()
