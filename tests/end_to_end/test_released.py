"""What commit 4eeec1c wrote, and what it accepted, still works. See tests/released/README.md."""

import json
import shutil

import pytest
import released
import torch
from harness import SOURCE, Run, predictions, troupe
from released import PLACEHOLDER, RELEASED, RUNS, without_additions
from safetensors.torch import load


@pytest.fixture
def root(tmp_path):
    copy = shutil.copytree(RELEASED / "project", tmp_path / "project")
    released.replace_root(copy, PLACEHOLDER, copy)
    return copy


def printed(root, name):
    return json.loads((RELEASED / "printed" / f"{name}.json").read_text().replace(PLACEHOLDER, str(root)))


def kept(run, step):
    return (run.directory / f"trials/0/checkpoints/step-{step:08}.safetensors").exists()


def finish(run):
    """Not `Run.finish`, which would look for the release's process ids on this machine."""
    return troupe(*run.arguments("--slots=1"))


@pytest.mark.parametrize("name", RUNS)
def test_a_run_is_shown_as_the_release_showed_it(root, name):
    before = printed(root, name)
    assert without_additions(released.status_json(root / name), before["status_json"]) == before["status_json"]
    assert released.page_data(root / name)["run"]["outcome"] == before["status_json"]["outcome"]


@pytest.mark.parametrize("name", RUNS)
def test_an_export_predicts_what_it_did(root, name):
    export, rows = RUNS[name]
    assert predictions(root / name / export, root / rows) == pytest.approx(printed(root, name)["predictions"], rel=1e-4)


@pytest.mark.parametrize("name", ["finished", "sweep"])
def test_a_finished_run_is_left_as_it_is(root, name):
    run = Run(root / f"{name}.toml", root / name)
    before = {path: file.read_bytes() for path, file in run.files().items()}
    done = finish(run)
    assert "completed" in done.stdout
    assert "warning" not in done.stderr
    assert {path: file.read_bytes() for path, file in run.files().items() if path != "digest.json"} == before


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
    if rollbacks := run.events("rolled_back"):
        # That release left out more batches than a new run would, so the twin has to begin after that.
        step = min(
            step for step in run.steps("checkpoint_saved") if step > rollbacks[-1]["to_step"] and kept(run, step)
        )
        troupe("fork", run.directory, f"--step={step}", "--dir", twin.directory)
    else:
        finish(twin)
    finish(run)
    assert next(e["step"] for e in run.events("job_started", job="trainer") if e["seq"] > old) == first_step
    assert not run.events("checkpoint_damaged")

    def endings(each):
        trials = released.status_json(each.directory)["trials"]
        return [(t["trial"], t["outcome"], t["step"], t["best"]["step"], t["exports"]) for t in trials]

    assert endings(run) == endings(twin)
    assert len(run.events("rolled_back")) == len(rollbacks) + len(twin.events("rolled_back"))
    # The release's steps were taken on one kind of processor, and the last bits differ on another.
    same_platform = len({event["platform"] for event in run.events("run_started")}) == 1
    for trial, outcome, *_ in endings(run):
        export = "best" if outcome == "pruned" else "final"
        weights = (load(each.weights(export, trial)) for each in (run, twin))
        torch.testing.assert_close(*weights, rtol=0, atol=0 if same_platform else 1e-3)


@pytest.mark.usefixtures("fashion_mnist", "cmudict")
def test_what_was_shipped_is_still_shipped_or_still_accepted():
    """The files in configs/ and examples/ are run by their own tests."""
    shipped = RELEASED / "shipped"
    files = [file.relative_to(shipped) for file in shipped.rglob("*") if file.is_file()]
    assert files
    for name in files:
        if not (SOURCE / name).exists() or (SOURCE / name).read_bytes() != (shipped / name).read_bytes():
            assert name.suffix == ".toml", f"{name} has changed, so the released one needs a test that runs it"
            troupe("check", shipped / name)
