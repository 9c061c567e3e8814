import json
import os
import shutil
import tomllib

import pytest
import torch
from harness import troupe


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("max_steps", "max_stpes", ["config.toml:8: train.max_stpes", "did you mean `max_steps`?"]),
        ("= 16", '= "16"', ["config.toml:9: train.batch_size", "expected a whole number", "fix: "]),
        ("= 16", "= ", ["config.toml:9", "fix: "]),
        ("x.npy", "xx.npy", ["xx.npy: No such file", "did you mean `x.npy`?"]),
        ("[evaler.test]", '[evaler.test]\n[objective]\nmetric = "evaler.test/mse"', ["config.toml:16", "`accuracy`"]),
        ("[evaler.test]", '[optimizer.group.a]\nmatch = ["fc7.*"]', ["config.toml:15", "matches no parameter"]),
    ],
)
def test_a_bad_config_is_exit_2_before_anything_is_written(project, old, new, expected):
    project.config.write_text(project.config.read_text().replace(old, new))
    run = project.run()
    errors = run.finish(status=2).stderr
    assert all(part in errors for part in expected), errors
    assert not run.directory.exists()


def test_a_truncated_data_file_names_the_size_expected(project):
    size = (project.folder / "x.npy").stat().st_size
    os.truncate(project.folder / "x.npy", 1000)
    errors = project.run().finish(status=2).stderr
    assert f"{size} bytes were expected, but it ends at offset 1000" in errors


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
@pytest.mark.parametrize("job", ["train", "evaler.test"])
def test_cuda_without_a_gpu_is_refused(project, job):
    assert f"{job}.device: `cuda` was asked for" in project.run(f"{job}.device=cuda").finish(status=2).stderr


def test_bad_usage_is_exit_2(project):
    troupe(status=2)
    troupe("run", status=2)
    troupe("run", project.folder / "absent.toml", status=2)
    troupe("status", project.folder, status=2)
    troupe("stop", project.folder, status=2)
    troupe("predict", project.folder, "x.npy", status=2)
    project.run().finish("--jobs", "evaler.other", status=2)


def test_check_prints_a_valid_config_with_shapes_steps_groups_and_disk(project):
    report = troupe("check", project.config, "--set", "optimizer.group.head={match=['fc2.*'], name='sgd'}").stdout
    assert tomllib.loads(report)["checkpoint"]["keep"] == 3
    for part in ("400 rows; inputs f32 [8]", "60, at 25 an epoch", "sgd { momentum = 0.0", "fc2.weight", "disk"):
        assert part in report
    troupe("check", project.write("resolved.toml", report))
    skipping = ["--set", "early_stop.window=5", "--set", "evaler.test.mode=latest"]
    assert "depends on timing" in troupe("check", project.config, *skipping).stderr


def test_the_run_directory_and_the_journal(project):
    run = project.run("decoder.test={}", "checkpoint.keep=1")
    run.finish()
    assert {
        "config.toml",
        "best/config.toml",
        "best/model.safetensors",
        "trials/0/config.toml",
        "trials/0/checkpoints/step-00000060.safetensors",
        "trials/0/decodes/test/step-00000020.jsonl",
        "trials/0/exports/final/model.json",
        "trials/0/logs/trainer.log",
        "trials/0/logs/evaler.test.log",
    } <= run.files().keys()
    events = run.events()
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert (events[0]["event"], events[0]["format"], events[-1]["outcome"]) == ("run_started", 2, "completed")
    assert len({event["pid"] for event in run.events("job_started")} | {events[0]["pid"]}) == 4

    status = json.loads(troupe("status", run.directory, "--json").stdout)
    assert status["trials"][0]["best"] == run.events("trial_ended")[0]["best"]


def test_a_finished_run_says_so_and_changes_nothing_even_after_a_move(project, tmp_path_factory):
    run = project.run()
    first = run.finish()
    before = {name: file.read_bytes() for name, file in run.files().items()}
    again = run.finish()
    assert "already finished" in again.stderr
    assert again.stdout == first.stdout
    assert {name: file.read_bytes() for name, file in run.files().items()} == before

    moved = shutil.copytree(project.folder, tmp_path_factory.mktemp("moved") / "a b")
    shutil.rmtree(project.folder)
    done = troupe("run", moved / "config.toml", "--dir", moved / "run0", "--set", "train.max_steps=80")
    assert "completed at step 80" in done.stdout


def test_metrics_do_not_depend_on_the_batch_size(project):
    run = project.run("evaler.odd={data='test', batch_size=7}", "objective.metric=evaler.test/loss")
    run.finish()
    whole, odd = (run.events("eval_done", job=job)[-1] for job in ("evaler.test", "evaler.odd"))
    assert odd["metrics"] == pytest.approx(whole["metrics"], rel=1e-6)
    assert odd["examples"] == 100


def test_the_trainer_alone_and_the_evaler_later(project):
    run = project.run()
    assert "partial" in run.finish("--jobs", "trainer").stdout
    run.finish("--jobs", "evaler.test")
    assert run.steps("eval_done") == [20, 40, 60]
    assert run.weights() == project.twin(run).weights()


def test_a_trainer_that_halts_alone_says_so_with_exit_1(project):
    run = project.run("recovery={max_trials=0, loss_upper_bound=0, begin_steps=25}")
    assert "at step 25 the loss is" in run.finish("--jobs", "trainer", status=1).stdout
    run.finish("--jobs", "evaler.test", status=1)
    assert run.events("trial_ended")[0]["outcome"] == "diverged"


@pytest.mark.parametrize(
    ("space", "expected"),
    [("'train.node'=['local', 'gpu']", "no node `gpu`"), ("'train.batch_size'=[8, 640]", "less than one batch")],
)
def test_a_swept_value_that_cannot_run_here_is_refused_first(project, space, expected):
    assert expected in project.run("train.drop_last=true", f"sweep.space={{{space}}}").finish(status=2).stderr


def test_hooks_get_their_events_and_can_neither_stall_nor_break_a_run(project):
    hooks = """hook=[{on='eval_done', command=['sh', '-c', 'cat >> "$0"', 'seen; $(x).jsonl']},
        {on='progress', command=['sleep', '600'], timeout_secs=0.2},
        {on='exported', command=['false']}, {on='run_ended', command=['./absent']}]"""
    run = project.run(hooks)
    errors = run.finish().stderr
    seen = [json.loads(line) for line in (project.folder / "seen; $(x).jsonl").read_text().splitlines()]
    assert [event["metrics"] for event in seen] == [event["metrics"] for event in run.events("eval_done")]
    assert all(part in errors for part in ("exited with status 1", "could not be started", "ran out of time"))


def test_init_writes_a_project_that_runs_and_overwrites_nothing(tmp_path):
    troupe("init", "--module", "x", cwd=tmp_path)
    troupe("run", "x/config.toml", cwd=tmp_path)
    status = json.loads(troupe("status", "runs/config", "--json", cwd=tmp_path).stdout)
    assert status["trials"][0]["best"]["value"] > 0.95
    troupe("init", "x", cwd=tmp_path, status=2)


def test_version_names_libtorch():
    assert f"LibTorch {torch.__version__.split('+')[0]}" in troupe("--version").stdout
