"""Where two runs part, why a run is slow, and what took its memory."""

import json
import os
import shutil
import signal

import pytest
from harness import troupe
from script_harness import ScriptRun
from test_limits import with_cgroups

TWINS = """
toy = Toy(batches=40)
if "row" in sys.argv:
    toy.batches[16][0][5, 2] += 0.001
for step, batch in troupe.steps(toy.batches, state=toy.state, max_steps=40, checkpoint_every=10):
    puppet.meet(step, toy.state)
    if "rate" in sys.argv and step.number == 23:
        toy.optimizer.param_groups[0]["lr"] = 0.01
    step.log(loss=toy.train(*batch) + ("loss" in sys.argv and step.number >= 31))
"""


@pytest.fixture(scope="module")
def yesterday(shared_scripts):
    run = shared_scripts.write(TWINS).run("train.log_every=20")
    run.finish()
    return run


@pytest.mark.parametrize(
    ("change", "answer"),
    [
        ("row", "part at step 17: the batch differs"),
        ("rate", "part at step 23: the learning rate is 0.02 against 0.01"),
        ("loss", "part at step 31: the loss is "),
    ],
)
def test_compare_says_where_and_in_what_two_runs_part(shared_scripts, yesterday, change, answer):
    today = shared_scripts.run("train.log_every=20", args=[change])
    today.finish()
    assert answer in troupe("compare", yesterday.directory, today.directory).stdout


def test_a_run_that_was_killed_does_not_part_from_one_that_was_not(shared_scripts, yesterday):
    today = shared_scripts.run("train.log_every=20").set_gates("kill-25").start()
    today.reach("kill-25")
    today.kill_job("trainer")
    today.wait()
    answer = "do not part: their 40 steps in common are the same"
    assert answer in troupe("compare", yesterday.directory, today.directory).stdout


def test_a_slow_loader_is_named_in_the_summary(scripts):
    scripts.write("""
        import time

        class Rows:
            def __len__(self):
                return 400

            def __getitem__(self, index):
                time.sleep(0.01)
                return torch.full((4,), index / 400), torch.zeros(1)

        toy = Toy()
        for step, batch in troupe.steps(torch.utils.data.DataLoader(Rows(), 8), state=toy.state, max_epochs=1):
            step.log(loss=toy.train(*batch))
        """)
    run = scripts.run()
    done = run.finish()
    (note,) = json.loads(troupe("status", run.directory, "--json").stdout)["trials"][0]["notes"]
    assert note.startswith("the loader takes ")
    assert note.endswith("% of each step, and has no workers")
    assert note in done.stdout + done.stderr
    assert all(event["usage"]["host_memory"] > 50e6 for event in run.events("progress")[:1])


def test_a_kill_for_memory_gives_the_trend(scripts):
    scripts.write("""
        import time
        toy, leak = Toy(), troupe.ignore([])
        for step, batch in troupe.steps(toy.batches, state=toy.state, max_steps=100_000):
            leak.append(torch.ones(1 << 18))
            time.sleep(0.02)
            step.log(loss=toy.train(*batch))
        """)
    kills = scripts.folder / "cgroup/memory/memory.oom_control"
    kills.parent.mkdir(parents=True)
    kills.write_text("oom_kill 0\n")
    kills.with_name("memory.limit_in_bytes").write_text(f"{8 << 30}\n")
    run = scripts.run()
    super(ScriptRun, run).start(within=with_cgroups(kills.parents[1]), cwd=scripts.source, env=scripts.environment)
    run.next("progress", step=100)
    kills.write_text("oom_kill 1\n")
    os.kill(run.pid_of("trainer"), signal.SIGKILL)
    reason = run.next("job_lost")["reason"]
    assert "for lack of memory" in reason
    assert "its memory went from " in reason


def test_a_run_that_has_ended_leaves_a_digest_that_spares_a_list_its_journal(yesterday, tmp_path):
    run = shutil.copytree(yesterday.directory, tmp_path / "runs/copy")
    listed = json.loads(troupe("list", run.parent, "--json", env={"XDG_CACHE_HOME": str(tmp_path / "one")}).stdout)
    journal = (run / "events.jsonl").read_bytes()
    spoilt = journal.replace(b'"progress"', b'"progreSS"', 1)
    before = (run / "events.jsonl").stat()
    (run / "events.jsonl").write_bytes(spoilt)
    os.utime(run / "events.jsonl", ns=(before.st_atime_ns, before.st_mtime_ns))

    def outcome(cache):
        done = troupe("list", run.parent, "--json", env={"XDG_CACHE_HOME": str(tmp_path / cache)})
        return json.loads(done.stdout)["runs"][0]["outcome"]

    assert outcome("two") == listed["runs"][0]["outcome"] == "completed"
    (run / "digest.json").unlink()
    assert outcome("three") == "unreadable"
