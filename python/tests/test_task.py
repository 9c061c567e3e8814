"""A module task that is made anew for each checkpoint."""

import gc
import sys

import pytest
from torch import nn

from troupe._module_tasks import Task, forget_user_modules

MODEL = """
import weakref
from torch import nn

made = weakref.WeakSet()

class Net(nn.Linear):
    def __init__(self):
        assert not made, "the module before is still in memory"
        super().__init__(2, 2)
        self.forward = self.forward  # A cycle, which only a collection frees.
        made.add(self)
"""


@pytest.fixture
def task(tmp_path):
    (tmp_path / "cyclic_model.py").write_text(MODEL)
    yield Task(str(tmp_path / "cyclic_model.py"), "Net", "mse", "{}", 0, "cpu")
    forget_user_modules()


def test_each_module_is_freed_before_the_next_is_made(task):
    for _ in range(4):
        task.rebuild()
    assert len(sys.modules["cyclic_model"].made) == 1


def test_collections_pass_over_the_imports_but_not_over_the_module(task):
    task.rebuild()
    forget_user_modules()
    walked = set(map(id, gc.get_objects()))
    assert id(nn.Module) not in walked
    assert id(task._module) in walked
