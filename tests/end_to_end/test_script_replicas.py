"""Scripts on three replicas. A worker takes seconds to start, so one script holds both a DDP and an FSDP2 model."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest
from harness import PATIENCE_SECS, is_gone, living_descendants, start_node

SCRIPT = """
import contextlib, json
import torch.distributed as dist
from safetensors.torch import load_file
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

dist.init_process_group("gloo")
rank, world = dist.get_rank(), dist.get_world_size()

def plain_models():
    normed = nn.Sequential(nn.Linear(8, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Dropout(0.2), nn.Linear(64, 1))
    # No size divides by three, the last layer leaves two ranks nothing, and so does the tied one for one rank.
    tied = nn.Sequential(nn.Linear(8, 520), nn.Linear(520, 520), nn.Linear(520, 2), nn.Linear(2, 2), nn.Tanh(),
                         nn.Linear(2, 2), nn.Linear(2, 1))
    tied[5].weight = tied[3].weight
    return {"ddp": normed, "fsdp": tied}

ddp, fsdp = plain_models().values()
ddp = DistributedDataParallel(ddp)
mesh = init_device_mesh("cpu", (world,))
fully_shard(fsdp[1], mesh=mesh)
fully_shard(fsdp, mesh=mesh)
optimizers = [torch.optim.AdamW(model.parameters(), 1e-3) for model in (ddp, fsdp)]
x = torch.randn(144, 8)
y = x.sum(1, keepdim=True).sin()
rows = TensorDataset(x, y)
loader = DataLoader(rows, 4, sampler=DistributedSampler(rows))
own = {"sum": torch.zeros(1), "noise": torch.Generator().manual_seed(rank)}

def error(x, y):
    return (ddp(x) - y).square().mean() + (fsdp(x) - y).square().mean()

@troupe.evaler
def valid():
    return {"loss": error(x, y), "world": world}

@troupe.evaler
def within():
    total = error(x[rank::world], y[rank::world])
    dist.all_reduce(total)
    return {"loss": total / world} if rank == 0 else None

def write_down(name):
    whole = lambda tensor: tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor
    moments = {str(index): each["exp_avg"] for index, each in enumerate(optimizers[1].state.values())}
    found = {"ddp": ddp.module.state_dict(), "fsdp": fsdp.state_dict(), "moments": moments}
    found = {one: {key: whole(value).numpy().tobytes().hex() for key, value in found[one].items()} for one in found}
    if rank == 0:
        (troupe.job.dir / name).write_text(json.dumps(found))

state = {"ddp": ddp, "fsdp": fsdp, "optimizers": optimizers, "own": own}
for step, batches in troupe.steps(loader, state=state, max_epochs=6, update_frequency=2, checkpoint_every=5):
    if step.restored:
        write_down(f"before-{step.number}-on-{world}")
    if rank == 0:
        puppet.meet(step, state)
    if rank == 1 and (result := step.result("valid")):
        own["sum"] += result["loss"]
    for index, (inputs, targets) in enumerate(batches):
        with ddp.no_sync() if index < len(batches) - 1 else contextlib.nullcontext():
            noise = torch.randn(4, 8, generator=own["noise"])
            loss = error(inputs + 0.1 * noise + 0.01 * own["sum"], targets)
            behind = step._training.feed.behind
            if rank == 2 and behind == 60:
                step.log(loss=float("nan"))
                raise ValueError("a loss function that refuses a NaN")
            loss.backward()
        step.log(loss=loss * (float("nan") if rank == 1 and behind == 16 else 1), rank=rank)
    for optimizer in optimizers:
        optimizer.step()
        optimizer.zero_grad()
    if step.number in (17, 36):
        write_down(f"after-{step.number}")
    step.log(last_of_epoch=step.ends_epoch)

dist.barrier()
if rank == 0 and (exports := troupe.job.dir.parent / "exports/final").exists():
    for name, model in plain_models().items():
        model.load_state_dict(load_file(exports / f"{name}.safetensors"), strict=True)
    print("the exports load")
dist.destroy_process_group()
"""
SETS = ["train.replicas=3", "evaler.within.inline=true", "checkpoint.keep=2", "train.log_every=4"]


@pytest.fixture(scope="module")
def project(shared_scripts):
    return shared_scripts.write(SCRIPT)


@pytest.fixture(scope="module")
def calm(project):
    run = project.run(*SETS)
    run.said = run.finish("--slots=3")
    return run


def written_down(run, name):
    return json.loads((run.directory / "trials/0/files" / name).read_text())


def replica(run, rank):
    return run.ever("job_started", lambda event: not is_gone(event["pid"]), job="trainer", rank=rank)


def kill_replica(run, gate, rank, process="pid"):
    run.reach(gate)
    pid = replica(run, rank)[process]
    run.seen = len(run.events())
    os.kill(pid, signal.SIGKILL)
    assert f"rank {rank}: its process was killed" in run.next("job_lost", job="trainer")["reason"]


def listening_addresses():
    sockets = set()
    for pid in living_descendants():
        for link in Path(f"/proc/{pid}/fd").iterdir():
            sockets.add(os.path.realpath(link).rpartition("/")[2])
    rows = [line.split() for name in ("tcp", "tcp6") for line in Path("/proc/net", name).read_text().splitlines()]
    return {row[1].split(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets}


def checkpoint_files(run):
    return {name: file.read_bytes() for name, file in run.files().items() if "/checkpoints/" in name}


def test_the_exports_are_the_whole_weights_and_load_strictly_into_plain_models(calm):
    last = written_down(calm, "after-36")
    assert calm.modules() == {"ddp": last["ddp"], "fsdp": last["fsdp"]}
    assert "the exports load" in calm.said.stdout + calm.said.stderr


def test_a_nan_on_one_rank_alone_takes_all_back_whether_or_not_it_raises(calm):
    found = [(e["from_step"], e["to_step"], e["next_batch"], e["reason"]) for e in calm.events("rolled_back")]
    assert found == [(8, 5, 16, "the loss is nan on rank 1"), (29, 25, 60, "the loss is nan on rank 2")]
    assert not calm.events("job_lost")
    assert {event["metrics"]["rank"] for event in calm.events("progress")} == {1}


def test_an_evaler_alone_finds_what_the_replicas_find_together(calm):
    alone, together = (calm.events("eval_done", job=f"evaler.{name}") for name in ("valid", "within"))
    assert [event["step"] for event in alone] == [5, 10, 15, 20, 25, 30, 35, 36]
    assert {event["metrics"]["world"] for event in alone} == {1}
    assert [e["metrics"]["loss"] for e in alone] == pytest.approx([e["metrics"]["loss"] for e in together], rel=1e-5)


def test_each_shard_and_all_that_the_ranks_share_is_saved_once(calm):
    exported = sum(file.stat().st_size for file in calm.export().glob("*.safetensors"))
    sizes = [file["bytes"] for file in calm.events("checkpoint_saved")[-1]["files"]]
    # With Adam's two moments.
    assert 3 * exported * 0.98 < sum(sizes) < 3 * exported * 1.05
    assert max(sizes) < sum(sizes) * 0.4


@pytest.fixture(scope="module")
def stopped(project):
    """Each replica is killed, and then the run is stopped in step 17."""
    run = project.run(*SETS).set_gates("kill-3", "kill-7", "kill-12", "stop-17", "kill-22", "kill-33")
    run.start("--slots=3")
    for rank, gate in enumerate(("kill-3", "kill-7", "kill-12")):
        kill_replica(run, gate, rank)
    run.reach("stop-17")
    run.addresses = listening_addresses()
    run.process.terminate()
    run.wait(143)
    assert run.steps("checkpoint_saved", kind="resume") == [17]
    run.copy = shutil.copytree(run.directory, project.folder / "copy")
    return run


def test_only_loopback_is_listened_on(stopped):
    assert stopped.addresses == {"0100007F"}


def test_after_losing_each_rank_a_worker_and_the_coordinator_the_bytes_are_the_same(calm, stopped):
    run = stopped.start("--slots=3")
    kill_replica(run, "kill-22", 1, "worker_pid")
    run.reach("kill-33")
    run.kill()
    assert not living_descendants(within=PATIENCE_SECS)
    run.finish("--slots=3")
    assert not run.events("not_exact")
    assert run.outcome() == calm.outcome()
    assert checkpoint_files(run) == checkpoint_files(calm)


def test_a_run_goes_on_with_another_number_of_replicas_from_the_same_state_and_epoch(project, stopped):
    run = project.run(*SETS, "train.replicas=2", "train.log_every=1")
    stopped.copy.rename(run.directory)
    before = len(run.events())
    assert "train.replicas was 3 and is now 2" in run.finish("--slots=2").stderr
    assert [(e["old"], e["new"]) for e in run.events("config_changed", key="train.replicas")] == [(3, 2)]
    assert written_down(run, "before-18-on-2") == written_down(run, "after-17")
    # The rollback has left out a step's batches, so 17 steps have read three whole passes. Three of 9 steps are left.
    progress = {event["step"]: event for event in run.events("progress") if event["seq"] > before}
    assert [step for step, event in progress.items() if event["metrics"]["last_of_epoch"]] == [26, 35, 44]
    assert (progress[18]["epoch"], progress[18]["last_step"], run.events("trial_ended")[-1]["step"]) == (4, 44, 44)


def test_over_two_nodes_after_losing_a_rank_a_node_and_the_coordinator_the_bytes_are_the_same(project, calm):
    def node(name, slots):
        # As on GPUs. The rank that raises then cannot know that its step is the first bad one.
        environment = project.environment | {"TROUPE_LATE_LOSSES": "1", "PUPPET_GATES": str(run.gates)}
        project.nodes.append(start_node(run, project.folder / name, slots=slots, env=environment))
        return project.nodes[-1]

    options = ["--listen=127.0.0.1:0", "--slots=0", "--trust-network"]
    run = project.run(*SETS).set_gates("kill-7", "kill-13", "kill-33").start(*options)
    _, small = node("large", 2), node("small", 1)
    kill_replica(run, "kill-7", 2)
    run.reach("kill-13")
    assert [replica(run, rank)["node"] for rank in range(3)] == ["large", "large", "small"]
    lost = replica(run, 2)["pid"]
    small.kill()
    assert "its node small was lost" in run.next("job_lost", job="trainer")["reason"]
    assert is_gone(lost, within=PATIENCE_SECS)
    node("other", 1)
    run.reach("kill-33")
    run.kill()
    run.start(*options).wait()
    assert not run.events("not_exact")
    assert run.outcome() == calm.outcome()
    assert checkpoint_files(run) == checkpoint_files(calm)
    for each in project.nodes:
        each.wait(PATIENCE_SECS)


LAGGARD = """
import time
import torch.distributed as dist

dist.init_process_group("gloo")
toy = Toy()
toy.model = nn.parallel.DistributedDataParallel(toy.model)
for step, _ in troupe.steps(state=toy.state):
    if troupe.job.rank == 1:
        time.sleep(0.3)
    if troupe.job.rank == 2 and os.path.exists(os.path.join(os.environ["PUPPET_GATES"], "hang")):
        os.read(os.pipe()[0], 1)
    step.log(loss=toy.train(*toy.batch(step.number)))
"""


def test_a_slow_rank_is_reported_and_a_hang_names_the_rank_that_is_behind(scripts):
    run = scripts.write(LAGGARD).run("train.replicas=3", "recovery={hang_timeout_secs=8, max_restarts=0}")
    assert run.start("--slots=3").next("job_warned")["text"].startswith("rank 1 is steadily slower than the others")
    run.set_gates("hang").wait(1)
    assert run.events("job_lost")[0]["reason"].endswith("; rank 2 is behind, and the others are waiting")


def test_replicas_with_different_lengths_of_data_are_refused_before_anything_is_written(scripts):
    run = scripts.write("""
        toy = Toy()
        for step, batch in troupe.steps(toy.batches[troupe.job.rank :], state=toy.state, max_epochs=1):
            step.log(loss=toy.train(*batch))
    """).run("train.replicas=2")
    assert "rank 0 has 6 batches in its data, and rank 1 has 5" in run.finish("--slots=2", status=2).stderr
    assert not run.directory.exists()
