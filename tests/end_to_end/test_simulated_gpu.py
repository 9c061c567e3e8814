"""Scripts on the device of simulated/simulated_gpu.py, whose losses are read late as a GPU's are."""

import shutil
from pathlib import Path

import pytest
from harness import BUILD, SOURCE

SIMULATED = str(Path(__file__).with_name("simulated"))
SCRIPT = """
    from torch import distributed
    does = sys.argv[1:]
    toy = Toy()
    model = nn.Sequential(nn.Dropout(0.2), toy.model).to("sim")
    forward, optimizer = model, torch.optim.Adam(model.parameters(), 0.02)
    if "RANK" in os.environ:
        distributed.init_process_group("cpu:gloo,sim:gloo")
        forward = nn.parallel.DistributedDataParallel(model)
    def loss_of(module, x, y):
        # Activations, which are most of what a job needs.
        room = torch.empty(600_000, dtype=torch.uint8, device="sim")
        return nn.functional.mse_loss(module(x.to("sim")), y.to("sim"))
    @troupe.evaler
    def valid():
        (troupe.job.dir / "evaler's gpu").write_text(os.environ["CUDA_VISIBLE_DEVICES"])
        return {"loss": loss_of(model, *toy.held_out) + torch.rand((), device="sim") / 1000}
    state = {"model": model, "optimizer": optimizer}
    for step, (x, y) in troupe.steps(toy.batches, state=state, max_steps=12, checkpoint_every=4):
        with open(troupe.job.dir / f"gpus-{troupe.job.rank}.lock", "a") as file:
            file.write(os.environ["CUDA_VISIBLE_DEVICES"] + "\\n")
        if "killed" in does and step.number in (3, 10) and troupe.job.rank == int(os.environ.get("WORLD_SIZE", 1)) - 1:
            puppet.die_once(str(step.number))
        if "waits" in does and step.number == 7:
            step.result("valid")
        loss = loss_of(forward, x + troupe.job.rank, y)
        if "nan" in does and step.epoch == 1 and torch.equal(x, toy.batches[4][0]):
            loss = loss * float("nan")
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        step.log(loss=loss)
"""


def on_gpus(scripts, count, script=SCRIPT):
    scripts.environment |= {"LD_LIBRARY_PATH": str(BUILD / "fake_driver"), "FAKE_GPUS": "A10," * count}
    scripts.environment["PYTHONPATH"] = SIMULATED
    return scripts.write(script)


def finished(scripts, *sets, args=()):
    run = scripts.run('task.preload=["simulated_gpu"]', "train.log_every=4", *sets, args=args)
    run.said = run.finish().stderr
    return run


def gpus_of(run, rank=0):
    return set((run.directory / f"trials/0/files/gpus-{rank}.lock").read_text().split())


@pytest.fixture(scope="module")
def calm(shared_scripts):
    return finished(on_gpus(shared_scripts, 2))


def test_an_evaler_takes_a_free_gpu_and_the_run_says_which_it_uses(calm):
    assert (gpus_of(calm), (calm.directory / "trials/0/files/evaler's gpu").read_text()) == ({"0"}, "1")
    assert "GPUs: evaler.valid on 1; trainer on 0\n" in calm.said


def test_kills_change_neither_a_byte_nor_the_gpu(shared_scripts, calm):
    run = finished(shared_scripts, args=["killed"])
    assert (len(run.events("job_lost")), gpus_of(run)) == (2, {"0"})
    assert run.outcome() == calm.outcome()


def test_an_evaler_that_does_not_fit_beside_the_trainer_goes_inline(scripts, calm):
    on_gpus(scripts, 1).environment |= {
        "SIM_MEMORY_BYTES": "1000000",
        "SIM_MEMORY_FOLDER": str(scripts.folder / "memory"),
    }
    run = finished(scripts, args=["waits"])
    assert [event["job"] for event in run.events("moved_inline")] == ["evaler.valid"]
    assert "inline" in run.said
    assert run.outcome() == calm.outcome()


def test_a_late_loss_is_rolled_back_from_its_own_step(shared_scripts):
    once, killed = (finished(shared_scripts, args=["nan", *more]) for more in ([], ["killed"]))
    for run in (once, killed):
        assert [(event["from_step"], event["to_step"]) for event in run.events("rolled_back")] == [(5, 4)]
    assert once.outcome() == killed.outcome()


def test_replicas_keep_their_bytes_and_their_gpus(scripts):
    runs = [finished(on_gpus(scripts, 2), "train.replicas=2", args=args) for args in ([], ["killed"])]
    assert runs[0].outcome() == runs[1].outcome()
    assert [len(gpus_of(runs[1], rank)) for rank in (0, 1)] == [1, 1]
    assert len(runs[1].events("job_lost")) == 2


def test_one_process_may_have_several_gpus(scripts):
    run = finished(on_gpus(scripts, 4), "train.gpus=2", "evaler.valid.inline=true")
    assert gpus_of(run) == {"0,1"}
    assert "idle" in run.said


def test_a_frameworks_draws_on_the_device_go_on_where_they_were(scripts):
    script = """
        import json, simulated_gpu
        from own_framework import fit
        toy, calls = Toy(), []
        model = nn.Sequential(nn.Dropout(0.2), toy.model).to("sim")
        def count(module, _):
            calls.append(1)
            if len(calls) == 9 and sys.argv[1:]:
                puppet.die_once("died")
        model.register_forward_pre_hook(count)
        on_device = lambda batch: [one.to("sim") for one in batch]
        fit(model, torch.utils.data.DataLoader(toy.batches, None, collate_fn=on_device), lambda: {"loss": 1}, epochs=2)
        with open(os.environ.get("PUPPET_WEIGHTS", os.devnull), "w") as file:
            json.dump({"model": puppet.spelled(model)}, file)
        """
    for file in (SOURCE / "examples/scripts/own_framework.py", Path(SIMULATED, "simulated_gpu.py")):
        shutil.copy(file, scripts.source)
    run = finished(on_gpus(scripts, 1, script), args=["killed"])
    assert run.steps("job_started", job="trainer")[1] > 0
    assert run.modules() == scripts.python("train.py")[0]
