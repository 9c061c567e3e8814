"""A pass over the data is opened again as it first was, whatever the data and the loop have changed since."""

import pytest
from test_carry import assert_comes_back

PARTS = """
import numpy as np
X = torch.randn(12, 2)
NOISE = 1.0
class Noisy(Dataset):
    own = 1.0
    def __len__(self): return 12
    def __getitem__(self, index): return X[index] * self.own + NOISE * torch.randn(2)
class Counting:
    passes = 0
    def __len__(self): return 12
    def __iter__(self):
        self.passes += 1
        return iter(torch.randperm(12, generator=torch.Generator().manual_seed(self.passes)).tolist())
class InPlace:
    def __init__(self, size): self.order, self.ended = np.arange(size), 0
    def __len__(self): return 12
    def __iter__(self):
        np.random.shuffle(self.order)
        yield from ((self.order[:12] + self.ended) % 12).tolist()
        self.ended += 1
class Stream:
    read = 0
    def __iter__(self):
        for index in range(4):
            self.read += 1
            yield X[:3] * self.read * NOISE
class Buffered:
    '''Its state has how far it has read, but not the rows that wait in its buffer.'''
    start = at = 0
    def __iter__(self):
        waiting, self.at, self.start = [], self.start, 0
        while self.at < 4 or waiting:
            while self.at < 4 and len(waiting) < 3:
                waiting.append(X[3 * self.at :][:3])
                self.at += 1
            yield waiting.pop(random.randrange(len(waiting)))
        self.at = 0
    def state_dict(self): return {"at": self.at}
    def load_state_dict(self, saved): self.start = self.at = saved["at"]
class Growing:
    epoch = 0
    def set_epoch(self, epoch): self.epoch = epoch
    def __len__(self): return 2 + self.epoch
    def __iter__(self): return iter(torch.randperm(12).view(-1, 2)[: len(self)].tolist())
rows = Noisy()
"""
# Each has four batches in a pass.
DATA = {
    "a data set that the loop changes": "DataLoader(rows, 3, shuffle=True)",
    "workers": "DataLoader(rows, 3, num_workers=1)",
    "workers that last": "DataLoader(rows, 3, num_workers=1, persistent_workers=True)",
    "a sampler that counts": "DataLoader(rows, 3, sampler=Counting())",
    "one that shuffles in place": "DataLoader(rows, 3, sampler=InPlace(12))",
    "a stream that counts": "Stream()",
    "a stream with a buffer": "Buffered()",
}


def write(project, data, options="", inside="", before=""):
    return project.write(f"""{PARTS}{before}
for step, x in troupe.steps({data}, state=state, {options}):
    train(step, x)
    {inside}""")


@pytest.mark.parametrize("kind", DATA)
def test_a_restart_and_a_rollback_are_exact_in_a_later_pass(project, kind):
    inside = "if step.number in (4, 6): NOISE /= 2; rows.own += 1"
    assert_comes_back(write(project, DATA[kind], inside=inside), stops=(4, 6, 7), steps=11)


def test_a_large_order_that_is_shuffled_in_place_comes_back_in_a_new_process(project):
    job = write(project, "DataLoader(rows, 3, sampler=InPlace(200_000))").start()
    saved = [job.run(stop) and job.capture() for stop in (2, 6)]
    wanted = job.run(10)["logged"]["loss"]
    for path in saved:
        job = project.start()
        job.restore(path)
        assert job.run(10)["logged"]["loss"][-4:] == wanted


def test_a_sampler_that_draws_other_indices_when_it_is_opened_again_is_noticed(project):
    sampler = (
        "class Wild(Counting):\n    def __iter__(self): return iter(random.Random(os.getpid()).sample(range(12), 12))"
    )
    saved = write(project, "DataLoader(rows, 3, sampler=Wild())", before=sampler).straight(2)
    job = project.start()
    job.restore(saved)
    job.run(3)
    assert [(one["cause"], one["step"]) for one in job.inexact] == [("data_order", 3)]


def test_epochs_may_grow(project):
    inside = "step.log(epoch=step.epoch, index=step.batch_index, ends=step.ends_epoch)"
    job = write(project, "DataLoader(rows, batch_sampler=Growing())", "max_epochs=3", inside).start()
    reports = [job.run(99)]
    while not reports[-1]["last"]:
        reports.append(job.run(99))
    logged = {
        name: [one for report in reports for one in report["logged"][name]] for name in ("epoch", "index", "ends")
    }
    assert logged == {
        "epoch": [1, 1, 2, 2, 2, 3, 3, 3, 3],
        "index": [0, 1, 0, 1, 2, 0, 1, 2, 3],
        "ends": [0, 1, 0, 0, 1, 0, 0, 0, 1],
    }
    assert [(report["first"], report["last_step"]) for report in reports] == [(1, 8), (4, 9), (7, 9)]
    job = project.start()
    job.run(3)
    job.run(4)
    saved = job.capture()
    job = project.start()
    assert job.restore(saved)["last_step"] == 8
    assert job.run(99)["logged"]["loss"] == reports[1]["logged"]["loss"][1:]


@pytest.mark.parametrize("second", ["DataLoader(rows, 4, shuffle=True)", "Stream()"])
def test_a_second_loader_goes_round_and_comes_back(project, second):
    write(project, "[X]", before=f"more = troupe.cycle({second})", inside="train(step, next(more))")
    assert_comes_back(project, stops=(2, 3, 5), steps=9)


def test_the_shared_generator_depends_on_the_step_and_not_on_the_rank_or_the_scripts_seed(project):
    inside = "step.log(own=torch.rand(1), shared=torch.rand(1, generator=step.shared_generator))"
    write(project, "[X]", before="torch.manual_seed(troupe.job.rank)", inside=inside)
    first, second = (project.start(rank=rank).run(2)["logged"] for rank in (0, 1))
    assert first["own"] != second["own"]
    assert first["shared"] == second["shared"]
    assert len(set(first["shared"])) == 2
