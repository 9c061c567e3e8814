"""Kills the processes of each kind of script, run after run. `./dev soak` runs it."""

import collections
import itertools
import os
import random
from functools import partial

import pytest
from framework_harness import Place
from harness import Run
from soaking import ODDS, torment
from test_script_chaos import SCRIPT
from test_script_replicas import SCRIPT as REPLICATED
from test_script_replicas import SETS as ON_REPLICAS

pytestmark = pytest.mark.soak
KILLS = int(os.environ.get("TROUPE_KILLS", "1000"))
SEED = int(os.environ.get("TROUPE_CHAOS_SEED", "0"))
STUBBORN = ["train.threads=1", "recovery={max_trials=1000, max_restarts=1000}", "checkpoint.keep=2"]
# None of this is in `state`, and all of it shapes the weights.
CARRYING = SCRIPT.replace(
    "@troupe.evaler",
    """
import collections, copy
teacher, recent, baseline, dice = copy.deepcopy(model).eval(), collections.deque(maxlen=7), 0.0, random.Random(1)
unlabelled = troupe.cycle(DataLoader(torch.randn(100, 128), 8, shuffle=True))

@troupe.evaler""",
).replace(
    "    optimizer.zero_grad()",
    """\
    more = next(unlabelled)
    recent.append(more.mean(0))
    baseline = 0.9 * baseline + 0.1 * dice.random()
    loss = loss + baseline * (model(more + sum(recent)) - teacher(more).detach()).square().mean()
    with torch.no_grad():
        for slow, fast in zip(teacher.parameters(), model.parameters()):
            slow.lerp_(fast, 0.05)
    optimizer.zero_grad()""",
)
RATED = SCRIPT.replace("AdamW(model.parameters())", 'AdamW(model.parameters(), float(sys.argv[1].split("=")[1]))')
LONG = ["train={max_steps=1500, log_every=5}", "checkpoint.every_steps=70"]
SWEPT = [*LONG, "train.max_steps=300", "sweep.space={'task.params.rate'=[1e-4, 1e-3, 3e-3, 3e-2]}"]
# Each one's script, config, slots and share of the kills.
KINDS = {
    "carried": (CARRYING, LONG, 1, 0.35),
    "replicas": (REPLICATED, [*ON_REPLICAS, "train.max_epochs=20"], 3, 0.15),
    "sweep": (RATED, SWEPT, 2, 0.1),
    "store": (CARRYING, LONG, 1, 0.15),
}
FRAMEWORKS = {"lightning_awkward": 0.125, "hugging_face_awkward": 0.125}


def outcomes(run):
    return [run.outcome(trial) for trial in range(run.events("run_started")[0]["trials"])]


def soak(name, share, suffer_one_run):
    dice, kills, seen = random.Random(SEED), collections.Counter(), collections.Counter()
    while (left := share * KILLS - kills.total()) > 0:
        run, more = suffer_one_run(dice, left)
        kills += more
        saved = {(event["trial"], event["step"]) for event in run.events("checkpoint_saved")}
        starts = {(event["trial"], event["step"]) for event in run.events("job_started", job="trainer")}
        seen.update(runs=1, rollbacks=len(run.events("rolled_back")), starts_from_memory=len(starts - saved))
    print(f"{name}, seed {SEED}: killed {dict(kills)}; {dict(seen)}")
    return kills


@pytest.mark.parametrize("kind", KINDS)
def test_no_kill_changes_a_byte(scripts, kind):
    script, sets, slots, share = KINDS[kind]
    sets, slots = [*sets, *STUBBORN], f"--slots={slots}"
    calm = scripts.write(script).run(*sets)
    calm.finish(slots)
    is_stored = kind == "store"

    def suffer_one_run(dice, most):
        run = scripts.run(*sets, *[f"store=file://{scripts.folder}/store{len(scripts.runs)}"] * is_stored)
        kills = torment(run, partial(run.start, slots), dice, most, ODDS | {"machine": 25 * is_stored})
        assert outcomes(run) == outcomes(calm)
        return run, kills

    assert bool(soak(kind, share, suffer_one_run)["machine"]) == is_stored


@pytest.mark.parametrize("script", FRAMEWORKS)
def test_no_kill_parts_a_frameworks_script_from_plain_python(tmp_path, script):
    arguments, numbers = "--epochs=40 --does=patient", itertools.count()
    plain = Place(tmp_path / "plain", script, arguments).python()

    def suffer_one_run(dice, most):
        place = Place(tmp_path / f"place{next(numbers)}", script, arguments)
        run = Run(place.script, place.folder.with_suffix(".run"), "train.log_every=1", *STUBBORN)
        start = partial(run.start, "--", *place.arguments, cwd=place.folder, env=place.variables)
        try:
            kills = torment(run, start, dice, most, ODDS | {"scorer": 0})
        finally:
            run.kill()
        assert (place.result(), place.files()) == (plain.result(), plain.files())
        return run, kills

    soak(script, FRAMEWORKS[script], suffer_one_run)
