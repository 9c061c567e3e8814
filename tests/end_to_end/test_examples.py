"""Each example, briefly, from a copy outside the tree."""

import os
import shutil
import subprocess
import sys

import pytest
from harness import BUILD, SOURCE, predictions, troupe


def example(project, name, *sets):
    folder = shutil.copytree(SOURCE / "examples" / name, project.folder / name, ignore=shutil.ignore_patterns("build"))
    if (folder / "prepare").exists():
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        subprocess.run([folder / "prepare"], check=True, env={**os.environ, "troupe_ROOT": str(BUILD), "PATH": path})
    run = project.run(*sets, config=folder / f"{name}.toml")
    run.finish()
    return run


def last_metrics(run, job):
    return [event["metrics"] for event in run.events(job=job) if "metrics" in event][-1]


@pytest.mark.usefixtures("fashion_mnist")
def test_python_model(project):
    run = example(project, "python_model", "train.max_steps=150")
    assert last_metrics(run, "evaler.test")["accuracy"] > 0.7
    assert "trials/0/callbacks/eval/accuracy-150.txt" in run.files()


def test_plugin(project, fashion_mnist):
    run = example(project, "plugin", "train.max_steps=200")
    assert last_metrics(run, "evaler.test")["accuracy"] == pytest.approx(last_metrics(run, "decoder.test")["accuracy"])
    assert last_metrics(run, "evaler.test")["accuracy"] > 0.7
    assert run.files()["trials/0/callbacks/train/loss.txt"].read_text().startswith("200 ")
    assert run.files()["trials/0/callbacks/eval/accuracy.txt"].read_text().startswith("200 ")
    guesses = predictions(run.export(), f"{fashion_mnist}/t10k-images-idx3-ubyte.gz")
    assert guesses == [row["prediction"] for row in run.decoded("test", 200)]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("int troupe_plugin[8] = {99};", "built for version 99 of the task interface, and this troupe has version 1"),
        ("int troupe_plugin[8] = {1, 1, 13};", "built with LibTorch 1.13"),
        ("int something_else;", "not a troupe plugin"),
    ],
)
def test_a_library_that_is_not_a_plugin_for_this_troupe_is_refused(project, source, expected):
    subprocess.run(
        ["c++", "-shared", "-fPIC", "-o", project.folder / "lib.so", project.write("lib.cpp", source)], check=True
    )
    assert expected in project.run("task={kind='plugin', library='lib.so'}").finish(status=2).stderr


def test_table(project):
    run = example(project, "table")
    assert run.events("trial_ended")[0]["best"]["value"] < 4


def test_multi_task(project, fashion_mnist):
    run = example(project, "multi_task", "train.max_steps=300")
    assert last_metrics(run, "evaler.garment")["accuracy"] > 0.7
    assert last_metrics(run, "evaler.department")["accuracy"] > 0.85
    assert run.tensors()["heads.department.weight"].shape == (4, 128)
    images = f"{fashion_mnist}/t10k-images-idx3-ubyte.gz"
    assert set(predictions(run.export(), images, "--head", "department")) == {0, 1, 2, 3}
    assert "department, garment" in troupe("predict", run.export(), images, status=2).stderr


@pytest.mark.usefixtures("cmudict")
def test_pronunciation(project):
    run = example(project, "pronunciation", "train.max_steps=200", "task.width=96", "decoder.held_out.max_batches=2")
    assert last_metrics(run, "decoder.held_out")["token_error_rate"] < 0.6
