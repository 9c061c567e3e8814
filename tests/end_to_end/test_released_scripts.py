"""What commit ea4ea20 wrote still opens and goes on. See tests/released/README.md."""

import json
import os
import shutil
import sys

import numpy as np
import pytest
import released
from harness import Run, troupe
from released import PLACEHOLDER, RELEASED, SCRIPT_RUNS, without_additions
from safetensors.numpy import load


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("TROUPE_PYTHON", sys.executable)
    copy = shutil.copytree(RELEASED / "scripts", tmp_path / "scripts")
    released.replace_root(copy, PLACEHOLDER, copy)
    return copy


def assert_same_weights(run, twin):
    # The release's steps were taken on one kind of processor, and the last bits differ on another.
    same_platform = len({event["platform"] for event in run.events("run_started")}) == 1
    ours, theirs = load(run.weights()), load(twin.weights())
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=0, atol=0 if same_platform else 1e-3)


@pytest.mark.parametrize("name", SCRIPT_RUNS)
def test_a_run_is_shown_as_the_release_showed_it(root, name):
    before = json.loads((root / "status.json").read_text())[name]
    now = without_additions(released.status_json(root / name), before)
    # This one is told in the reader's time zone.
    assert now | {"verdict": None} == before | {"verdict": None}
    assert now["verdict"]["word"] == before["verdict"]["word"]


@pytest.mark.parametrize(
    ("name", "sets", "first_step"),
    [("killed", [], 20), ("finished", ["train.max_steps=50"], 40), ("sharded", ["train.max_steps=30"], 20)],
)
def test_a_continued_run_ends_as_an_undisturbed_one_does(root, name, sets, first_step):
    run, twin = (Run(root / f"{name}.toml", root / folder, *sets) for folder in (name, "twin"))
    old = len(run.events())
    for each in (run, twin):
        troupe(*each.arguments("--slots=2"))
    assert next(e["step"] for e in run.events("job_started", job="trainer") if e["seq"] > old) == first_step
    assert not run.events("not_exact")
    assert_same_weights(run, twin)
    assert not [file for file in (run.directory / "best").iterdir() if b"hf_madeUp" in file.read_bytes()]


def test_a_fork_goes_on_and_a_run_is_forked(root):
    old, new = Run(None, root / "fork"), Run(None, root / "twin")
    for each in (old, new):
        troupe(
            "fork",
            root / "finished",
            "--step=20",
            "--dir",
            each.directory,
            "--set=train.max_steps=50",
            "--",
            "--lr=0.01",
        )
    assert_same_weights(old, new)
    assert "hf_madeUp" not in troupe("compare", root / "killed", root / "finished", old.directory).stdout


def test_a_finished_run_is_left_as_it_is_and_its_edited_inputs_are_noticed(root):
    run = Run(root / "finished.toml", root / "finished")
    before = {path: file.read_bytes() for path, file in run.files().items()}
    assert "completed" in troupe(*run.arguments()).stdout
    (root / "settings.json").write_text('{"width": 6, "more": 1}')
    (root / "layers.py").write_text("")
    assert "layers.py, settings.json" in troupe(*run.arguments(), status=2).stderr
    assert {path: file.read_bytes() for path, file in run.files().items() if path != "digest.json"} == before


def test_a_search_is_extended(root, monkeypatch):
    if not os.path.exists(os.environ.get("OPTUNA_PYTHON", "")):
        pytest.skip("OPTUNA_PYTHON does not name a Python with Optuna")
    monkeypatch.setenv("TROUPE_PYTHON", os.environ["OPTUNA_PYTHON"])
    run, twin = (Run(root / "search.toml", root / folder, "sweep.max_trials=5") for folder in ("search", "twin"))
    for each in (run, twin):
        troupe(*each.arguments("--slots=1"))
    assert [e["params"] for e in run.events("trial_started")] == [e["params"] for e in twin.events("trial_started")]
