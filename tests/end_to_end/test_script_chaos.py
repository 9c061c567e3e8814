"""test_chaos.py for a script. TROUPE_KILLS=100 is the full run; TROUPE_CHAOS_SEED picks the victims."""

import collections
import fcntl
import os
import random
import time

from harness import PATIENCE_SECS, living_descendants

KILLS = int(os.environ.get("TROUPE_KILLS", "15"))
SEED = int(os.environ.get("TROUPE_CHAOS_SEED", "0"))
JOBS = ["trainer", "evaler.valid"]
# A new worker takes seconds to import PyTorch, and a new script takes none.
ROUND = [*JOBS * 6, "trainer", "worker", "coordinator"]
EVERY = 5
# Between two kills the trainer is let this many steps further, so that however late they land, none finds the run over.
LEASH = 4 * EVERY

SCRIPT = """
import fcntl
from torch.utils.data import DataLoader, Dataset

class Rows(Dataset):
    def __len__(self):
        return len(x) - 64
    def __getitem__(self, row):
        return x[row] + 0.1 * torch.randn(128), y[row]

# The labels are noise, so validation stops improving; one row is NaN, so each epoch has a rollback.
x, y = torch.randn(1264, 128), torch.randint(10, (1264,))
x[123] = torch.nan
model = nn.Sequential(nn.Linear(128, 1024), nn.BatchNorm1d(1024), nn.ReLU(), nn.Dropout(0.3), nn.Linear(1024, 10))
optimizer = torch.optim.AdamW(model.parameters())
scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.999)

@troupe.evaler
def valid():
    return {"loss": nn.functional.cross_entropy(model(x[-64:]), y[-64:])}

state = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
for step, (inputs, labels) in troupe.steps(DataLoader(Rows(), 16, shuffle=True, num_workers=1), state=state):
    loss = nn.functional.cross_entropy(model(inputs), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    scheduler.step()
    step.log(loss=loss)
    with open(os.path.join(os.environ["PUPPET_GATES"], "leash"), "a+") as leash:
        fcntl.lockf(leash, fcntl.LOCK_SH, 1, step.number)
"""


def test_a_script_that_is_killed_again_and_again_ends_as_an_undisturbed_one(scripts):
    stop = LEASH * (KILLS + 3)
    sets = [
        f"train={{max_steps={2 * stop}, threads=1, log_every={EVERY}}}",
        f"checkpoint={{every_steps={EVERY}, every_secs=0.5, keep=2}}",
        f"early_stop={{window={3 * EVERY}, min_steps={stop}}}",
        "recovery={max_trials=1000, max_restarts=1000}",
        "evaler.valid.max_backlog=2",
    ]
    run = scripts.write(SCRIPT).run(*sets)
    dice = random.Random(SEED)
    victims = [victim for _ in range(0, KILLS, len(ROUND)) for victim in dice.sample(ROUND, len(ROUND))][:KILLS]
    tally = collections.Counter(victims)
    furthest = 0
    with (run.gates / "leash").open("w") as leash:
        # Byte N of the file is step N's lock.
        fcntl.lockf(leash, fcntl.LOCK_EX)
        run.start()
        for kill, victim in enumerate(victims):
            run.await_jobs(JOBS)
            if kill == KILLS // 2:
                run.process.terminate()
                run.says("saving and stopping")
                fcntl.lockf(leash, fcntl.LOCK_UN)
                run.wait(143)
                fcntl.lockf(leash, fcntl.LOCK_EX)
                furthest = max(run.steps("checkpoint_saved"))
                run.start().await_jobs(JOBS)
            fcntl.lockf(leash, fcntl.LOCK_UN, furthest + LEASH)
            if dice.random() < 0.8:
                run.ever("checkpoint_saved", lambda event, past=furthest: event["step"] > past)
            time.sleep(dice.random() * 0.03)  # Not a wait: it picks the moment.
            if victim == "coordinator":
                run.kill()
                assert not living_descendants(within=PATIENCE_SECS)
                run.start()
            elif victim == "worker":
                run.kill_job(dice.choice(JOBS), "worker_pid")
            else:
                run.kill_job(victim)
            reached = max(run.steps("checkpoint_saved"), default=0)
            tally["after progress"] += reached > furthest
            furthest = reached
    run.wait()
    assert not living_descendants()

    print(f"seed {SEED}: {dict(tally)}, {len(run.events('rolled_back'))} rollbacks")
    assert tally["after progress"] >= KILLS / 2
    assert run.events("rolled_back")
    assert not run.events("not_exact")
    twin = scripts.run(*sets)
    twin.finish()
    assert run.outcome() == twin.outcome()
    assert run.outcome()["end"][0] == "early_stopped"
    assert run.files().keys() == twin.files().keys()
