"""An image of a graph of objects that was changed at random has to turn its untouched twin into the same graph."""

import collections
import dataclasses
import json
import random
import types

import numpy as np
import pytest
import torch

from troupe._carry.arrays import ArrayShelf
from troupe._carry.baseline import Baseline, Rules
from troupe._carry.image import Applier, Terms, take_look
from troupe._carry.scopes import Variables
from troupe._state.decode import Loader
from troupe._state.encode import Saver
from troupe._state.originals import Originals
from troupe._state.tensors import Copies

Point = collections.namedtuple("Point", "x y")


class Plain:
    def __setattr__(self, name, value):
        raise AssertionError("an object's own code has run")


@dataclasses.dataclass(slots=True, eq=False)
class Slotted:
    first: object = None
    second: object = None


class Table(dict):
    def __setitem__(self, key, value):
        raise AssertionError("an object's own code has run")


MAKERS = [
    *(list, dict, collections.OrderedDict, Table, Plain, Slotted, types.SimpleNamespace, set),
    lambda: collections.deque(maxlen=3),
    lambda: collections.defaultdict(list),
    lambda: list(range(40)),
    lambda: torch.zeros(2, 3).t(),
    lambda: torch.arange(4),
    lambda: np.zeros(3, np.float16),
    lambda: torch.Generator().manual_seed(1),
    lambda: random.Random(1),
]
ATOMS = [None, True, 0, 2**70, -0.0, 0.0, 0.1, float("nan"), float("inf"), "", "é\ud800", b"\xff", 1j, np.int8(3)]


class Graph:
    def __init__(self, seed):
        self.variables, self.objects = {}, []
        self.change(random.Random(seed), 60)
        # Only what can be reached is part of it.
        self.objects = [one for one in described(self.variables)[1] if not isinstance(one, tuple)]
        self.baseline = Baseline([Variables(self.variables, "script")], Rules(ArrayShelf().record))

    def change(self, dice, count):
        for _ in range(count):
            holder = dice.choice([self.variables, *self.objects])
            self._edit(holder, dice)

    def _value(self, dice, depth=0):
        roll = dice.random()
        if roll < 0.3:
            return dice.choice(ATOMS)
        if roll < 0.55 and self.objects:
            return dice.choice([one for one in self.objects if one is not self.variables] or [None])
        if roll < 0.65 and depth < 2:
            return dice.choice([Point._make, tuple])([self._value(dice, depth + 1) for _ in range(2)])
        self.objects.append(dice.choice(MAKERS)())
        return self.objects[-1]

    def _edit(self, holder, dice):
        name, removes = dice.choice(["first", "second", "third", "fourth"]), dice.random() < 0.2
        if isinstance(holder, torch.Tensor | np.ndarray):
            holder[0] += 1
        elif isinstance(holder, torch.Generator):
            torch.rand(1, generator=holder)
        elif isinstance(holder, random.Random):
            holder.random()
        elif isinstance(holder, set):
            holder ^= {dice.randrange(4)}
        elif isinstance(holder, list | collections.deque):
            holder.reverse() if removes else holder.append(self._value(dice))
        elif isinstance(holder, Slotted):
            holder.first, holder.second = self._value(dice), holder.first
        else:
            table = holder if isinstance(holder, dict) else vars(holder)
            if removes:
                table.pop(name, None)
            else:
                table.update({name: self._value(dice)})


def described(root):
    """Equal for two graphs with the same values, shape and sharing. Also gives the objects in it."""
    numbers, objects = {}, []

    def visit(value):
        if isinstance(value, tuple):
            return type(value), [visit(item) for item in value]
        if type(value) in map(type, ATOMS):
            return repr(value)
        if id(value) in numbers:
            return numbers[id(value)]
        numbers[id(value)] = len(objects)
        objects.append(value)
        if isinstance(value, torch.Tensor | np.ndarray):
            return type(value), value.dtype, value.tolist()
        if isinstance(value, torch.Generator | random.Random):
            return value.getstate() if isinstance(value, random.Random) else value.get_state().tolist()
        if isinstance(value, set):
            return sorted(value)
        if isinstance(value, list | collections.deque):
            return type(value), getattr(value, "maxlen", None), [visit(item) for item in value]
        if isinstance(value, Slotted):
            return visit(value.first), visit(value.second)
        is_ordered = isinstance(value, dict) and value is not root
        pairs = value.items() if is_ordered else sorted((value if value is root else vars(value)).items())
        return type(value), getattr(value, "default_factory", None), [(key, visit(item)) for key, item in pairs]

    return visit(root), objects


def image_of(graph):
    originals = Originals()
    originals.is_open = False
    saver = Saver(originals)
    look = take_look(graph.baseline, saver, Terms("test", 1 << 20))
    assert not look.leftovers
    return json.loads(json.dumps(look.changes)), Copies.of(saver.tensors)


def apply(image, graph):
    applier = Applier(graph.baseline, Loader(Originals(), image[1]))
    applier.apply(image[0])
    assert not applier.missed


@pytest.mark.parametrize("seeds", [range(first, first + 50) for first in range(0, 200, 50)], ids=str)
def test_a_graph_comes_back_in_a_new_process_and_in_the_same_one(seeds):
    for seed in seeds:
        graph, twin, dice = Graph(seed), Graph(seed), random.Random(-seed)
        first = described(graph.variables)[0]
        graph.change(dice, 40)
        wanted, image = described(graph.variables)[0], image_of(graph)
        assert wanted != first

        apply(image, twin)
        assert described(twin.variables)[0] == wanted, seed

        graph.change(dice, 40)
        assert graph.baseline.reset() == []
        assert described(graph.variables)[0] == first, seed
        apply(image, graph)
        assert described(graph.variables)[0] == wanted, seed
