"""Exit 0 means the script's own result, and exit 3 says why it may not be. python/tests has each kind of carrying."""

import json

import pytest
import torch
from harness import troupe
from toy import Toy

CYCLED = """
    import itertools
    toy = Toy()
    more = itertools.cycle(toy.batches[:5])
    for step, (x, y) in troupe.steps(toy.batches, state=toy.state, max_steps=12, checkpoint_every=4):
        step.log(loss=toy.train(x + next(more)[0], y))
        if step.number == 7:
            puppet.die_once("killed")
"""
UNSEEN = """
    toy = Toy()
    for step, (x, y) in troupe.steps(toy.batches, state=toy.state, max_steps=12, checkpoint_every=4):
        puppet.meet(step, toy.state)
        step.log(loss=toy.train(x + os.getpid() % 1000 / 1000, y))
"""
LAZY = """
    toy = Toy()
    toy.batches[5] = toy.batches[5][0] * torch.nan, toy.batches[5][1]
    is_ready, notes, baseline = False, None, 0.0
    for step, (x, y) in troupe.steps(toy.batches + toy.batches[:5], state=toy.state, max_steps=10, checkpoint_every=4):
        if not is_ready:
            limit = x.abs().max().item() / 100
            toy.model[0].weight.register_hook(lambda gradient, bounds=iter(()): gradient.clamp(-limit, limit))
            notes = open("notes.txt", "w")
            torch.autocast("cpu", cache_enabled=False).__enter__()
            is_ready = True
        baseline = 0.9 * baseline + 0.1 * y.mean().item()
        step.log(loss=toy.train(x, y - baseline))
        print(step.number, file=notes, flush=True)
        if step.number == 9:
            puppet.die_once("killed")
"""


@pytest.mark.quick
def test_a_restart_across_what_cannot_be_carried_is_exit_3_and_every_view_says_why(scripts):
    run = scripts.write(CYCLED).run("checkpoint.in_memory=false", "hook=[{on='not_exact', command=['cat']}]")
    done = run.finish(status=3)
    why = "not exact from step 5: `more` was not restored"
    assert "completed at step 12, and is not exact" in done.stdout
    assert (why in done.stdout, "fix: read a second loader through troupe.cycle" in done.stdout) == (True, True)
    status = json.loads(troupe("status", run.directory, "--json").stdout)
    assert (status["exact"], status["verdict"]["word"]) == (False, "not_exact")
    assert status["verdict"]["reason"].startswith(why)
    told = json.loads((run.directory / "hooks.log").read_text().splitlines()[0])
    assert (told["step"], told["name"], told["fix"]) == tuple(
        status["trials"][0]["not_exact"][0][key] for key in ("step", "name", "fix")
    )
    assert "not exact" in troupe("list", scripts.folder).stdout
    assert why in run.finish(status=3).stdout

    scripts.edit("checkpoint_every=4", "checkpoint_every=4, exact=False")
    accepted = scripts.run()
    accepted.finish()
    assert not accepted.events("not_exact") + accepted.events("job_warned")


@pytest.mark.parametrize("loses_digests", [False, True])
def test_a_replay_that_differs_is_exit_3_though_no_step_was_reported_or_the_digests_are_gone(scripts, loses_digests):
    run = scripts.write(UNSEEN).run(f"train.log_every={1 if loses_digests else 100}", "checkpoint.in_memory=false")
    run.set_gates("kill-7").start().reach("kill-7")
    run.ever("checkpoint_saved", step=4)
    if loses_digests:
        run.ever("progress", step=5)
        (run.directory / "trials/0/logs/digests-0.bin").unlink()
    run.kill_job("trainer")
    run.wait(3)
    (finding,), (replay,) = run.events("not_exact"), run.events("replay_differs")
    assert (finding["cause"], finding["step"], replay["step"]) == ("replay", 5, 5)
    assert replay["was"] != replay["now"]


@pytest.mark.parametrize(("sets", "status"), [([], 3), (["--set=train.threads=2"], 0)])
def test_a_run_that_was_stopped_has_a_step_to_compare_unless_its_terms_change(scripts, sets, status):
    run = scripts.write(UNSEEN).run().set_gates("stop-6")
    run.start().reach("stop-6")
    run.process.terminate()
    run.wait(143)
    assert max(run.steps("progress")) == 6
    run.finish(*sets, status=status)
    assert run.steps("not_exact") == ([7] if status else [])


@pytest.mark.quick
@pytest.mark.parametrize("in_memory", ["true", "false"])
def test_lazy_set_up_is_exact_through_a_rollback_and_a_kill(scripts, in_memory):
    run = scripts.write(LAZY).run(f"checkpoint.in_memory={in_memory}")
    run.finish()
    assert (run.steps("job_lost"), len(run.events("rolled_back")), run.events("job_warned")) == ([9], 1, [])
    assert (scripts.source / "notes.txt").read_text().split() == [str(number) for number in range(1, 11)]

    toy, baseline = Toy(), 0.0
    limit = toy.batches[0][0].abs().max().item() / 100
    toy.model[0].weight.register_hook(lambda gradient: gradient.clamp(-limit, limit))
    with torch.autocast("cpu", cache_enabled=False):
        for x, y in 2 * toy.batches[:5]:
            baseline = 0.9 * baseline + 0.1 * y.mean().item()
            toy.train(x, y - baseline)
    assert run.modules() == toy.weights()


def test_a_run_whose_epochs_grow_goes_on_past_its_first_estimate(scripts):
    scripts.write("""
        toy = Toy()
        class Curriculum:
            size = 2
            def __len__(self): return self.size
            def __iter__(self): return iter(toy.batches[: self.size])
        data = Curriculum()
        @troupe.evaler
        def valid():
            return toy.score()
        for step, batch in troupe.steps(data, state=toy.state, max_epochs=3, checkpoint_every="epoch"):
            step.log(loss=toy.train(*batch))
            data.size += 2 * step.ends_epoch
            if step.number == 9:
                puppet.die_once("killed")
    """)
    run, toy = scripts.run(), Toy()
    run.finish()
    for batch in toy.batches[:2] + toy.batches[:4] + toy.batches:
        toy.train(*batch)
    assert (run.steps("eval_done"), run.modules()) == ([2, 6, 12], toy.weights())


def test_a_sharded_norm_that_is_read_late_is_logged_whole(scripts):
    scripts.environment["TROUPE_LATE_LOSSES"] = "1"
    scripts.write("""
        from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
        torch.distributed.init_process_group("gloo")
        sharded = distribute_tensor(torch.tensor([3.0, 4.0]), init_device_mesh("cpu", (2,)), [Shard(0)])
        for step, _ in troupe.steps(state={}, max_steps=2):
            step.log(loss=torch.zeros(()), norm=torch.linalg.vector_norm(sharded))
    """)
    run = scripts.run("train.replicas=2")
    run.finish("--slots=2")
    assert [event["metrics"]["norm"] for event in run.events("progress")] == [5, 5]


def test_replicas_end_their_epochs_together_and_differing_weights_are_exit_3(scripts):
    scripts.write("""
        torch.distributed.init_process_group("gloo")
        toy = Toy()
        toy.state["model"] = toy.model = nn.parallel.DistributedDataParallel(toy.model)
        class Shard:
            def __iter__(self): return iter(toy.batches[: 3 + 2 * troupe.job.rank])
        for step, batch in troupe.steps(Shard(), state=toy.state, max_epochs=3, checkpoint_every=2):
            step.log(loss=toy.train(*batch), ends=step.ends_epoch, index=step.batch_index)
            if step.number == 5 and troupe.job.rank:
                puppet.die_once("killed")
            if step.number == 8:
                toy.optimizer.param_groups[0]["lr"] *= 1 + troupe.job.rank
    """)
    run = scripts.run("train.replicas=2")
    run.finish("--slots=2", status=3)
    means = {event["step"]: (event["metrics"]["index"], event["metrics"]["ends"]) for event in run.events("progress")}
    assert list(means.values()) == [(0, 0), (1, 0), (2, 1)] * 3
    assert [(e["cause"], e["name"], e["step"]) for e in run.events("not_exact")] == [("replicas_differ", "model", 9)]
