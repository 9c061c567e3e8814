"""Makes project/ and printed/ with a build of the release:

TROUPE_BUILD=RELEASE/build PYTHONPATH=tests/end_to_end ./dev exec python -B tests/released/make_runs.py
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import released
from conftest import Project
from harness import Run, predictions

ARRAYS = """\
[data.train]
inputs = "x.npy"
targets = "y.npy"
[data.test]
holdout = { from = "train", fraction = 0.2 }
"""
TRAINING = """\
[train]
max_steps = 40
batch_size = 16
log_every = 10
threads = 1
[optimizer]
learning_rate = 0.03
[checkpoint]
every_steps = 20
[evaler.test]
"""
SMALL = "[task]\nhidden = [8]\n"
CONFIGS = {
    "finished": f"{SMALL}dropout = 0.1\n{ARRAYS}{TRAINING}",
    "killed": f"""{SMALL}\
[data.train]
inputs = "spoiled_x.npy"
targets = "spoiled_y.npy"
[data.test]
inputs = "x.npy"
targets = "y.npy"
[train]
max_steps = 1500
batch_size = 1
shuffle = false
log_every = 100
threads = 1
[optimizer]
name = "sgd"
learning_rate = 0.02
params = {{ momentum = 0.5 }}
[checkpoint]
every_steps = 1000
at_steps = [200]
every_secs = 0.05
[evaler.test]
[export]
keep_latest = 1
[recovery]
loss_upper_bound = 50
""",
    # No loss gains as much as this tolerance, so the stop comes at the same step on any processor.
    "eventful": f"""{SMALL}{ARRAYS}{TRAINING.replace("max_steps = 40", "max_steps = 200")}\
[decoder.late]
data = "test"
max_backlog = 1
[early_stop]
window = 60
tolerance = 10
""",
    "sweep": f"""seed = 1
{SMALL}{ARRAYS}{TRAINING}\
[sweep]
search = "random"
max_trials = 4
asha = {{ min_steps = 20, factor = 2 }}
[sweep.space]
"optimizer.learning_rate" = {{ log_uniform = [1e-4, 1e-1] }}
""",
    "table": f"""{SMALL}kind = "regressor"
{ARRAYS.replace('inputs = "x.npy"\ntargets = "y.npy"', 'file = "table.csv"\ntarget = "price"')}{TRAINING}""",
    "module": f"""[task]
kind = "python"
file = "model.py"
class = "Net"
loss = "cross_entropy"
[data.train]
python = "model.py:rows"
[data.test]
holdout = {{ from = "train", fraction = 0.2 }}
{TRAINING}""",
}
MODEL = """\
from pathlib import Path

import numpy as np
from torch import nn


def rows():
    here = Path(__file__).parent
    return list(zip(np.load(here / "x.npy"), np.load(here / "y.npy").astype(np.int64), strict=True))


class Net(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(4, 4, bias=False), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 3))

    def decode(self, inputs):
        return [f"class {each}" for each in self(inputs).argmax(1).tolist()]
"""


def write_inputs(project):
    generator = np.random.default_rng(0)
    x = generator.standard_normal((2000, 4), dtype=np.float32)
    y = x[:, :3].argmax(1).astype(np.uint8)
    spoiled, spoiled_y = x[:1600].astype(np.float16), y[:1600].copy()
    spoiled[250], spoiled_y[250] = [10_000, 0, 0, 0], 1  # A huge loss.
    project.save(x=x[:100], y=y[:100], new=x[100:110], spoiled_x=spoiled, spoiled_y=spoiled_y)
    colours = ["red", "grün", "blue"]
    rows = [
        f"{size:.2f},{colours[kind]},{10 + 3 * size + kind:.2f}\n" for size, kind in zip(x[:40, 0], y, strict=False)
    ]
    project.write("table.csv", "".join(["size,colour,price\n", *rows, "NA,red,10\n"]))
    project.write("model.py", MODEL)
    project.config.unlink()
    for name, text in CONFIGS.items():
        project.write(f"{name}.toml", text)


def killed(_, run):
    """After a rollback, with a resume checkpoint as its newest."""
    run.start().next("rolled_back")
    run.ever("exported")
    run.next("checkpoint_saved", lambda event: event["seq"] > run.events("rolled_back")[-1]["seq"], kind="resume")
    run.kill()
    assert run.events("checkpoint_saved")[-1]["kind"] == "resume", "the kill came late: run this again"
    assert not run.living_workers(within=10)


def eventful(project, run):
    """The decoder waits for a node, and the trainer for the decoder. The trainer is killed, and a node is lost."""
    placed = ["train.node=local", "evaler.test.node=local", "decoder.late.node=late"]
    run.start("--listen=127.0.0.1:0", *(f"--set={each}" for each in placed))
    run.next("job_status", lambda event: "waiting" in event["text"] and run.events("eval_done"), job="trainer")
    run.signal("trainer")
    run.next("job_started", job="trainer")
    first = project.node(run, "first", "--labels", "late")
    run.next("job_started", job="decoder.late")
    first.kill()
    run.next("node_lost")
    second = project.node(run, "second", "--labels", "late")
    run.wait()
    second.wait()
    assert run.events("trial_ended")[0]["outcome"] == "early_stopped"
    assert len(run.events("job_lost")) == 2


def main(root):
    project = Project(root / "project")
    printed = root / "printed"
    printed.mkdir()
    write_inputs(project)
    for name, (export, rows) in released.RUNS.items():
        run = Run(project.folder / f"{name}.toml", project.folder / name)
        try:
            {"killed": killed, "eventful": eventful}.get(name, lambda _, run: run.finish("--slots=1"))(project, run)
        finally:
            for each in [run, *project.nodes]:
                each.kill()
        assert name != "sweep" or run.events("trial_ended", outcome="pruned")
        shown = {
            "status_json": released.status_json(run.directory),
            "predictions": predictions(run.directory / export, project.folder / rows),
        }
        lines = ",\n".join(
            f"{json.dumps(key)}: {json.dumps(value, ensure_ascii=False)}" for key, value in shown.items()
        )
        (printed / f"{name}.json").write_text(f"{{\n{lines}\n}}\n")

    unwanted = ["summaries", "join.toml", "coordinator.toml", "first", "second", "*.stderr", "__pycache__"]
    for made in (project.folder, printed):
        kept = released.RELEASED / made.name
        shutil.rmtree(kept, ignore_errors=True)
        shutil.copytree(made, kept, ignore=shutil.ignore_patterns(*unwanted))
        released.replace_root(kept, project.folder, released.PLACEHOLDER)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        (Path(scratch) / "project").mkdir()
        main(Path(scratch).resolve())
