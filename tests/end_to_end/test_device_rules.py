"""What a script on a GPU needs of troupe, as far as a CPU can show it."""

import json

import pytest
from harness import PATIENCE_SECS, start_node

LOOP = """
    toy = Toy()
    {before}
    for step, batch in troupe.steps(toy.batches, state=toy.state, max_steps=4, checkpoint_every=2):
        step.log(loss=toy.train(*batch))
        {inside}
"""


def write(scripts, before="", inside=""):
    return scripts.write(LOOP.format(before=before.strip(), inside=inside.strip()))


def test_an_evaler_that_spins_in_one_call_has_hung(scripts):
    spinning = """
    import ctypes
    @troupe.evaler
    def valid():
        if puppet.once("spun"):
            lock, libc = ctypes.c_int(), ctypes.CDLL(None)
            libc.pthread_spin_init(ctypes.byref(lock), 0)
            for _ in range(2):
                libc.pthread_spin_lock(ctypes.byref(lock))
        return toy.score()"""
    run = write(scripts, spinning).run("recovery.hang_timeout_secs=2")
    run.finish()
    assert [event["job"] for event in run.events("job_lost")] == ["evaler.valid"]
    assert run.steps("eval_done") == [2, 4]


def test_a_compile_that_takes_longer_than_the_hang_timeout_is_no_hang(scripts):
    slow = """
    import time
    def backend(graph, _):
        end = time.monotonic() + 7
        while time.monotonic() < end:
            pass
        return graph
    toy.loss = torch.compile(toy.loss, backend=backend)"""
    run = write(scripts, slow).run("recovery.hang_timeout_secs=3")
    run.finish()
    assert not run.events("job_lost")


@pytest.mark.parametrize(("dynamic", "warnings"), [(None, 1), (False, 0)])
def test_a_graph_that_is_compiled_again_for_any_shape_is_warned_of(scripts, dynamic, warnings):
    compiled = f"double = torch.compile(lambda x: 2 * x, backend='eager', dynamic={dynamic})"
    run = write(scripts, compiled, "double(torch.ones(2 + step.number))").run()
    run.finish()
    assert ["dynamic=False" in event["text"] for event in run.events("job_warned")] == [True] * warnings


def test_gradients_stay_in_their_tensors_through_a_restart_as_a_captured_graph_needs(scripts):
    scripts.write("""
        toy = Toy()
        parameters = list(toy.model.parameters())
        toy.loss(*toy.batch(0)).backward()
        captured = troupe.ignore([one.grad for one in parameters])
        for step, batch in troupe.steps(toy.batches, state=toy.state, max_steps=6, checkpoint_every=2):
            if step.number == 4 and sys.argv[1:]:
                puppet.die_once("died")
            loss = toy.loss(*batch)
            for place, gradient in zip(captured, torch.autograd.grad(loss, parameters)):
                place.copy_(gradient)
            toy.optimizer.step()
            step.log(loss=loss)
            puppet.meet(step, toy.state)
        """)
    run = scripts.run(args=["killed"])
    run.finish()
    assert run.modules() == scripts.python("train.py")[0]


def test_an_update_that_a_scaler_skips_draws_no_warning(scripts):
    scripts.write("""
        toy, scaler = Toy(), torch.amp.GradScaler("cpu", init_scale=2.0**126, backoff_factor=2.0**-20)
        state = {**toy.state, "scaler": scaler}
        for step, batch in troupe.steps(toy.batches, state=state, max_steps=6, checkpoint_every=1):
            loss = 100 * toy.loss(*batch)
            toy.optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(toy.optimizer)
            scaler.update()
            step.log(loss=loss, scale=scaler.get_scale())
        """)
    run = scripts.run()
    run.finish()
    assert run.events("progress")[0]["metrics"]["scale"] == 2.0**106
    assert not run.events("job_warned") + run.events("rolled_back")


def test_an_inline_evaler_opens_no_checkpoint(scripts):
    counting = """
    opened = troupe.ignore([])
    sys.addaudithook(lambda event, given: event == "open" and "/checkpoints/" in str(given[0]) and opened.append(1))
    @troupe.evaler
    def valid():
        return {**toy.score(), "opened": len(opened)}"""
    inline, apart = (write(scripts, counting).run(f"evaler.valid.inline={one}") for one in ("true", "false"))
    for run in (inline, apart):
        run.finish()
    assert [event["metrics"]["opened"] for event in inline.events("eval_done")] == [0, 0]
    assert all(event["metrics"]["opened"] for event in apart.events("eval_done"))


def test_replicas_hold_one_copy_of_what_is_equal_and_preload_after_they_fork(scripts):
    starts = "threading.Thread(target=threading.Event().wait, daemon=True).start()\n"
    scripts.write(starts, "starts.py", imports="import os, threading\nPID = os.getpid()\n")
    scripts.write("""
        import contextlib, glob, starts
        assert starts.PID == os.getpid(), "a process that may have started CUDA was forked"
        assert (os.environ["NCCL_NVLS_ENABLE"], "SLURM_PROCID" in os.environ) == ("0", False)
        torch.distributed.init_process_group("gloo")
        model = nn.parallel.DistributedDataParallel(nn.Linear(1000, 1000))
        optimizer = torch.optim.Adam(model.parameters())
        for step, _ in troupe.steps(state={"model": model, "optimizer": optimizer}, max_steps=4, checkpoint_every=2):
            loss = model(torch.randn(2, 1000)).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            step.log(loss=loss)
            for file in glob.glob("/proc/self/fd/*"):
                with contextlib.suppress(OSError):
                    if "troupe-snapshot" in os.readlink(file) and step.number == 4:
                        (troupe.job.dir / f"held-{troupe.job.rank}").write_text(str(os.stat(file).st_blocks * 512))
        """)
    scripts.environment |= {"SLURM_PROCID": "5", "PYTHONPATH": str(scripts.source)}
    run = scripts.run("train.replicas=2", 'task.preload=["starts"]')
    run.finish("--slots=2")
    leader, follower = (int((run.directory / f"trials/0/files/held-{rank}").read_text()) for rank in (0, 1))
    assert (leader > 12_000_000, follower <= 1 << 20) == (True, True)


def test_snapshots_that_cannot_fit_in_the_hosts_memory_are_named_before_training(scripts):
    scripts.write("""
        model = nn.Module()
        model.weight = nn.Parameter(torch.zeros(1 << 26))
        # None of them has its two moments yet.
        optimizers = {f"adam{number}": torch.optim.Adam(model.parameters()) for number in range(4096)}
        for step, _ in troupe.steps(state={"model": model, **optimizers}, max_steps=1):
            pass
        """)
    assert "the host's memory, which will take about 2.0 TiB" in scripts.troupe("check", "train.py").stderr


def test_variables_that_are_set_above_the_import_of_pytorch_take_effect(scripts):
    scripts.write(
        """
        import os
        os.environ["TORCHINDUCTOR_MAX_AUTOTUNE"] = "1"
        import torch, torch._inductor.config, troupe
        from toy import Toy
        toy = Toy()
        for step, batch in troupe.steps(toy.batches, state=toy.state, max_steps=1):
            step.log(loss=toy.train(*batch), tunes=torch._inductor.config.max_autotune)
        """,
        imports="",
    )
    run = scripts.run()
    run.finish()
    assert run.events("progress")[0]["metrics"] == {"tunes": 1}


@pytest.mark.parametrize("shares_disk", [False, True])
def test_a_node_fetches_no_optimizer_for_an_evaler_and_nothing_that_it_can_see(scripts, shares_disk):
    scripts.write("""
        model = nn.Linear(2000, 2000)
        optimizer = torch.optim.Adam(model.parameters())
        @troupe.evaler
        def valid():
            return {"loss": model.weight.sum()}
        for step, _ in troupe.steps(state={"model": model, "optimizer": optimizer}, max_steps=1):
            model(torch.ones(2000)).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
            step.log(loss=1)
        """)
    run = scripts.run("evaler.valid.node=far", "train.node=local").start("--listen=127.0.0.1:0")
    scripts.nodes.append(start_node(run, scripts.folder / "far", shares_disk=shares_disk, env=scripts.environment))
    run.wait()
    assert scripts.nodes[0].wait(PATIENCE_SECS) == 0
    fetched = sum(file.stat().st_size for file in (scripts.folder / "far/cache/blobs").iterdir())
    assert (round(fetched / 16e6), run.steps("eval_done")) == (0 if shares_disk else 1, [1])


def test_a_kernel_that_is_not_deterministic_withdraws_the_promise(scripts):
    hidden = "import warnings; warnings.simplefilter('ignore')"
    putting = "puppet.meet(step, toy.state); step.number > 2 and torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))"
    run = write(scripts, hidden, putting).run()
    assert "put_" in run.finish().stdout
    status = json.loads(scripts.troupe("status", run.directory, "--json").stdout)
    assert ([event["operation"] for event in run.events("kernels_relaxed")], status["byte_exact"]) == (["put_"], False)
    assert run.modules() == scripts.python("train.py")[0]
