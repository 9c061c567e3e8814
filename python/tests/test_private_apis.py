"""The probes. The tests of the wheel run this file on the oldest PyTorch too."""

import os
import random

import pytest
import torch
from fake_worker import Project, Server

from troupe._private_apis import probes
from troupe._private_apis.probes import PROBES, Feature

LOOP = "count = 0\nfor step, _ in troupe.steps(state=state): count += train(step).item()"


@pytest.mark.parametrize(("feature", "name"), [(feature, name) for feature in Feature for name in PROBES[feature]])
def test_a_probe_holds_and_leaves_no_trace(feature, name):
    def traces():
        return torch.get_rng_state().tolist(), random.getstate(), os.listdir("/proc/self/task")

    before = traces()
    torch.use_deterministic_algorithms(feature is Feature.KERNEL_NAMES, warn_only=True)
    try:
        assert PROBES[feature][name]()
    finally:
        torch.use_deterministic_algorithms(False)
    assert traces() == before


@pytest.mark.parametrize(
    ("holder", "name", "changed", "feature"),
    [
        (torch.cuda, "_lazy_call", lambda call, **options: None, Feature.TRAINING),
        (torch, "_foreach_copy_", lambda *arguments, **options: None, Feature.TRAINING),
        (torch.optim.Optimizer, "register_state_dict_post_hook", lambda self, hook: None, Feature.TRAINING),
        (torch.nn.parallel.DistributedDataParallel, "__init__", lambda self: None, Feature.REPLICAS),
        (torch.nn.parallel.DistributedDataParallel, "will_sync_module_buffers", lambda self: True, Feature.REPLICAS),
        (torch.Tensor, "_version", 0, Feature.TRAINING),
    ],
)
def test_a_change_that_would_raise_nothing_is_noticed(monkeypatch, holder, name, changed, feature):
    monkeypatch.setattr(holder, name, changed)
    assert len(probes.missing.__wrapped__(feature)) == 1


def server_without(tmp_path, change):
    (tmp_path / "sitecustomize.py").write_text(f"import torch\n{change}")
    return Server(env={"PYTHONPATH": str(tmp_path)})


def test_what_training_needs_is_named_before_any_job(tmp_path):
    with server_without(tmp_path, "del torch.cuda._is_in_bad_fork") as server:
        text = server.receive()["text"]
    assert "newer than troupe knows: training needs torch.cuda._is_in_bad_fork\n  fix: " in text


def test_an_extra_is_turned_off_and_the_weights_stay(project, tmp_path_factory):
    wanted = project.write(LOOP).straight(3).read_bytes()
    folder = tmp_path_factory.mktemp("newer")
    with server_without(folder, "import numpy.random; del numpy.random.bit_generator.randbits") as server:
        assert server.receive() == {"type": "started"}
        newer = Project(server, folder).write(LOOP)
        assert newer.straight(3).read_bytes() == wanted
        newer.end_job()
    (warning,) = newer.job.warnings
    assert "is turned off" in warning
    assert "randbits" in warning
