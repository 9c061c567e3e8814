import json
import os
import runpy
import shutil
from pathlib import Path

import pytest
import torch
from harness import predictions, troupe
from safetensors.torch import save_file

EVERYTHING = """
from helper import WIDTH

class Noisy(torch.utils.data.Dataset):
    def __init__(self):
        self.x, self.y = torch.tensor(np.load(HERE / "x.npy")), np.load(HERE / "y.npy")
    def __len__(self):
        return len(self.y)
    def __getitem__(self, row):
        noise = 0.1 * (torch.randn(8) + random.random() + np.random.rand())
        return {"x": self.x[row] + noise, "extra": (torch.ones(1), row)}, self.y[row]

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.frozen = nn.Linear(8, WIDTH).requires_grad_(False)
        self.first, self.second = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.second.weight = self.first.weight
        self.rest = nn.Sequential(nn.BatchNorm1d(WIDTH), nn.Dropout(0.3), nn.Linear(WIDTH, 3))
        self.unused = nn.Linear(1, 1)
        self.register_buffer("mask", torch.full((2,), -torch.inf))
        self.register_buffer("rows_seen", torch.zeros((), dtype=torch.long))
    def forward(self, inputs):
        return self.rest(self.second(self.first(self.frozen(inputs["x"] * inputs["extra"][0])).relu()))
    def loss(self, inputs, targets):
        self.rows_seen = self.rows_seen + len(targets)
        return nn.functional.cross_entropy(self(inputs), targets)
    def metrics(self, inputs, targets):
        return {"accuracy": (self(inputs).argmax(1) == targets).float().mean(), "one": (1.0, 2)}
    def decode(self, inputs):
        return [str(guess) for guess in self(inputs).argmax(1).tolist()]
"""

LINEAR = """
class Net(nn.Linear):
    def __init__(self):
        super().__init__(8, 3)
"""
STANDARD = "task.loss=cross_entropy"


def test_a_model_with_everything_killed_twice_ends_with_the_same_bytes(project, monkeypatch):
    project.write("helper.py", "WIDTH = 12")
    sets = [
        "data.train={python='model.py:Noisy'}",
        "train.max_steps=1500",
        "checkpoint.every_steps=250",
        "decoder.test={}",
    ]
    run = project.python_task(EVERYTHING, *sets, "checkpoint.keep=all")
    run.start(*run.hold(4)).next("checkpoint_saved", step=250)
    run.signal("trainer")
    run.next("job_started", job="trainer")
    run.ever("checkpoint_saved", step=750)
    run.kill()
    run.finish()
    twin = project.twin(run)
    assert len(run.events("job_started", job="trainer")) == 3
    assert run.weights() == twin.weights()
    assert run.events("eval_done")[-1]["metrics"] == twin.events("eval_done")[-1]["metrics"]
    assert run.events("decode_done", job="decoder.test")[-1]["metrics"]["accuracy"] > 0.7

    monkeypatch.syspath_prepend(project.folder)
    tensors = run.tensors()
    runpy.run_path(project.folder / "model.py")["Net"]().load_state_dict(tensors, strict=True)
    from safetensors.torch import load_file

    first = load_file(run.directory / "trials/0/checkpoints/step-00000000.safetensors")
    assert torch.equal(tensors["first.weight"], tensors["second.weight"])
    assert not torch.equal(tensors["first.weight"], first["model.first.weight"])
    assert torch.equal(tensors["frozen.weight"], first["model.frozen.weight"])
    assert (tensors["rows_seen"], tensors["rest.0.num_batches_tracked"]) == (1500 * 16, 1500)


def test_an_unedited_model_trains_and_its_export_predicts_without_the_source(project):
    project.write("helper.py", "SIZE = 8")
    run = project.python_task("import helper\n" + LINEAR, STANDARD, "optimizer.learning_rate=0.1")
    run.finish()
    assert run.events("eval_done")[-1]["metrics"]["accuracy"] > 0.9

    project.write("helper.py", "SIZE = 9")
    assert "changed since this run began: helper.py" in run.finish("--set", "train.max_steps=61", status=2).stderr
    run.finish("--set", "train.max_steps=61", "--accept-changes")

    export = shutil.move(run.directory / "best", project.folder / "shipped" / "best")
    for name in ("model.py", "helper.py"):
        (project.folder / name).unlink()
    tensors = run.tensors("best")
    expected = (torch.tensor(project.x) @ tensors["weight"].T + tensors["bias"]).argmax(1)
    assert predictions(export, project.folder / "x.npy") == [str(guess) for guess in expected.tolist()]


def test_an_exception_reaches_the_user_with_its_traceback(project):
    model = LINEAR + "    def on_step_end(self, context):\n        assert context.step < 33, 'too far'\n"
    errors = project.python_task(model, STANDARD).finish(status=1).stderr
    for part in ("trainer failed at step 33", 'model.py", line', "in on_step_end", "AssertionError: too far"):
        assert part in errors


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("def broken(:", "SyntaxError"),
        ("import absent_module", "No module named 'absent_module'"),
        ("raise SystemExit(0)", "SystemExit"),
        ("class Network(nn.Module): pass", "defines no `Net`; it defines: Network"),
        (LINEAR, 'set task.loss = "cross_entropy"'),
    ],
)
def test_a_task_that_cannot_be_built_is_exit_2(project, model, expected):
    assert expected in project.python_task(model).finish(status=2).stderr


def test_metrics_that_are_no_numbers_fail_the_job_with_the_cause(project):
    model = LINEAR + "    def metrics(self, x, y):\n        return {'mood': 'good'}\n"
    errors = project.python_task(model, STANDARD).finish(status=1).stderr
    assert "`mood` must be one number" in errors
    assert "the metrics are loss, accuracy, mood" in errors


def test_a_gradient_that_is_not_finite_is_a_bad_step(project):
    model = """
    def loss(self, x, y):
        trap = (self.bias.sum() * 0).sqrt() if (x == 99).any() and self.training else 0
        return nn.functional.cross_entropy(self(x), y) + trap
"""
    project.x[16 * 24 + 3] = 99
    project.save(x=project.x)
    run = project.python_task(
        LINEAR + model, "train.shuffle=false", "train.max_steps=26", "data.test={inputs='x.npy', targets='y.npy'}"
    )
    run.finish()
    (rollback,) = run.events("rolled_back")
    assert (rollback["from_step"], rollback["to_step"], rollback["next_batch"]) == (25, 20, 25)
    assert "a gradient is not finite" in rollback["reason"]


def test_a_rollback_to_step_0_empties_a_buffer_that_started_empty(project):
    model = """
class Net(nn.Linear):
    def __init__(self):
        super().__init__(8, 3)
        self.register_buffer("centre", torch.empty(0))
    def forward(self, x):
        if self.centre.numel() == 0:
            self.centre = x.mean(0)
        return super().forward(x - self.centre)
"""
    project.x[3] = float("nan")
    project.save(x=project.x)
    whole = "data.test={inputs='x.npy', targets='y.npy'}"
    run = project.python_task(model, STANDARD, whole, "train.shuffle=false", "train.max_steps=5")
    run.finish()
    assert [(event["from_step"], event["to_step"]) for event in run.events("rolled_back")] == [(1, 0)]
    torch.testing.assert_close(run.tensors()["centre"], torch.tensor(project.x[16:32]).mean(0))


def test_callbacks_get_their_context_and_folders(project):
    model = """
    def on_step_end(self, context):
        import json
        (context.dir / f"{context.step}.json").write_text(json.dumps(vars(context), default=str))
    on_eval_end = on_step_end
"""
    run = project.python_task(LINEAR + model, STANDARD)
    run.finish()
    folder = run.directory / "trials/0/callbacks"
    assert len(list((folder / "train").iterdir())) == 60
    trained, judged = (json.loads((folder / name / "40.json").read_text()) for name in ("train", "eval"))
    assert (trained["trial"], trained["job"], trained["epoch"], "loss" in trained["metrics"]) == (0, "trainer", 2, True)
    assert (judged["job"], judged["metrics"]) == ("evaler.test", run.events("eval_done", step=40)[0]["metrics"])


def test_a_multi_task_model_is_told_the_head(project):
    model = """
class Net(nn.ModuleDict):
    def __init__(self):
        super().__init__({"a": nn.Linear(8, 3), "b": nn.Linear(8, 2)})
        self.register_buffer("turns", torch.zeros(2))
    def loss(self, x, y, head):
        self.turns["ab".index(head)] += 1
        return nn.functional.cross_entropy(self[head](x), y)
    def decode(self, x, head):
        return [head] * len(x)
"""
    project.save(z=project.y % 2)
    second = "data.other={inputs='x.npy', targets='z.npy', head='b'}"
    run = project.python_task(model, "data.train.head=a", second, "train.data={train=3, other=1}", "decoder.other={}")
    run.finish()
    assert run.tensors()["turns"].tolist() == [45, 15]
    assert {row["prediction"] for row in run.decoded("other", 60)} == {"b"}


def test_init_from_keeps_tied_weights_tied_and_names_a_wrong_tensor(project):
    model = """
class Net(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(8, 8, bias=False), nn.Linear(8, 8, bias=False), nn.Linear(8, 3, bias=False))
        self[1].weight = self[0].weight
"""
    run = project.python_task(model, STANDARD, "task.init_from=w.safetensors", "optimizer.learning_rate=0")
    good = {"0.weight": torch.eye(8), "2.weight": torch.ones(3, 8, dtype=torch.float16)}
    for tensors, expected in [
        ({"0.weight": good["0.weight"]}, "tensor 2.weight is missing"),
        ({**good, "3.weight": torch.ones(1)}, "has no tensor 3.weight"),
        ({**good, "2.weight": torch.ones(4, 8)}, "tensor 2.weight has the shape [4, 8]"),
    ]:
        save_file(tensors, project.folder / "w.safetensors")
        assert expected in run.finish(status=2).stderr
    save_file(good, project.folder / "w.safetensors")
    run.finish()
    assert torch.equal(run.tensors()["1.weight"], torch.eye(8))


def test_a_python_data_set_can_feed_the_built_in_classifier(project):
    project.python_task("def rows():\n    return list(zip(np.load(HERE / 'x.npy'), np.load(HERE / 'y.npy')))")
    from_python, from_files = project.run("data.train={python='model.py:rows'}"), project.run()
    from_python.finish()
    from_files.finish()
    assert from_python.weights() == from_files.weights()


def test_a_python_that_cannot_import_pytorch_is_an_error_that_says_why(project):
    (project.folder / "broken").mkdir()
    project.write("broken/torch.py", "raise ImportError('no cheese')")
    run = project.python_task("Net = nn.Linear")
    errors = run.finish(status=2, env={**os.environ, "PYTHONPATH": str(project.folder / "broken")}).stderr
    assert errors.count("ImportError: no cheese") == 1


def test_other_runs_never_start_python_and_the_coordinator_has_no_libtorch(project):
    run = project.run("train.max_steps=1000000").start()
    run.next("eval_done")
    assert "libtorch_cpu" in Path(f"/proc/{run.pid_of('trainer')}/maps").read_text()
    assert "libpython" not in Path(f"/proc/{run.pid_of('trainer')}/maps").read_text()
    assert "libtorch" not in Path(f"/proc/{run.process.pid}/maps").read_text()
    troupe("stop", run.directory)
