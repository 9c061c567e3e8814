"""Faults are planted in scripts, and troupe has to name each one."""

import json
import subprocess

import pytest
from harness import TROUPE, troupe

SCRIPT = """
from torch.utils.data import DataLoader, TensorDataset

class Head(nn.Linear):
    def forward(self, hidden, x):
        scale = torch.log(x[:, :1].abs())  # log
        bend = (self.bias * x[:, 1:2]).abs().sqrt()  # sqrt
        return super().forward(hidden) + 0.01 * scale + 0.01 * bend

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Dropout(0.1)), Head(16, 1)

    def forward(self, x):
        return self.head(self.body(x), x)

torch.manual_seed(0)
x = torch.randn(1600, 4)
y = 0.3 * torch.randn(1600, 1)
x[1400, 3], x[1000, 0], x[600, 1], y[200] = float("nan"), 0, 0, 1e4
model = Net()
optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
loader = DataLoader(TensorDataset(x, y), 16, sampler=range(1599, -1, -1))
state = {"model": model, "optimizer": optimizer}
for step, (inputs, targets) in troupe.steps(loader, state=state, max_epochs=1, checkpoint_every=10):
    optimizer.zero_grad()  # first
    loss = (model(inputs) - targets).square().mean()
    loss.backward()
    optimizer.step()
    step.log(loss=loss)
"""
SETS = ["recovery.spike_factor=20", "recovery.spike_window=10", "recovery.max_trials=4", "checkpoint.keep=20"]


def line_of(project, mark):
    lines = (project.source / "train.py").read_text().splitlines()
    return next(number for number, text in enumerate(lines, 1) if text.endswith(f"# {mark}"))


def incidents(run):
    return json.loads(troupe("status", run.directory, "--json").stdout)["incidents"]


@pytest.fixture(scope="module")
def project(shared_scripts):
    return shared_scripts.write(SCRIPT)


@pytest.fixture(scope="module")
def night(project):
    run = project.run(*SETS)
    # As by default. Outside the project, a new file would be taken for a temporary one and let through.
    run.directory = project.source / "night"
    run.said = run.finish().stderr
    return run


def test_each_planted_fault_is_named(project, night):
    gists = [incident["gist"] for incident in incidents(night)]
    assert gists[0] == "the loss is nan: row 1400 holds NaN in input 0"
    logged = f"log gave -inf in `head` (Head), at train.py:{line_of(project, 'log')}"
    assert gists[1] == f"the loss is inf: {logged}, and the step is fine without row 1000"
    rooted = f"the gradient of sqrt was -inf in `head` (Head), at train.py:{line_of(project, 'sqrt')}"
    assert gists[2].endswith(f"{rooted}, and the step is fine without row 600")
    assert gists[-1].endswith("the step is fine without row 200")
    assert all(gist in night.said for gist in gists)


def test_a_spike_names_the_layers_that_stand_out(night):
    (found,) = night.events("rolled_back")[-1]["autopsy"]
    assert {layer["name"] for layer in found["layers"]} == {"`head` (Head)", "`body.0` (Linear)"}
    assert all(layer["gradient"] > 100 for layer in found["layers"])


def test_the_batch_is_saved_with_its_rows(night):
    import torch

    (found,) = night.events("rolled_back")[0]["autopsy"]
    saved = torch.load(night.directory / found["batch_file"])
    assert saved["rows"] == [list(range(1407, 1391, -1))]
    assert saved["batches"][0][0].isnan().nonzero().tolist() == [[7, 3]]


def test_autopsies_change_no_byte(project, night):
    plain = project.run(*SETS, "recovery.autopsy_secs=0")
    plain.finish()
    assert [event["autopsy"] for event in plain.events("rolled_back")] == [[] for _ in night.events("rolled_back")]
    assert plain.weights() == night.weights()


def contents(run):
    return {name: file.read_bytes() for name, file in run.files().items()}


def test_replay_takes_the_latest_incident_and_leaves_the_run_untouched(project, night):
    import torch

    before = contents(night)
    done = project.troupe("replay", night.directory, "--save", "step.pt")
    assert "the step is fine without row 200" in done.stdout
    saved = torch.load(project.source / "step.pt")
    assert 200 in saved["rows"][0]
    assert set(saved["state"]) == {"model", "optimizer"}
    assert contents(night) == before


def test_replay_checks_a_sound_step_and_stops_in_it_with_the_pinned_code(project, night):
    project.edit("optimizer.zero_grad()  # first", "raise SystemExit('edited')  # first")
    command = [TROUPE, "replay", night.directory, "--step=25", "--pdb"]
    try:
        typed = "p ('number', step.number)\ncontinue\n"
        options = {"cwd": project.source, "env": project.environment, "capture_output": True, "timeout": 600}
        done = subprocess.run(command, input=typed, text=True, **options)
    finally:
        project.edit("raise SystemExit('edited')  # first", "optimizer.zero_grad()  # first")
    assert done.returncode == 0, done.stderr
    assert f"train.py({line_of(project, 'first')})" in done.stdout + done.stderr
    assert "('number', 25)" in done.stdout + done.stderr
    assert "the same as in the run, for 5 steps" in done.stdout


def test_replay_refuses_a_step_that_the_run_has_not_made(project, night):
    assert "only as far as step" in project.troupe("replay", night.directory, "--step=5000", status=2).stderr


def test_an_autopsy_that_hangs_is_given_up_and_the_rollback_goes_on(scripts):
    scripts.write("""
        toy = Toy()
        for step, batch in troupe.steps(toy.batches, state=toy.state, max_steps=5):
            if torch.overrides.has_torch_function((batch[0],)):
                os.read(os.pipe()[0], 1)
            step.log(loss=toy.train(*batch) * (float("nan") if batch[0].equal(toy.batches[2][0]) else 1))
        """)
    run = scripts.run("recovery.autopsy_secs=2")
    run.finish()
    (rollback,) = run.events("rolled_back")
    assert rollback["autopsy"][0]["failure"] == "it took longer than recovery.autopsy_secs = 2"
    assert not run.events("job_lost")


def test_a_halt_for_a_corrupt_row_advises_mending_the_data(project):
    run = project.run("recovery.max_trials=0")
    run.finish(status=1)
    (halt,) = run.events("halted")
    assert "mend the data" in halt["reason"]
    assert "rate_factor" not in halt["reason"]


def test_the_replay_of_a_step_that_hangs_ends_and_names_its_line(scripts):
    scripts.write("""
        toy = Toy()
        for step, batch in troupe.steps(toy.batches, state=toy.state, max_steps=5):
            if step.number == 3:
                os.read(os.pipe()[0], 1)  # stuck
            step.log(loss=toy.train(*batch))
        """)
    run = scripts.run("recovery={hang_timeout_secs=3, max_restarts=0}")
    run.finish(status=1)
    said = scripts.troupe("replay", run.directory, status=1).stderr
    assert "step 3 hung" in said
    assert f"train.py:{line_of(scripts, 'stuck')}" in said


def test_a_replay_whose_data_hangs_on_the_way_to_its_step_ends_too(scripts):
    scripts.write("""
        toy = Toy()

        class Stream:
            def __iter__(self):
                for batch in toy.batches:
                    if "BLOCKED" in os.environ:
                        os.read(os.pipe()[0], 1)  # stuck
                    yield batch

        for step, batch in troupe.steps(Stream(), state=toy.state, max_steps=5, checkpoint_every=2):
            step.log(loss=toy.train(*batch))
        """)
    run = scripts.run("recovery.hang_timeout_secs=3")
    run.finish()
    scripts.environment["BLOCKED"] = "1"
    said = scripts.troupe("replay", run.directory, "--step=5", status=1).stderr
    assert f"train.py:{line_of(scripts, 'stuck')}" in said


REPLICAS = """
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

dist.init_process_group("gloo")
torch.manual_seed(0)
x, y = torch.randn(320, 4), 0.3 * torch.randn(320, 1)
y[101] = 1e30
model = nn.parallel.DistributedDataParallel(nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
rows = TensorDataset(x, y)
loader = DataLoader(rows, 4, sampler=DistributedSampler(rows, shuffle=False))
for step, (inputs, targets) in troupe.steps(loader, state={"model": model, "optimizer": optimizer}, max_epochs=1):
    if step.number == 30 and dist.get_rank() == 1 and puppet.once("deadlock"):
        os.read(os.pipe()[0], 1)  # stuck
    optimizer.zero_grad()
    loss = (model(inputs) - targets).square().mean()
    loss.backward()  # waits
    optimizer.step()
    step.log(loss=loss)
"""


def test_among_replicas_the_rank_is_named_for_a_bad_row_and_for_a_deadlock(scripts):
    run = scripts.write(REPLICAS).run("train.replicas=2", "recovery.hang_timeout_secs=6")
    run.finish("--slots=2")
    bad, hang = (incident["gist"] for incident in incidents(run))
    assert "on rank 1, " in bad
    assert bad.endswith("the step is fine without row 101")
    assert f"rank 1 at train.py:{line_of(scripts, 'stuck')}" in hang
    assert f"rank 0 at train.py:{line_of(scripts, 'waits')}" in hang


STUCK = """
import ctypes
from torch.utils.data import DataLoader

class Rows:
    def __len__(self):
        return 64

    def __getitem__(self, index):
        if index == 20 and puppet.once("loader"):
            ctypes.PyDLL(None).read(os.pipe()[0], ctypes.create_string_buffer(1), 1)  # loader
        return torch.full((4,), index / 64), torch.zeros(1)

toy = Toy()
for step, batch in troupe.steps(DataLoader(Rows(), 4, num_workers=2), state=toy.state, max_epochs=1):
    if step.number == 12 and puppet.once("crash"):
        ctypes.string_at(0)  # crash
    puppet.meet(step, toy.state)  # meets
    step.log(loss=toy.train(*batch))
"""


def test_a_stuck_loader_worker_and_a_segfault_name_their_lines_and_a_live_run_gives_its_stacks(scripts):
    run = scripts.write(STUCK).run("recovery.hang_timeout_secs=5").set_gates("kill-14").start()
    run.reach("kill-14")
    stacks = troupe("stacks", run.directory).stdout
    assert "the script: puppet.py:" in stacks
    assert f'train.py", line {line_of(scripts, "meets")}, in <module>' in stacks
    run.kill_job("trainer")
    run.wait()
    hang, crash, _ = (incident["gist"] for incident in incidents(run))
    assert hang.endswith(f"a loader worker at train.py:{line_of(scripts, 'loader')}")
    assert "SIGSEGV" in crash
    assert crash.endswith(f"the script at train.py:{line_of(scripts, 'crash')}")
    assert "it is not running" in troupe("stacks", run.directory, status=2).stderr
