"""Spikes, deeper rollbacks and a gentler rate, on the real engines."""

import shutil

import pytest
import torch
from harness import SOURCE
from safetensors.torch import load_file
from torch.nn import functional

# One weight that counts the batches it has seen, at the rate in effect. The loss is high from step 19 to step 23 for as
# long as the rate is above a third of what it was.
COUNTING = """
import torch, troupe
model = torch.nn.Linear(1, 1, bias=False)
torch.nn.init.zeros_(model.weight)
optimizer = torch.optim.SGD(model.parameters(), 1.0)
scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.99)

@troupe.evaler
def valid():
    return {"loss": -model.weight.item()}

state = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
for step, batch in troupe.steps(range(1000), state=state, max_steps=30, checkpoint_every=5):
    before, rate = model.weight.item(), optimizer.param_groups[0]["lr"]
    assert abs(rate - 0.99 ** (step.number - 1)) < 1e-9, "the script's own rate was disturbed"
    model.weight.grad = -torch.ones(1, 1)
    optimizer.step()
    scheduler.step()
    is_high = 19 <= step.number <= 23 and model.weight.item() - before > rate / 3
    step.log(loss=10.0 if is_high else 1.0, batch=batch)
"""
KEYS = ["recovery={spike_factor=3, spike_window=8, rate_factor=0.5, max_depth=2, skip_batches=4}", "checkpoint.keep=1"]


def test_a_script_that_spikes_goes_further_back_at_a_lower_rate(scripts):
    run = scripts.write(COUNTING, imports="").run(*KEYS)
    run.finish()
    rollbacks = [(e["from_step"], e["to_step"], e["next_batch"], e["rate_scale"]) for e in run.events("rolled_back")]
    # Without the spike's batches, then without all since the checkpoint, and only then further back.
    assert rollbacks == [(21, 15, 25, 0.5), (21, 15, 32, 0.5), (21, 10, 42, 0.25)]

    rates = [0.99**done * (1 if done < 10 else 0.25) for done in range(30)]
    progress = {event["step"]: event for event in run.events("progress")}
    assert [progress[step]["learning_rate"] for step in range(1, 31)] == pytest.approx(rates)
    assert [progress[step]["metrics"]["batch"] for step in (10, 11)] == [9, 42]
    assert load_file(run.export() / "model.safetensors")["weight"].item() == pytest.approx(sum(rates))
    # Step 15 had done better before the rollbacks than any step does after them.
    assert sum(0.99**done for done in range(15)) > sum(rates)
    assert run.events("trial_ended")[0]["best"] == {"step": 30, "value": pytest.approx(-sum(rates))}
    assert (run.export("best") / "model.safetensors").read_bytes() == run.weights()


def test_a_built_in_task_trains_on_at_the_lower_rate_as_plain_pytorch_would(project):
    y = project.x[:, :1] + 1
    y[16 * 25 : 16 * 28] += 100
    project.save(y=y)
    sets = ["task={kind='regressor', hidden=[]}", "data={train={inputs='x.npy', targets='y.npy'}}", "evaler={}"]
    sets += ["optimizer={name='sgd', learning_rate=0.01}", "train.shuffle=false"]
    sets += ["checkpoint={every_steps=10, keep='all'}", "recovery={spike_factor=20, spike_window=10, rate_factor=0.5}"]
    run = project.run(*sets, "train.max_steps=30", "recovery.skip_batches=4")
    run.finish()
    assert [(e["from_step"], e["to_step"], e["next_batch"]) for e in run.events("rolled_back")] == [(28, 20, 32)]

    start = load_file(run.directory / "trials/0/checkpoints/step-00000020.safetensors")
    weight, bias = (start[f"model.fc0.{name}"].requires_grad_() for name in ("weight", "bias"))
    optimizer = torch.optim.SGD([weight, bias], 0.01)
    for first in (*range(16 * 20, 16 * 25, 16), *range(0, 16 * 5, 16)):
        # The good steps are made again as they were.
        if first == 0:
            optimizer.param_groups[0]["lr"] = 0.005
        inputs, targets = (torch.tensor(each[first : first + 16]) for each in (project.x, y))
        optimizer.zero_grad()
        functional.mse_loss(functional.linear(inputs, weight, bias), targets).backward()
        optimizer.step()
    torch.testing.assert_close(run.tensors()["fc0.weight"], weight.detach())
    assert run.events("progress")[-1]["learning_rate"] == 0.005


@pytest.mark.soak
def test_the_transformer_whose_rate_is_too_high_diverges_alone_and_is_rescued(scripts, cmudict):
    shutil.copytree(SOURCE / "examples/rescue", scripts.source, dirs_exist_ok=True)
    quiet = "train.log_every=50"
    alone, rescued = scripts.run(quiet), scripts.run(quiet, script="rescue.toml")
    well_chosen = scripts.run(quiet, script="rescue.toml", args=["--lr=0.6"])
    assert "rate_factor = 0.5" in alone.finish(status=1).stdout
    assert alone.events("trial_ended")[0]["outcome"] == "diverged"
    rescued.finish()
    well_chosen.finish()
    assert not well_chosen.events("rolled_back")
    loss, good_loss = (run.events("eval_done", step=1000)[-1]["metrics"]["loss"] for run in (rescued, well_chosen))
    assert loss < 1.1 * good_loss
