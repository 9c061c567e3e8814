"""What `status`, `list`, `compare` and `troupe.open` tell of runs that nobody watched."""

import json
import math
import os
import random
import shlex
import shutil
import signal
import subprocess
import sys
import time

import pytest
from harness import BUILD, SOURCE, troupe
from made_up import MIDNIGHT, TRACEBACK, MadeUp, falling, sweep_of, troubled_night


@pytest.fixture(autouse=True)
def _surroundings(tmp_path, monkeypatch):
    monkeypatch.setenv("TZ", "UTC")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def spent(run):
    return {use: pytest.approx(seconds) for use, seconds in run.json()["time"].items() if seconds > 1e-6}


def test_each_incident_has_its_time_step_cause_and_cost(tmp_path):
    incidents = troubled_night(tmp_path / "run").json()["incidents"]
    assert [(i["kind"], i["trial"], i["job"], i["step"], i["count"], round(i["lost_secs"], 3)) for i in incidents] == [
        ("job_lost", 0, "trainer", 150, 1, 50 + 5 + 10),
        ("job_lost", 0, "trainer", 220, 1, 20 + 600 + 10),
        ("rolled_back", 0, "trainer", 340, 1, 40),
        ("job_lost", 0, "trainer", 410, 3, 3 * (10 + 10)),
        ("not_exact", 0, "trainer", 410, 1, 0),
        ("node_lost", None, None, None, 1, 0),
        ("run_ended", 0, None, 530, 1, 10),
        ("run_started", 0, None, 600, 1, 20 + 10),
        ("checkpoint_damaged", 0, None, 600, 1, 100 + 10),
    ]
    first = incidents[0]
    assert (first["time"], first["reason"], first["action"]) == (MIDNIGHT + 160, TRACEBACK, "restarted it")
    assert all(incident["reason"] and incident["action"] for incident in incidents)
    assert [each["lost_secs"] for each in incidents[3]["occurrences"]] == pytest.approx([20] * 3)


def test_status_tells_the_night_in_words(tmp_path):
    text = troubled_night(tmp_path / "run").text()
    told = """11 incidents:
  2026-01-01 00:02:40 UTC  trainer failed at step 150
      torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB
      restarted it; 1 min 5 s of training lost
"""
    assert told in text
    assert "trainer failed at step 410, and 2 more times until" in text
    assert "32 min 35 s: 51% training, 35% restarts, 13% repeated steps, 1% starting and finishing" in text


def test_every_second_goes_to_one_use(tmp_path):
    run = MadeUp(tmp_path / "run").train(100).save(stall=4).score()
    run.status("waiting_for_scorer").wait(7).crash(job="evaler.test").wait(20).status("ready", job="evaler.test")
    run.wait(3).status("waiting_at_rung").wait(6).status("training")
    run.reach(200).train(250).say("discarded", after_step=200, outcome="early_stopped").wait(2)
    run.end_trial("early_stopped").end_run()
    assert spent(run) == {
        "starting_and_finishing": 10,
        "training": 200,
        "checkpoint_stalls": 4,
        "waiting_for_evalers": 7 + 20 + 3 + 2,
        "waiting_for_rungs_and_nodes": 6,
        "discarded_steps": 50,
    }
    assert run.json()["goodput"] == pytest.approx(200 / 302)
    assert [incident["lost_secs"] for incident in run.json()["incidents"]] == [20]


def test_steps_that_were_never_saved_or_are_only_repaired_do_not_count(tmp_path):
    run = MadeUp(tmp_path / "run").reach(100).train(130)
    with run.live():
        assert spent(run) == {"starting_and_finishing": 10, "training": 130}
    assert spent(run) == {"starting_and_finishing": 10, "training": 100, "repeated_steps": 30}
    run.go_on(100).reach(200).restart(0, repairs=True).wait(100).say("checkpoint_saved", step=100)
    assert spent(run) == {"starting_and_finishing": 10, "training": 200, "repeated_steps": 130, "restarts": 20}


def test_a_checkpoint_that_is_journalled_late_keeps_only_its_own_steps(tmp_path):
    run = MadeUp(tmp_path / "run").train(120, log_every=40).say("checkpoint_saved", step=100)
    assert spent(run.crash().restart(100))["repeated_steps"] == 20


@pytest.mark.parametrize("seed", range(5))
def test_whatever_goes_wrong_the_steps_that_count_take_the_same_time(tmp_path, seed):
    draw, run, saved = random.Random(seed), MadeUp(tmp_path / "run", last_step=2000), 0
    while run.train(run.step + 10 * draw.randint(1, 5)).step < 1900:
        match draw.randrange(6):
            case 0:
                run.wait(draw.random() * 100).crash().restart(saved)
            case 1:
                run.roll_back(saved)
            case 2:
                run.wait(500).go_on(saved)
            case _:
                saved = run.save(stall=draw.random()).step
    status = run.finish().json()
    assert status["time"]["training"] == pytest.approx(2000)
    lost = status["time"]["restarts"] + status["time"]["repeated_steps"]
    assert sum(incident["lost_secs"] for incident in status["incidents"]) == pytest.approx(lost)


def test_failures_are_folded_if_they_differ_only_in_sizes_or_in_how_far_the_log_had_got(tmp_path):
    aborted = "its process was killed by SIGABRT; its log ends:\n"
    run = MadeUp(tmp_path / "run").crash(TRACEBACK).crash(TRACEBACK.replace("2.00", "13.50"))
    run.crash(TRACEBACK.replace("line 41", "line 42")).crash(TRACEBACK, job="evaler.test")
    run.crash(aborted + "step 90").crash(aborted + "step 90\nstep 100").crash(aborted + "double free")
    run.crash("its process exited with status 1").crash("its process exited with status 2")
    run.reach(100).roll_back(100, "the loss is 71.5").roll_back(100, "the loss is 80")
    run.reach(200).roll_back(200, "the loss is 80")
    assert [incident["count"] for incident in run.json()["incidents"]] == [2, 1, 1, 2, 1, 1, 1, 2, 1]


def test_endless_incidents_are_counted_and_the_latest_listed(tmp_path):
    run = MadeUp(tmp_path / "run")
    for number in range(1100):
        run.crash(f"error {number}").crash("the same")
    incidents = run.json()["incidents"]
    assert len(incidents) == 1000
    assert "error 1099" in [incident["reason"] for incident in incidents]
    assert max(len(incident["occurrences"]) for incident in incidents) == 50
    assert "2200 incidents" in run.text()


def test_a_live_run_is_stalled_only_once_it_is_much_quieter_than_usual(tmp_path):
    def word(name, silence, log_every):
        run = MadeUp(tmp_path / name, start=time.time() - 1010 - silence, last_step=5000).train(1000, log_every)
        with run.live():
            assert run.json()["outcome"] == "running"
            return run.json()["verdict"]["word"], "no progress since" in run.text()

    assert word("quick", 600, 10) == ("stalled", True)
    assert word("slow", 600, 500) == ("running", False)


@pytest.mark.quick
def test_a_real_run_tells_its_crash_its_suspension_and_how_to_go_on(scripts):
    scripts.write("""
        model = nn.Linear(2, 1)
        state = {"model": model, "optimizer": torch.optim.SGD(model.parameters(), lr=0.1)}
        for step, x in troupe.steps([torch.ones(2)] * 12, state=state, max_epochs=1):
            print("in step", step.number)
            puppet.meet(step, state)
            step.log(loss=model(x).sum())
    """)
    run = scripts.run("checkpoint.every_steps=4").set_gates("kill-7", "kill-10").start()

    def status():
        return json.loads(troupe("status", run.directory, "--json").stdout)

    run.reach("kill-7")
    run.kill_job("trainer")
    run.reach("kill-10")
    lost = run.ever("job_lost")
    assert (run.directory / "trials/0/logs/trainer.log").read_bytes()[: lost["log_bytes"]].endswith(b"in step 7\n")

    run.process.send_signal(signal.SIGSTOP)
    os.waitpid(run.process.pid, os.WUNTRACED)
    assert status()["verdict"]["command"] == f"kill -CONT {run.process.pid}"
    run.kill()
    verdict = status()["verdict"]
    assert verdict["word"] == "killed"

    assert not run.living_workers(within=60)
    summary = scripts.troupe(*shlex.split(verdict["command"])[1:]).stdout
    assert "completed at step 12" in summary
    assert "killed by SIGKILL" in summary
    assert [incident["kind"] for incident in status()["incidents"]] == ["job_lost", "run_started"]
    assert 0 < status()["goodput"] < 1


def listed(*arguments, **options):
    return json.loads(troupe("list", *arguments, "--json", **options).stdout)["runs"]


def test_list_finds_each_run_once_and_puts_the_latest_first(tmp_path):
    runs = tmp_path / "runs"
    MadeUp(runs / "old").finish()
    MadeUp(runs / "deep" / "er" / "killed", start=MIDNIGHT + 9000).reach(100).train(150)
    sweep_of(runs / "sweep", [0.01, 0.1], start=MIDNIGHT + 5000).end_run(best_trial=1)
    damaged = MadeUp(runs / "damaged").finish().directory / "events.jsonl"
    damaged.write_text(damaged.read_text().replace('"seq": 5,', "", 1))
    (runs / "again").symlink_to(runs / "old")
    (runs / "deep" / "circle").symlink_to(runs)
    assert [(r["dir"], r["outcome"], r["step"], r["best"], r["moved"]) for r in listed(cwd=tmp_path)] == [
        ("runs/deep/er/killed", "killed", 100, {"step": 100, "value": falling(100)}, MIDNIGHT + 9160),
        ("runs/sweep", "completed", 200, {"step": 200, "value": falling(200) + 1}, MIDNIGHT + 5420),
        ("runs/old", "completed", 1000, {"step": 1000, "value": falling(1000)}, MIDNIGHT + 1010),
        ("runs/damaged", "unreadable", 0, None, None),
    ]
    text = troupe("list", runs).stdout
    assert "100 of 1000" in text
    assert "events.jsonl:5: this line of the journal is damaged" in text
    assert "no such folder" in troupe("list", tmp_path / "absent", status=2).stderr


def test_list_reads_a_journal_again_only_if_it_may_have_changed(tmp_path):
    run = MadeUp(tmp_path / "runs" / "one").reach(100)

    def seen():
        return [(each["outcome"], each["step"]) for each in listed(tmp_path / "runs")]

    assert seen() == [("killed", 100)]
    (cache,) = (tmp_path / "cache" / "troupe" / "lists").iterdir()
    cache.write_text(cache.read_text().replace('"step":100', '"step":7'))
    assert seen() == [("killed", 7)]
    with run.live():
        assert seen() == [("running", 100)]
    run.reach(200)
    assert seen() == [("killed", 200)]
    shutil.rmtree(run.directory)
    MadeUp(run.directory, start=MIDNIGHT + 1).reach(100).reach(200).reach(300)
    assert seen() == [("killed", 300)]
    cache.write_text("{ torn")
    assert seen() == [("killed", 300)]
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").write_text("not a folder")
    assert seen() == [("killed", 300)]


def test_compare_shows_only_what_differs(tmp_path):
    def script(name, code, model, *args, **config):
        run = MadeUp(tmp_path / name, {"seed": 1, "task": {"file": "train.py", "args": args}, **config}, code=code)
        (run.directory / "code" / code).mkdir(parents=True)
        (run.directory / "code" / code / "train.py").write_text("the same")
        (run.directory / "code" / code / "model.py").write_text(model)
        return run

    script("a", "1", "wide", "data", "--lr", "0.1", "--fast", "--shift", "-1", "model.depth=2").finish()
    script("b", "1", "wide", "data", "--shift", "-1", "--lr=0.2", "model.depth=2").reach(100, loss=0.125)
    script("c", "2", "deep", "other", "--lr", "0.1", "--fast", "--shift", "-1", "model.depth=3", seed=2).finish()

    def compare(*names):
        return json.loads(troupe("compare", *names, "--json", cwd=tmp_path).stdout)

    assert compare("a", "b")["settings"] == {"--fast": ["given", None], "--lr": ["0.1", "0.2"]}
    assert compare("a", "c")["settings"] == {
        "argument 1": ["data", "other"],
        "argument model.depth": ["2", "3"],
        "seed": ["1", "2"],
    }
    same, edited = (troupe("compare", "a", name, cwd=tmp_path).stdout for name in "bc")
    assert "the code is the same" in same
    assert "0.125 at step 100" in same
    assert "seed" not in same
    assert "the code differs, in model.py\n" in edited
    troupe("compare", "a", cwd=tmp_path, status=2)
    assert "not a troupe run" in troupe("compare", "a", "absent", cwd=tmp_path, status=2).stderr


def opened(directory, *tables):
    """From a Python that has only the package, as it lies in an installation."""
    code = f"""if True:
        import json, sys, troupe
        run = troupe.open(sys.argv[1])
        assert "torch" not in sys.modules
        print(json.dumps([getattr(run, table) for table in {tables}]))"""
    environment = {"PYTHONPATH": str(BUILD / "lib" / "troupe" / "python")}
    command = [sys.executable, "-B", "-c", code, directory]
    done = subprocess.run(command, env=environment, cwd=SOURCE / "tests", capture_output=True, text=True)
    return json.loads(done.stdout) if done.returncode == 0 else done.stderr


def test_open_gives_flat_rows_without_what_is_void(tmp_path):
    run = MadeUp(tmp_path / "run", last_step=40, trials=2).begin(0, **{"task.params.lr": 0.5})
    run.logged = lambda step: {"norm": "inf" if step == 10 else step}
    run.reach(20, loss=0.5, step=7).say("exported", name="best", step=20).train(30).roll_back(20)
    trials, curves, results, exports, incidents = opened(
        run.directory, "trials", "curves", "results", "exports", "incidents"
    )
    assert trials == [
        {"trial": 0, "outcome": "unfinished", "reason": "", "step": 20, "best": 0.5, "best_step": 20, "goodput": 0.5}
        | {"task.params.lr": 0.5, "evaler.test/loss": 0.5, "evaler.test/step": 7}
    ]
    assert [row for row in curves if row["metric"] == "norm"] == [
        {"trial": 0, "job": "trainer", "metric": "norm", "step": 10, "secs": 20, "value": math.inf},
        {"trial": 0, "job": "trainer", "metric": "norm", "step": 20, "secs": 30, "value": 20},
    ]
    assert results == [{"trial": 0, "job": "evaler.test", "step": 20, "loss": 0.5, "metric.step": 7}]
    assert exports == [{"trial": 0, "name": "best", "step": 20, "path": str(run.directory / "trials/0/exports/best")}]
    assert [(row["kind"], row["lost_secs"]) for row in incidents] == [("rolled_back", 10)]
    assert f"ValueError: {tmp_path}: this is not a troupe run" in opened(tmp_path)
