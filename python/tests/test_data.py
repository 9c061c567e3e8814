"""Each kind of data goes on from a checkpoint as if nothing had happened."""

import pytest
from fake_worker import tensors_of

KINDS = """
class Noisy(Dataset):
    def __init__(self): self.generator, self.epoch = torch.Generator().manual_seed(3), 0
    def set_epoch(self, epoch): self.epoch = epoch
    def __len__(self): return 9
    def __getitem__(self, row):
        return torch.randn(2) + torch.rand(2, generator=self.generator) + random.random() + row + self.epoch
class Stream(IterableDataset):
    def __iter__(self):
        for row in random.sample(range(5), 5): yield torch.randn(2) + row
class Counted:
    at = 0
    def state_dict(self): return {"at": self.at}
    def load_state_dict(self, saved): self.at = saved["at"]
    def __iter__(self):
        while self.at < 5:
            self.at += 1
            yield torch.randn(3, 2) + self.at
        self.at = 0
class Sized(Counted):
    def __len__(self): return 5
class Wrapper:
    def __init__(self, loader): self.loader = loader
    def __len__(self): return len(self.loader)
    def __iter__(self): return iter(self.loader)
    def state_dict(self): return self.loader.state_dict()
    def load_state_dict(self, saved): self.loader.load_state_dict(saved)
def endless():
    while True: yield from DataLoader(Noisy(), 2, shuffle=True)
"""
DATA = {
    "none": "None",
    "list": "list(torch.randn(5, 3, 2))",
    "map": "DataLoader(Noisy(), 2, shuffle=True, generator=torch.Generator().manual_seed(1))",
    "workers": "DataLoader(Noisy(), 2, shuffle=True, num_workers=1, persistent_workers=True)",
    "stateful": "Counted()",
    "sized stateful": "Sized()",
    "stream": "DataLoader(Stream(), 1, num_workers=1, persistent_workers=True)",
    "wrapped": "Wrapper(DataLoader(Noisy(), 2, shuffle=True))",
    "iterator": "endless()",
}


def write(project, data, frequency=None, limit=""):
    body = "for x in batch: train(step, x, len(batch))" if frequency else "train(step, batch)"
    loop = f"for step, batch in troupe.steps({data}, state=state, update_frequency={frequency}, {limit}):\n"
    marks = "    step.log(epoch=step.epoch, starts=step.starts_epoch, ends=step.ends_epoch, restored=step.restored)\n"
    return project.write(f"{KINDS}{loop}    {body}\n{marks}")


@pytest.mark.parametrize("frequency", [None, 2])
@pytest.mark.parametrize("kind", DATA)
def test_a_restart_is_exact_inside_an_epoch_and_at_its_end(project, kind, frequency):
    write(project, DATA[kind], frequency).assert_exact(8, [3, 4] if frequency else [2, 5])


@pytest.mark.parametrize("kind", DATA)
def test_a_rollback_skips_the_same_batches_whenever_it_is_noticed(project, kind):
    write(project, DATA[kind])
    ends = []
    for noticed in (None, 6, 8):
        job = project.start()
        if noticed is None:
            job.run(2)
            saved = job.capture()
            job = project.start()
        else:
            job.run(noticed)
        job.restore(saved)
        if kind == "iterator" and noticed:
            assert job.run(7, next_batch=6, expected="failed")["kind"] == "needs_new_process"
            continue
        steps = job.run(7, next_batch=6)
        assert (steps["first"], steps["next_batches"]) == (3, [7, 8, 9, 10, 11])
        assert steps["logged"]["restored"] == [1, 0, 0, 0, 0]
        ends.append(job.capture().read_bytes())
    assert len(set(ends)) == 1


@pytest.mark.parametrize("kind", ["map", "stateful", "sized stateful", "wrapped"])
def test_a_return_to_step_0_is_exact(project, kind):
    job = write(project, DATA[kind]).start()
    first = job.capture()
    losses = job.run(7)["logged"]["loss"]
    job.restore(first)
    assert job.run(7)["logged"]["loss"] == losses


@pytest.mark.parametrize("frequency", [None, 2])
def test_the_weights_do_not_depend_on_workers(project, frequency):
    options = ["", "num_workers=2", "num_workers=1, persistent_workers=True"]
    loaders = [f"DataLoader(Noisy(), 2, shuffle=True, {option})" for option in options]
    ends = [tensors_of(write(project, loader, frequency).straight(12)) for loader in loaders]
    assert ends[0] == ends[1] == ends[2]


def test_each_pass_has_every_row_once_in_a_new_order_and_none_is_loaded_in_vain(project):
    project.write("""
        class Rows(Dataset):
            def __len__(self): return 100
            def __getitem__(self, row): print("loaded"); return row
        for step, row in troupe.steps(DataLoader(Rows(), shuffle=True), state={}): step.log(loss=row)""")
    job = project.start()
    rows = job.run(200)["logged"]["loss"]
    assert sorted(rows[:100]) == sorted(rows[100:]) == list(range(100))
    assert rows[:100] != rows[100:]
    assert project.start().run(1, next_batch=170)["logged"]["loss"] == [rows[170]]
    # The jump opens each of its two passes, to learn how long that is.
    assert job.log.read_text().count("loaded") == 200 + 2 + 1


@pytest.mark.parametrize("kind", ["map", "stateful"])
def test_a_step_takes_fewer_batches_where_the_epoch_ends(project, kind):
    steps = write(project, DATA[kind], 2, "max_epochs=2").start().run(100)
    assert (steps["next_batches"], steps["last"]) == ([2, 4, 5, 7, 9, 10], True)
    marks = [steps["logged"][name] for name in ("epoch", "starts", "ends")]
    assert marks == [[1, 1, 1, 2, 2, 2], [1, 0, 0, 1, 0, 0], [0, 0, 1, 0, 0, 1]]


def test_epochs_of_sized_data_follow_the_step_through_a_rollback(project):
    steps = write(project, DATA["map"], None, "max_epochs=1.2").start().run(100, next_batch=3)
    assert (steps["logged"]["ends"], steps["next_batches"][-1]) == ([0, 0, 0, 0, 1, 0], 9)


def test_data_with_no_length_reports_at_each_epoch_that_is_a_checkpoint(project):
    job = write(project, "DataLoader(Stream(), 2)", None, "max_epochs=2, checkpoint_every='epoch'").start()
    assert [job.ready[key] for key in ("last_step", "checkpoint_every")] == [None, None]
    reports = [job.run(100) for _ in range(3)]
    assert [one["wants_checkpoint"] for one in reports[:2]] == [True, True]
    assert [(one["next_batches"], one["last"]) for one in reports] == [
        ([1, 2, 3], False),
        ([4, 5, 6], True),
        ([], True),
    ]


def test_reading_up_to_a_position_is_announced(project):
    saved = write(project, DATA["wrapped"]).straight(7)
    job = project.start()
    job.restore(saved)
    job.run(8)
    assert (job.statuses, job.control[2]) == (["reading the data up to batch 7", ""], 0)


def test_a_script_with_an_arbitrary_seed_keeps_its_first(project):
    project.write("""
        torch.seed()
        for step, x in troupe.steps(DataLoader(torch.arange(18.).view(9, 2), shuffle=True), state=state):
            train(step, x)""")
    job = project.start()
    job.run(2)
    saved, losses = job.capture(), job.run(6)["logged"]["loss"]
    job = project.start()
    job.restore(saved)
    assert job.run(6)["logged"]["loss"] == losses


def test_another_length_of_data_is_refused(project):
    saved = write(project, "list(torch.randn(5, 3, 2))").straight(2)
    failure = write(project, "list(torch.randn(6, 3, 2))").start().restore(saved, expected="failed")
    assert (failure["kind"], "has 6 batches, and had 5" in failure["text"]) == ("misuse", True)


@pytest.mark.parametrize("kind", ["Noisy(), 2, shuffle=True, num_workers=1", "Rows(), 1", "Rows(), 1, num_workers=1"])
def test_torchdata(project, kind):
    pytest.importorskip("torchdata.stateful_dataloader")
    project.write(f"""{KINDS}
from torchdata.stateful_dataloader import StatefulDataLoader
class Rows(Counted, IterableDataset):
    def __iter__(self): return (torch.ones(2) * self.at for _ in Counted.__iter__(self))
for step, x in troupe.steps(StatefulDataLoader({kind}), state=state): train(step, x)""")
    job, ends = project.start(), []
    saved = [job.capture(), *(job.run(stop) and job.capture() for stop in (2, 5, 12))]
    for path in saved[:-1]:
        job = project.start()
        job.restore(path)
        job.run(12)
        ends.append(tensors_of(job.capture(), "model."))
    assert ends == [tensors_of(saved[-1], "model.")] * 3


def test_accelerate(project):
    pytest.importorskip("accelerate")
    project.write(f"""{KINDS}
import accelerate
accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=2)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2)
loader = DataLoader(Noisy(), 2, shuffle=True)
model, optimizer, loader, scheduler = accelerator.prepare(model, optimizer, loader, scheduler)
state = dict(model=model, optimizer=optimizer, scheduler=scheduler)
for step, batches in troupe.steps(loader, state=state, update_frequency=2):
    for x in batches:
        with accelerator.accumulate(model):
            loss = model(x).square().mean()
            accelerator.backward(loss); optimizer.step(); scheduler.step(); optimizer.zero_grad(); step.log(loss=loss)
    assert accelerator.sync_gradients""")
    project.assert_exact(8, [2, 3])
    assert project.job.warnings == []


def test_the_states_that_are_noted_for_each_batch_are_the_generators_own():
    import numpy

    from troupe._determinism.generators import HostStates, host_generators
    from troupe._state import draws

    states = HostStates()
    for draw in [lambda: None, numpy.random.randn, numpy.random.randn, lambda: None, numpy.random.rand] * 2:
        draw()
        assert draws.packed(states.read()) == draws.frozen(host_generators())
