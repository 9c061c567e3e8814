"""What replicas need of the package, without a worker."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from fake_worker import PACKAGE, TIMEOUT_SECS
from safetensors.torch import save_file
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import Replicate, Shard, zeros
from torch.testing._internal.distributed.fake_pg import FakeStore

from troupe._base.errors import Misuse
from troupe._checkpoint_io.reader import CheckpointFiles
from troupe._data_position.feed import Feed
from troupe._data_position.rescaling import rescaled
from troupe._state.state import State
from troupe._training.limits import Limits, Request

BUCKETS = """
import os, sys, torch, torch.distributed as dist
from torch import nn
from troupe._private_apis import ddp

rank = next((rank for rank in (1, 2) if os.fork() == 0), 0)
dist.init_process_group("gloo", init_method=f"file://{sys.argv[1]}", rank=rank, world_size=3)

def first_steps_are_alike(**options):
    model = nn.Sequential(nn.Linear(8, 600), nn.Linear(600, 600), nn.Linear(600, 1))
    model = nn.parallel.DistributedDataParallel(model, **options)
    x, found = torch.randn(4, 8) + rank, set()
    for _ in range(3):
        model.zero_grad()
        model(x).square().mean().backward()
        found.add(b"".join(one.grad.numpy().tobytes() for one in model.parameters()))
    return len(found) == 1

found = [first_steps_are_alike()]
ddp.fix_buckets()
for flags in ([], ["static_graph"], ["find_unused_parameters"], ["static_graph", "find_unused_parameters"]):
    found.append(first_steps_are_alike(**dict.fromkeys(flags, True), gradient_as_bucket_view=bool(flags)))
dist.barrier()
print(found if rank == 0 else "", end="", flush=True)
os._exit(0)
"""


def test_ddp_sums_alike_in_its_first_step_and_later_whatever_its_flags(tmp_path):
    environment = os.environ | {"PYTHONPATH": str(PACKAGE.parent), "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-c", BUCKETS, tmp_path / "store"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=2 * TIMEOUT_SECS)
    assert done.stdout == "[False, True, True, True, True]", done.stderr


WHOLE = torch.arange(35.0).view(7, 5)


def saved_in_shards(folder, replicas, cut, leave_out=None):
    parts, start = [], [0, 0]
    for rank, block in enumerate(WHOLE.chunk(replicas, cut)):
        if rank != leave_out:
            shards = json.dumps({"w": {"whole": [7, 5], "start": start}})
            save_file({"w": block.contiguous()}, folder / f"part-{rank}.safetensors", {"shards": shards})
        parts.append([] if rank == leave_out else [str(rank)])
        start[cut] += block.shape[cut]
    save_file({}, folder / "step.safetensors", {"parts": json.dumps(parts), "state": "null"})
    return str(folder / "step.safetensors")


@pytest.mark.parametrize(("replicas", "cut"), [(1, 0), (3, 0), (7, 0), (2, 1)])
@pytest.mark.parametrize(
    ("mesh", "cuts"), [((2,), [0]), ((5,), [0]), ((3,), [1]), ((2, 2), [None, 0]), ((2, 2), [1, 0])]
)
def test_shards_load_at_any_world_size_and_however_they_are_cut(tmp_path, replicas, cut, mesh, cuts):
    path = saved_in_shards(tmp_path, replicas, cut)
    assert CheckpointFiles(path, 0).read("w").equal(WHOLE)
    world = torch.Size(mesh).numel()
    for rank in range(world):
        dist.init_process_group("fake", store=FakeStore(), rank=rank, world_size=world)
        try:
            placements = [Replicate() if one is None else Shard(one) for one in cuts]
            tensor = zeros(7, 5, device_mesh=init_device_mesh("cpu", mesh), placements=placements)
            wanted = WHOLE
            for one, place, count in zip(cuts, tensor.device_mesh.get_coordinate(), mesh, strict=True):
                if one is not None:
                    wanted = [*wanted.chunk(count, one), *[wanted.narrow(one, 0, 0)] * count][place]
            assert CheckpointFiles(path, rank).read("w", tensor).to_local().equal(wanted)
        finally:
            dist.destroy_process_group()


def test_shards_that_leave_a_hole_are_refused(tmp_path):
    with pytest.raises(Misuse, match="the shards of `w` do not make up"):
        CheckpointFiles(saved_in_shards(tmp_path, 3, 0, leave_out=1), 0).read("w")


def test_an_optimizer_that_keeps_its_shards_to_itself_is_refused_by_name():
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    try:
        model = torch.nn.Linear(2, 2)
        with pytest.raises(Misuse, match="`zero` in state cannot be saved"):
            State({"model": model, "zero": ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam)})
    finally:
        dist.destroy_process_group()


def moved_on(position, replicas, data, **limits):
    """The position under other replicas: its epoch, the batch that comes next, and the last step."""
    warnings = []
    host = SimpleNamespace(control=[0] * 8, warn=warnings.append, status=lambda text: None)
    feed = Feed(data, 0, 0, host)
    feed.prepare()
    request = Request(data, {}, limits.get("max_steps"), limits.get("max_epochs"), None, None, True)
    limits = Limits(request, feed.length)
    counts, number = (position["replicas"], replicas), position["number"]
    moved, steps = rescaled(position["data"], feed, counts, number + position["shift"], 1, warnings.append)
    position = {**position, "data": moved, "shift": steps - number}
    feed.restore(position["data"])
    feed.move(0)
    limits.count_epochs(limits.steps_per_epoch, position["shift"])
    return feed.take(), feed.epoch, limits.last_step, len(warnings)


def position_at(number, length, mark=None):
    epoch, offset = divmod(number, length or 1000)
    data = {"behind": number, "epoch": epoch, "offset": offset, "is_over": False, "length": length, "mark": mark}
    return {"number": number, "replicas": 2, "shift": 0, "data": data | {"first_seeds": {"": 0}, "shift": 0}}


class Counting:
    def __iter__(self):
        return iter(range(1000))


class Resuming:
    at = 0

    def __iter__(self):
        return iter(range(self.at, 1000))

    def state_dict(self):
        return self.at

    def load_state_dict(self, at):
        self.at = at


@pytest.mark.parametrize(
    ("position", "replicas", "data", "limits", "wanted"),
    [
        (position_at(250, 100), 4, range(50), {"max_epochs": 10}, (25, 2, 250 + 375, 0)),
        (position_at(250, 100), 1, range(200), {"max_epochs": 10}, (100, 2, 250 + 1500, 0)),
        (position_at(250, 100), 4, range(50), {"max_steps": 300}, (25, 2, 300, 0)),
        (position_at(250, 100), 4, range(100), {"max_epochs": 10}, (50, 2, 1000, 0)),
        (position_at(250, None), 4, Counting(), {"max_steps": 300}, (125, 0, 300, 0)),
        (position_at(250, None, mark=(250,)), 4, Resuming(), {"max_steps": 300}, (0, 0, 300, 1)),
    ],
)
def test_other_replicas_go_on_as_far_into_the_same_epoch(position, replicas, data, limits, wanted):
    assert moved_on(position, replicas, data, **limits) == wanted
