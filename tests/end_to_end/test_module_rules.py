"""What a module task may rely on: whole-set metrics, padding, first weights, replicas, its code, and `verify`."""

import json
import runpy

import numpy as np
import pytest
import torch
from harness import troupe
from safetensors.torch import load, save_file
from torch.nn import functional

IN_ORDER = [
    "data={train={inputs='x.npy', targets='y.npy'}}",
    "evaler={train={batch_size=7}}",
    "optimizer={name='sgd', learning_rate=0.1, params={momentum=0.5}}",
    "train.shuffle=false",
    "task.loss=cross_entropy",
]
TWO_LAYERS = """
class Net(nn.Module):
    def __init__(self, **options):
        super().__init__()
        torch.manual_seed(0)
        self.body, self.head, self.gain = nn.Linear(8, 5), nn.Linear(5, 3), 1.0
        self.setup(**options)
    def setup(self): pass
    def forward(self, x): return self.head(self.body(x).tanh() * self.gain)
"""


def net_of(project):
    return runpy.run_path(project.folder / "model.py")["Net"]()


def train_plainly(net, x, y, steps, batch, after=lambda step: None):
    optimizer = torch.optim.SGD(net.parameters(), 0.1, momentum=0.5)
    for step in range(steps):
        rows = slice(step * batch % len(x), step * batch % len(x) + batch)
        optimizer.zero_grad()
        functional.cross_entropy(net(torch.tensor(x[rows])), torch.tensor(y[rows])).backward()
        optimizer.step()
        after(step + 1)
    return net.state_dict()


def test_padding_counts_nowhere_and_set_metrics_sees_the_whole_set(project):
    x, y = project.x[:320].reshape(64, 5, 8), project.y[:320].reshape(64, 5).copy()
    y[np.arange(5) >= np.repeat([1, 5, 0, 3], 16)[:, None]] = -100
    project.save(x=x, y=y)
    tagger = """
    def forward(self, x): return self.head(self.body(x).tanh()).transpose(1, 2)
    def set_metrics(self, outputs, targets):
        return {"perplexity": nn.functional.cross_entropy(outputs, targets).exp(), "rows": len(targets)}
    def decode(self, x): return ["half a pair: " + chr(0xDC80)] * len(x)
"""
    run = project.python_task(TWO_LAYERS + tagger, *IN_ORDER, "train.update_frequency=4", "decoder.train={}")
    run.finish()
    net = net_of(project)
    torch.testing.assert_close(run.tensors(), train_plainly(net, x, y, 60, 64), atol=1e-4, rtol=1e-4)
    outputs, targets = net(torch.tensor(x)), torch.tensor(y)
    loss = functional.cross_entropy(outputs, targets).item()
    accuracy = (outputs.argmax(1) == targets)[targets != -100].double().mean().item()
    expected = {"loss": loss, "accuracy": accuracy, "perplexity": np.exp(loss), "rows": 64}
    assert run.events("eval_done")[-1]["metrics"] == pytest.approx(expected, abs=1e-4)
    assert run.decoded("train", 60)[0]["prediction"] == "half a pair: \\udc80"


def test_what_a_callback_changes_reaches_every_replica_and_outlives_a_kill(project):
    project.save(x=project.x[:64], y=project.y[:64])
    callback = """
    def setup(self): self.body.requires_grad_(False)
    def after(self, step):
        self.head.weight.data.clamp_(-0.3, 0.3)
        if step == 7: self.gain = 0.5; self.body.requires_grad_(True)
    def on_step_end(self, context):
        self.after(context.step)
        if context.step == 55 and not (HERE / "killed").exists(): (HERE / "killed").touch(); os.kill(os.getpid(), 9)
"""
    run = project.python_task(TWO_LAYERS + callback, *IN_ORDER, "evaler={}", "train.replicas=2")
    run.finish()
    assert len(run.events("job_lost")) == 1
    net = net_of(project)
    expected = train_plainly(net, project.x[:64], project.y[:64], 60, 16, net.after)
    torch.testing.assert_close(run.tensors(), expected, atol=1e-4, rtol=1e-4)


def write_first_weights(folder, weights):
    """The same weights, as several programs save them."""
    torch.save(weights, folder / "plain.pt")
    torch.save(weights, folder / "old.pth", _use_new_zipfile_serialization=False)
    torch.save(
        {"epoch": 3, "state_dict": {f"module.{name}": one for name, one in weights.items()}}, folder / "ddp.ckpt"
    )
    save_file({name.replace("body.", "body._orig_mod."): one for name, one in weights.items()}, folder / "compiled")
    for name, index, save in (
        ("shards", "model.safetensors", save_file),
        ("pickled_shards", "pytorch_model.bin", torch.save),
    ):
        (folder / name).mkdir()
        places = {key: f"part-{len(key) % 2}" for key in weights}
        for part in set(places.values()):
            save({key: weights[key] for key in weights if places[key] == part}, folder / name / part)
        (folder / name / f"{index}.index.json").write_text(json.dumps({"weight_map": places}))
    return ["plain.pt", "old.pth", "ddp.ckpt", "compiled", "shards", "pickled_shards"]


def test_first_weights_come_in_any_usual_form_and_go_through_the_load_hooks(project):
    project.save(x=project.x[:64], y=project.y[:64])
    hook = """
    def setup(self):
        self.register_buffer("log_gain", torch.zeros(5))
        self.register_load_state_dict_post_hook(lambda net, _: setattr(net, "gain", net.log_gain.exp()))
"""
    run = project.python_task(TWO_LAYERS + hook, *IN_ORDER, "train.max_steps=4")
    net = net_of(project)
    first = {name: torch.randn_like(value) / 2 for name, value in net.state_dict().items()}
    forms = write_first_weights(project.folder, first)
    run.finish(f'--set=sweep.space={{"task.init_from"={[str(project.folder / form) for form in forms]}}}', "--slots=1")
    net.load_state_dict(first)
    expected = train_plainly(net, project.x[:64], project.y[:64], 4, 16)
    for trial in range(len(forms)):
        torch.testing.assert_close(load(run.weights(trial=trial)), expected)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda folder: (folder / "shards/part-0").unlink(), "the shard `part-0` is not beside it"),
        (lambda folder: (folder / "shards/model.safetensors.index.json").write_text("[]"), "no index of shards"),
        (lambda folder: (folder / "plain.pt").replace(folder / "shards/model.safetensors"), "torch.save wrote this"),
    ],
)
def test_first_weights_that_cannot_be_used_are_named(project, spoil, words):
    write_first_weights(project.folder, {"fc0.weight": torch.zeros(3, 8), "fc0.bias.": torch.zeros(3)})
    spoil(project.folder)
    assert words in project.run("task.init_from=" + str(project.folder / "shards")).finish(status=2).stderr


def test_a_pickle_that_would_run_code_is_refused(project):
    class Toucher:
        def __reduce__(self):
            return (project.folder / "touched").touch, ()

    torch.save({"head.bias": Toucher()}, project.folder / "first.pt")
    run = project.python_task(TWO_LAYERS, *IN_ORDER, f"task.init_from={project.folder / 'first.pt'}")
    assert "weights_only" in run.finish(status=2).stderr
    assert not (project.folder / "touched").exists()


def test_what_troupe_cannot_follow_is_named(project, monkeypatch):
    project.save(x=project.x[:65], y=project.y[:65])
    monkeypatch.setenv("TROUPE_PYTHON", str(project.folder / "old/bin/python"))
    habits = """
    def setup(self):
        self.blocks, self.teacher = {"a": [nn.Linear(2, 2)]}, [nn.Linear(2, 2).requires_grad_(False)]
        self.norm, self.fixed, self.act = nn.BatchNorm1d(5), nn.Dropout().eval(), nn.ReLU()
    def on_step_end(self, context):
        if context.step == 3: self.act = nn.GELU()
        if context.step == 25: self.head = nn.Linear(5, 4)
"""
    errors = project.python_task(TWO_LAYERS + habits, *IN_ORDER).finish(status=2).stderr
    for words in ("`blocks` will be neither", "`fixed` is in eval mode", "drop_last", "TROUPE_PYTHON", "layers at act"):
        assert words in errors
    assert "`head.bias`" in errors
    assert "teacher" not in errors


def test_a_command_restarts_and_exports_the_code_that_it_began_with(project):
    project.write("helper.py", "GAIN = 0.5")
    edits = """
    def setup(self): import helper; self.gain = helper.GAIN
    def on_step_end(self, context):
        if context.step == 30 and "helper.py" in os.listdir(HERE):
            (HERE / "helper.py").unlink()
            (HERE / "model.py").write_text("not Python")
            os.kill(os.getpid(), 9)
"""
    project.save(x=project.x[:64], y=project.y[:64])
    run = project.python_task(TWO_LAYERS + edits, *IN_ORDER)
    before = (project.folder / "model.py").read_text()
    run.finish()
    assert len(run.events("job_lost", job="trainer")) == 1
    assert {file.name: file.read_text() for file in (run.export() / "code").iterdir()} == {
        "model.py": before,
        "helper.py": "GAIN = 0.5",
    }
    project.write("model.py", before.replace("import helper; self.gain = helper.GAIN", "self.gain = 0.5"))
    expected = train_plainly(net_of(project), project.x[:64], project.y[:64], 60, 16)
    torch.testing.assert_close(run.tensors(), expected, atol=1e-4, rtol=1e-4)


def test_verify_passes_a_counter_in_the_module_and_names_one_outside_it(project):
    counter = """
    def forward(self, x):
        global SEEN
        self.gain *= 0.99
        SEEN += self.training and self.leaks
        return self.head(self.body(x).tanh() * self.gain + SEEN)
    def setup(self, leaks): self.leaks = leaks
SEEN = 0
"""
    sets = [f"--set={each}" for each in project.python_task(TWO_LAYERS + counter, *IN_ORDER).sets]
    assert troupe("verify", project.config, *sets, "--set=task.params.leaks=false").stdout.startswith("exact")
    report = troupe("verify", project.config, *sets, "--set=task.params.leaks=true", status=1).stdout
    assert "model.SEEN" in report
    assert troupe("verify", project.config, "--set=optimizer.schedule.kind=cosine").stdout.startswith("exact")
