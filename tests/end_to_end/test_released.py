"""What commit 4eeec1c wrote, and what it accepted, still works. See tests/released/README.md."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import released
import torch
from harness import BUILD, Run, predictions, troupe
from released import PLACEHOLDER, RELEASED, RUNS, without_additions
from safetensors.torch import load


@pytest.fixture
def root(tmp_path):
    copy = shutil.copytree(RELEASED / "project", tmp_path / "project")
    released.replace_root(copy, PLACEHOLDER, copy)
    return copy


def printed(root, name):
    return json.loads((RELEASED / "printed" / f"{name}.json").read_text().replace(PLACEHOLDER, str(root)))


def finish(run):
    """Not `Run.finish`, which would look for the release's process ids on this machine."""
    return troupe(*run.arguments("--slots=1"))


@pytest.mark.parametrize("name", RUNS)
def test_a_run_is_shown_as_the_release_showed_it(root, name):
    before = printed(root, name)
    assert [line for line in released.status(root / name) if line in before["status"]] == before["status"]
    assert without_additions(released.status_json(root / name), before["status_json"]) == before["status_json"]
    assert without_additions(released.page_data(root / name), before["page_data"]) == before["page_data"]


@pytest.mark.parametrize("name", RUNS)
def test_an_export_predicts_what_it_did(root, name):
    export, rows = RUNS[name]
    assert predictions(root / name / export, root / rows) == pytest.approx(printed(root, name)["predictions"], rel=1e-4)


@pytest.mark.parametrize("name", ["finished", "sweep"])
def test_a_finished_run_is_left_as_it_is(root, name):
    run = Run(root / f"{name}.toml", root / name)
    before = {path: file.read_bytes() for path, file in run.files().items()}
    assert "completed" in finish(run).stdout
    assert {path: file.read_bytes() for path, file in run.files().items()} == before


@pytest.mark.parametrize(
    ("name", "sets", "first_step"),
    [
        ("finished", ["train.max_steps=60"], 40),
        ("killed", [], None),
        ("eventful", ["early_stop.window=100"], 100),
        ("sweep", ["sweep.max_trials=5"], 0),
        ("table", ["train.max_steps=60"], 40),
        ("module", ["train.max_steps=60"], 40),
    ],
)
def test_a_continued_run_ends_as_an_undisturbed_one_does(root, name, sets, first_step):
    run, twin = (Run(root / f"{name}.toml", root / folder, *sets) for folder in (name, "twin"))
    old = len(run.events())
    if first_step is None:
        first_step = run.steps("checkpoint_saved", kind="resume")[-1]
    finish(run)
    finish(twin)
    assert next(e["step"] for e in run.events("job_started", job="trainer") if e["seq"] > old) == first_step
    assert not run.events("checkpoint_damaged")

    def endings(each):
        trials = released.status_json(each.directory)["trials"]
        return [(t["trial"], t["outcome"], t["step"], t["best"]["step"], t["rollbacks"], t["exports"]) for t in trials]

    assert endings(run) == endings(twin)
    # The release's steps were taken on one kind of processor, and the last bits differ on another.
    same_platform = len({event["platform"] for event in run.events("run_started")}) == 1
    for trial, outcome, *_ in endings(run):
        export = "best" if outcome == "pruned" else "final"
        weights = (load(each.weights(export, trial)) for each in (run, twin))
        torch.testing.assert_close(*weights, rtol=0, atol=0 if same_platform else 1e-3)


SHORT = "train.max_steps=20"
SHIPPED = {
    "configs/early_stop.toml": [SHORT],
    "configs/fashion_mnist.toml": [
        SHORT,
        *(f"{job}.max_batches=1" for job in ("evaler.valid", "evaler.test", "decoder.test")),
    ],
    "configs/halt.toml": [],
    "configs/rollback.toml": [SHORT],
    "configs/sweep.toml": ["train.max_steps=260", "sweep.max_trials=2"],
    "examples/multi_task/multi_task.toml": [SHORT],
    "examples/plugin/plugin.toml": [SHORT],
    "examples/pronunciation/pronunciation.toml": [SHORT, "task.width=32", "decoder.held_out.max_batches=1"],
    "examples/python_model/python_model.toml": [SHORT, "evaler.test.max_batches=1"],
    "examples/table/table.toml": [SHORT],
}


@pytest.mark.usefixtures("fashion_mnist", "cmudict")
@pytest.mark.parametrize("name", SHIPPED)
def test_a_config_that_was_shipped_runs(project, name):
    config = shutil.copytree(RELEASED / "shipped", project.folder / "shipped") / name
    if (prepare := config.with_name("prepare")).exists():  # For the plugin, this builds the release's source.
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        subprocess.run([prepare], check=True, env={**os.environ, "troupe_ROOT": str(BUILD), "PATH": path})
    run = project.run("train.threads=1", *SHIPPED[name], config=config)
    halts = config.stem == "halt"
    run.finish(status=1 if halts else 0)
    assert run.events("trial_ended", trial=0)[0]["outcome"] == ("diverged" if halts else "completed")
    assert halts or run.weights()
