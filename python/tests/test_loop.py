"""Steps, scorers and the code after the loop, under a worker and under plain python."""

import json
import os
import runpy
import sys
from pathlib import Path

import pytest
import torch
from fake_worker import tensors_of

import troupe

ROOT = Path(__file__).parents[2]
SCORED = """
    class Merging(nn.Linear):
        merged, cache = False, None
        def train(self, mode=True):
            if self.merged == mode: self.weight.data += -0.3 if mode else 0.3
            self.merged = not mode
            return super().train(mode)
        def forward(self, x):
            if not self.training and self.cache is None: self.cache = self.bias.clone()
            return super().forward(x) + (0 if self.training else self.cache)
    model[2] = Merging(4, 1)
    optimizer = state["optimizer"] = torch.optim.Adam(model.parameters(), 0.1)
    plateau = state["plateau"] = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0, threshold=0.99)
    @troupe.evaler
    def valid(checkpoint):
        return {"loss": abs(checkpoint.number - 4) + 1, "output": model(torch.randn(4, 2)).sum()}
    loader = DataLoader(torch.randn(7, 2), 2, shuffle=True)
    for step, x in troupe.steps(loader, state=state, max_steps=7, checkpoint_every=2):
        if result := step.result("valid"): plateau.step(result["output"] ** 2)
        train(step, x)
    final = {f"model.model.{key}": value.tolist() for key, value in model.state_dict().items()}
    print(troupe.load("best")["valid"]["loss"], model[0].bias.tolist(), random.random())
"""


def train_with_inline_scores(job):
    saved, results = {}, {}
    for until in (2, 4, 6, 7):
        frame = job.run(until, expected=None)
        if frame["type"] == "want_result":
            assert (frame["job"], frame["step"]) == ("evaler.valid", max(results))
            job.ask("result", "steps", metrics=results[frame["step"]])
        saved[until] = job.capture()
        results[until] = job.score("evaler.valid", saved[until])["metrics"]
        job.restore(saved[until], resumed=False)
    return saved, results


def test_plain_python_ends_as_a_supervised_run_does(project, capsys):
    job = project.write(SCORED).start()
    saved, results = train_with_inline_scores(job)
    ending = {"best": saved[4], "results": {"evaler.valid": results[4]}}
    output = job.finish(saved[7], **ending)["output"]
    assert output.startswith(f"1.0 {tensors_of(saved[4])['model.model.0.bias']}")
    assert project.start().finish(saved[7], **ending)["output"] == output
    names = runpy.run_path(str(project.source / "train.py"), run_name="__main__")
    assert names["final"] == tensors_of(saved[7], "model.")
    printed = capsys.readouterr().out
    assert printed.endswith(output)
    assert "step 6  evaler.valid  loss 3" in printed


def test_plain_python_leaves_the_kernels_settings_alone(project, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    project.write("""
        for step, _ in troupe.steps(state=state, max_steps=1):
            train(step)
            seen = torch.are_deterministic_algorithms_enabled(), torch.backends.cudnn.benchmark""")
    assert runpy.run_path(str(project.source / "train.py"), run_name="__main__")["seen"] == (False, True)


def test_plain_python_guesses_no_direction_for_the_best(project):
    project.write("""
        @troupe.evaler
        def valid():
            return {"reward": 1}
        for step, _ in troupe.steps(state=state, max_steps=1):
            train(step)
        troupe.load("best")""")
    with pytest.raises(troupe.Misuse, match="returns only reward"):
        runpy.run_path(str(project.source / "train.py"), run_name="__main__")


def test_a_result_does_not_depend_on_the_checkpoints_seen_before(project):
    saved, results = train_with_inline_scores(project.write(SCORED).start())
    job = project.start(job="evaler.valid")
    assert {step: job.score("evaler.valid", saved[step])["metrics"] for step in (7, 2, 6, 4)} == results
    assert len({result["output"] for result in results.values()}) == 4


def test_the_weights_are_those_of_a_plain_loop(project):
    project.write("""
        model.eval()
        for step, x in troupe.steps(list(torch.arange(12.).view(3, 2, 2)), state=state, max_epochs=2):
            train(step, x)""")
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(2, 4), torch.nn.Identity(), torch.nn.Linear(4, 1))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for x in 2 * list(torch.arange(12.0).view(3, 2, 2)):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()
    wanted = {f"model.model.{key}": value.tolist() for key, value in model.state_dict().items()}
    assert tensors_of(project.straight(99), "model.") == wanted


def test_a_decoder_sends_its_rows_in_bounded_frames(project):
    project.write("""
        @troupe.decoder
        def samples():
            for row in range(300): yield {"text": "x" * 1000, "values": torch.tensor([float("nan")])}
        for step, _ in troupe.steps(state=state): train(step)""")
    saved = project.straight(1)
    job = project.start(job="decoder.samples")
    frames = [job.score("decoder.samples", saved, "rows")]
    while frames[-1]["type"] == "rows":
        frames.append(job.answer())
    rows = [json.loads(line) for frame in frames[:-1] for line in frame["lines"].splitlines()]
    assert [(row["row"], row["values"]) for row in rows] == [(row, ["nan"]) for row in range(300)]
    assert (len(frames) > 2, frames[-1]["metrics"], frames[-1]["examples"]) == (True, {"rows": 300}, 300)


@pytest.mark.parametrize(("late", "careful", "steps"), [("0", False, 3), ("1", False, 6), ("1", True, 3)])
def test_a_bad_loss_is_reported_at_once_unless_it_is_read_late(project, late, careful, steps):
    project.write("""
        value = torch.zeros(())
        for step, _ in troupe.steps(state=state):
            step.log(loss=1, other_loss=value.fill_(float("inf") if step.number == 3 else step.number))
            step.log(loss=2)""")
    logged = project.start({"TROUPE_LATE_LOSSES": late}).run(6, careful=careful)["logged"]
    assert logged == {"loss": [1.5] * steps, "other_loss": [1, 2, "inf", 4, 5, 6][:steps]}


@pytest.mark.parametrize(("limit", "spun"), [("1", [0, 1]), ("200", [200, 200])])
def test_threads_spin_as_the_worker_says_unless_the_user_has_set_a_limit(project, limit, spun):
    project.write("""
        import ctypes
        for step, _ in troupe.steps(state=state):
            step.log(loss=ctypes.CDLL(None).kmp_get_blocktime())""")
    job = project.start({"KMP_BLOCKTIME": limit})
    assert job.run(1, may_spin=False)["logged"]["loss"] + job.run(2, may_spin=True)["logged"]["loss"] == spun


def test_pause_and_a_high_loss_end_a_run_early_and_stop_is_remembered(project):
    project.write("""
        decay = state["decay"] = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        for step, _ in troupe.steps(state=state):
            optimizer.step(); decay.step(); step.log(loss=step.number)
            if step.number == 5: step.stop()""")
    job = project.start()
    job.control[1] = 1
    assert (job.run(9)["next_batches"], job.control[0]) == ([1], 1)
    job.control[1] = 0
    steps = job.run(9, alarm_above=2)
    assert (steps["logged"]["loss"], steps["learning_rates"][-1], steps["last"]) == ([2, 3], 0.0025, False)
    assert job.run(9)["last"]
    saved = job.capture()
    job = project.start()
    job.restore(saved)
    assert job.run(9)["next_batches"] == []


def test_the_config_replaces_both_limits(project):
    project.write("for step, _ in troupe.steps([0] * 100, state=state, max_steps=3, checkpoint_every='epoch'): pass")
    ready = project.start(max_epochs=0.07).ready
    assert [ready[key] for key in ("last_step", "checkpoint_every", "parameters", "export_bytes")] == [7, None, 17, 68]


def test_the_end_runs_exit_handlers_and_flushes_files(project):
    project.write("""
        import atexit; atexit.register(print, "at exit")
        for step, _ in troupe.steps(state=state, max_steps=1): train(step)
        file = open(troupe.job.dir / "notes", "w"); file.write(troupe.job.id)
        os.system("echo child"); sys.exit(0)""")
    saved = project.straight(1)
    assert project.job.finish(saved)["output"] == project.job.log.read_text() == "child\nat exit\n"
    assert (project.folder / "own/notes").read_text() == "some-id"


@pytest.mark.parametrize("hiding", ["", "import warnings; warnings.simplefilter('ignore')", "caught = RuntimeError"])
def test_a_kernel_that_is_not_deterministic_is_named_whatever_the_script_hides(project, hiding):
    project.write(f"""
        torch.backends.cudnn.benchmark, caught = True, ()
        {hiding}
        for step, _ in troupe.steps(state=state):
            train(step)
            try:
                torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))
            except caught:
                pass""")
    assert project.start().run(3, expected="failed")["kernel"] == "put_"
    assert [warning.split()[0] for warning in project.job.warnings] == ["cudnn.benchmark"]
    assert len(project.start(strict_kernels=False).run(3)["next_batches"]) == 3


@pytest.mark.parametrize(
    ("path", "variable", "arguments"),
    [
        ("cli/starter/train.py", "PATH", "--epochs 1 --lr 0.02"),
        ("examples/scripts/images.py", "FASHION_MNIST", "--rows 96 --batch-size 16 --width 2 --epochs 1 --workers 1"),
        ("examples/scripts/gan.py", "FASHION_MNIST", "--rows 96 --batch-size 16 --width 8 --epochs 1"),
        ("examples/scripts/gpt.py", "CMUDICT", "--steps 6 --batch-size 2 --width 8 --layers 1"),
    ],
)
def test_an_example_is_exact_and_draws_no_warning(project, monkeypatch, capsys, path, variable, arguments):
    if variable not in os.environ:
        pytest.skip(f"{variable} is not set")
    project.assert_exact(6, [3], file=str(ROOT / path), args=arguments.split())
    assert (project.job.warnings, project.job.inexact) == ([], [])
    monkeypatch.setattr(sys, "argv", [path, *arguments.split()])
    monkeypatch.chdir(project.source)
    runpy.run_path(str(ROOT / path), run_name="__main__")
    printed = capsys.readouterr()
    assert ("  evaler." in printed.out, "warning" in printed.err) == (True, False)
