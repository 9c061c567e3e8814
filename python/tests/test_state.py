"""The state-finder alone, with plain PyTorch as the referee."""

import collections
import copy
import json
import random

import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler

from troupe import Misuse
from troupe._state.state import State
from troupe._state.tensors import Copies

Pair = collections.namedtuple("Pair", "left right")


def restore(state, saved):
    state.restore(saved[0], state.loader_for(*saved))


def checkpoint(state):
    saved = state.save()
    return json.loads(json.dumps(saved.tree, allow_nan=False)), Copies.of(saved.tensors)


class Habits(nn.Module):
    """Everything that a state_dict() leaves out."""

    def __init__(self):
        super().__init__()
        self.body, self.norm, self.drop, self.head = (
            nn.Linear(2, 4),
            nn.BatchNorm1d(4),
            nn.Dropout(0.5),
            nn.Linear(4, 1),
        )
        self.rnn = nn.GRU(4, 4)
        self.register_buffer("mean", torch.zeros(4), persistent=False)
        self.register_buffer("queue", torch.zeros(0))
        self.register_buffer("late", None)
        self.seen, self.history, self.extra = 0, [], [0]
        self.generator, self.random = torch.Generator().manual_seed(3), random.Random(3)

    def get_extra_state(self):
        return {"count": self.extra[0]}

    def set_extra_state(self, state):
        self.extra = [state["count"]]

    def forward(self, x):
        self.seen += 1
        self.extra[0] += 2
        hidden = self.drop(self.norm(self.rnn(self.body(x))[0]))
        self.history.append(hidden.sum().item())
        self.queue = torch.cat([self.queue, hidden.detach()[0]])
        if self.seen in (2, 5):
            self.drop.p, self.late, self.cache = self.drop.p / 2, hidden.detach()[1], hidden.detach()[0]
            self.norm.train(self.seen == 5)
            self.body.requires_grad_(self.seen == 5)
        shift = self.queue.mean() + sum(self.history) + self.extra[0] + self.random.random() + getattr(self, "cache", 0)
        hidden = hidden - self.mean.lerp_(hidden.detach().mean(0), 0.1) + torch.randn(4, generator=self.generator)
        return self.head(hidden + shift / 50 + (0 if self.late is None else self.late))


RECIPES = {
    "adam": lambda p: (o := torch.optim.AdamW(p), lr_scheduler.OneCycleLR(o, 0.1, total_steps=9)),
    "nadam": lambda p: (o := torch.optim.NAdam(p), lr_scheduler.MultiStepLR(o, [2, 5])),
    "sgd": lambda p: (o := torch.optim.SGD(p, 0.01, 0.9), torch.optim.swa_utils.SWALR(o, 0.001)),
    "sequence": lambda p: (
        o := torch.optim.RMSprop(p),
        lr_scheduler.SequentialLR(o, [lr_scheduler.LinearLR(o), lr_scheduler.LambdaLR(o, lambda s: 0.9**s)], [4]),
    ),
}


def make(recipe):
    torch.manual_seed(0)
    model = Habits()
    return dict(zip(("model", "optimizer", "scheduler"), (model, *RECIPES[recipe](model.parameters())), strict=True))


def train(entries, steps):
    for step in steps:
        torch.manual_seed(step)
        entries["optimizer"].zero_grad()
        entries["model"](torch.randn(5, 2)).square().mean().backward()
        entries["optimizer"].step()
        entries["scheduler"].step()
    return [parameter.tolist() for parameter in entries["model"].parameters()]


@pytest.mark.filterwarnings("ignore:.*lr_scheduler.step", "ignore:The epoch parameter")
@pytest.mark.parametrize("stop", [0, 3])
@pytest.mark.parametrize("recipe", RECIPES)
def test_training_goes_on_as_in_plain_pytorch(recipe, stop):
    wanted = train(make(recipe), range(8))
    state = State(entries := make(recipe))
    train(entries, range(stop))
    saved = checkpoint(state)
    train(entries, range(20, 24))
    restore(state, saved)
    assert train(entries, range(stop, 8)) == wanted
    restore(State(fresh := make(recipe)), saved)
    assert train(fresh, range(stop, 8)) == wanted


def test_plain_values_come_back_as_they_were():
    values = {
        1: (None, True, 2**70, -0.0, float("inf"), "é", b"\0", 1j, range(3)),
        ("a", 2): [collections.Counter("aab"), collections.deque([1], 3), {3, 4}, Pair(1, [2])],
        "torch": [torch.float16, torch.Size([2]), torch.device("cpu"), collections.defaultdict(list, a=[1])],
    }
    state = State({"carry": (carry := {})})
    carry.update(copy.deepcopy(values))
    restore(State({"carry": (fresh := {})}), checkpoint(state))
    assert repr(fresh) == repr(values)


def test_tensors_of_every_kind_come_back():
    grid = torch.randn(3, 4)
    tensors = [grid.t(), grid > 0, grid.bfloat16(), grid.to(torch.complex128), grid.to_sparse(), grid[:0], grid[0, 0]]
    state = State({"carry": (carry := [])})
    carry.extend(tensors)
    restore(State({"carry": (fresh := [])}), checkpoint(state))
    for got, wanted in zip(fresh, tensors, strict=True):
        torch.testing.assert_close(got, wanted, rtol=0, atol=0)
    assert fresh[0].stride() == tensors[0].stride()


def test_arrays_and_numpy_generators_come_back():
    numpy = pytest.importorskip("numpy")
    array, generator = numpy.arange(6.0).reshape(2, 3).T, numpy.random.default_rng(1)
    state = State({"array": array, "generator": generator, "carry": (carry := {})})
    carry.update(legacy=numpy.random.RandomState(2), number=numpy.float32(0.1), zero=numpy.array(3), none=array[:0])
    saved, wanted = checkpoint(state), (array.tolist(), generator.random(), carry["legacy"].rand())
    array += 1
    carry.clear()
    restore(state, saved)
    assert (array.tolist(), generator.random(), carry["legacy"].rand()) == wanted
    assert (type(carry["number"]), carry["zero"].shape, carry["none"].shape) == (numpy.float32, (), (0, 2))


def test_what_was_there_at_first_is_refilled_and_what_came_later_is_left_alone():
    rows, weight, inner = torch.arange(4.0), torch.zeros(2), [1]
    state = State({"weight": weight, "carry": (carry := {"inner": inner, "last": None})})
    carry["last"] = carry["same"] = rows[:2]
    saved = checkpoint(state)
    weight += 1
    inner.append(2)
    carry.update(last=rows[2:], inner=[], more=1)
    restore(state, saved)
    assert (weight.tolist(), inner, rows.tolist(), carry["last"].tolist()) == ([0, 0], [1], [0, 1, 2, 3], [0, 1])
    assert (carry["inner"] is inner, carry["last"] is carry["same"], "more" in carry) == (True, True, False)


def test_an_optimizer_keeps_its_precision_and_a_group_that_was_added():
    def build():
        model = nn.Linear(2, 2).bfloat16()
        optimizer = torch.optim.SGD([model.weight], 0.1)
        return model, optimizer, State({"optimizer": optimizer, "model": model})

    model, optimizer, state = build()
    optimizer.add_param_group({"params": [model.bias], "lr": 0.5})
    optimizer.state[model.bias]["master"] = master = torch.randn(2)
    saved = checkpoint(state)
    model, optimizer, state = build()
    restore(state, saved)
    assert optimizer.param_groups[1]["lr"] == 0.5
    assert optimizer.state[model.bias]["master"].equal(master)


def test_wrappers_are_removed_by_type_and_tied_weights_are_stored_once():
    def build(wrap):
        model = nn.ModuleDict({"module": wrap(nn.Linear(2, 2, bias=False)), "head": nn.Linear(2, 2, bias=False)})
        model["head"].weight = next(model["module"].parameters())
        return wrap(model)

    wrapped, plain = (
        build(lambda module: nn.DataParallel(torch.compile(module, backend="eager"))),
        build(lambda one: one),
    )
    keys, state = list(wrapped.state_dict()), State({"net": wrapped})
    assert state.save().exports == {"net": dict.fromkeys(plain.state_dict(), "model.net.module.weight")}
    restore(State({"net": plain}), checkpoint(state))
    assert plain["head"].weight.equal(next(wrapped.parameters()).cpu())
    assert list(wrapped.state_dict()) == keys


def test_a_module_that_gives_more_keys_than_it_takes_comes_back():
    class Quantized(nn.Linear):
        def _save_to_state_dict(self, into, prefix, keep_vars):
            super()._save_to_state_dict(into, prefix, keep_vars)
            into[f"{prefix}weight.absmax"] = self.scales[0]

    trained, fresh = Quantized(2, 2), Quantized(2, 2)
    trained.scales, fresh.scales = (torch.ones(1),), (torch.zeros(1),)
    restore(State({"model": fresh}), checkpoint(State({"model": trained})))
    assert (fresh.weight.equal(trained.weight), fresh.scales[0].item()) == (True, 1)


def test_another_shape_is_refused():
    with pytest.raises(Misuse, match="`model` in state is module"):
        restore(State({"model": nn.Linear(2, 3)}), checkpoint(State({"model": nn.Linear(2, 2)})))


def test_an_object_that_a_new_process_would_lack_is_named_at_once():
    state = State({"more": (more := {})})
    more["average"] = nn.Linear(1, 1)
    with pytest.raises(Misuse, match=r"`more\.average`.*made inside the loop"):
        state.save()
