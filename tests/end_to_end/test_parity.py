"""troupe against PyTorch itself, from the same weights and batches."""

import itertools
import math

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn, optim

PLAIN = [
    "data.test={inputs='x.npy', targets='y.npy'}",
    "train.shuffle=false",
    "task={hidden=[16], init_from='w.safetensors'}",
]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc0, self.fc1 = nn.Linear(8, 16), nn.Linear(16, 3)

    def loss(self, x, y):
        return nn.functional.cross_entropy(self.fc1(self.fc0(x).relu()), y)


@pytest.fixture
def net(project):
    torch.manual_seed(0)
    made = Net()
    save_file(made.state_dict(), project.folder / "w.safetensors")
    return made


def batches(project, size):
    return itertools.cycle(zip(torch.tensor(project.x).split(size), torch.tensor(project.y).split(size), strict=True))


def assert_close(tensors, expected, tolerance):
    torch.testing.assert_close(tensors, dict(expected), rtol=0, atol=tolerance)


def trained(project, *sets):
    run = project.run(*sets)
    run.finish()
    return run


@pytest.mark.parametrize(
    ("kind", "rate", "params"),
    [
        (optim.SGD, 0.1, {}),
        (optim.SGD, 0.05, {"momentum": 0.9, "dampening": 0.2, "weight_decay": 0.01}),
        (optim.SGD, 0.05, {"momentum": 0.9, "nesterov": True}),
        (optim.Adam, 0.01, {}),
        (optim.Adam, 0.01, {"betas": [0.8, 0.9], "eps": 1e-4, "weight_decay": 0.1, "amsgrad": True}),
        (optim.Adam, 0.001, {"weight_decay": 0.1, "decoupled_weight_decay": True, "maximize": True}),
        (optim.AdamW, 0.01, {}),
        (optim.RMSprop, 0.01, {}),
        (optim.RMSprop, 0.003, {"alpha": 0.9, "momentum": 0.5, "centered": True, "weight_decay": 0.01}),
        (optim.Adagrad, 0.05, {}),
        (optim.Adagrad, 0.05, {"lr_decay": 0.01, "initial_accumulator_value": 0.1, "weight_decay": 0.01}),
        (optim.Adadelta, 1.0, {}),
        (optim.Adadelta, 0.5, {"rho": 0.5, "eps": 1e-5, "weight_decay": 0.01, "maximize": True}),
    ],
)
def test_each_optimizer(project, net, kind, rate, params):
    inline = ", ".join(f"{key}={str(value).lower()}" for key, value in params.items())
    settings = f"optimizer={{name='{kind.__name__.lower()}', learning_rate={rate}, params={{{inline}}}}}"
    run = trained(project, *PLAIN, "train.max_steps=50", settings)
    optimizer = kind(net.parameters(), rate, **params)
    for x, y in itertools.islice(batches(project, 16), 50):
        optimizer.zero_grad()
        net.loss(x, y).backward()
        optimizer.step()
    assert_close(run.tensors(), net.state_dict(), 1e-5)


def test_groups_schedule_clipping_penalty_and_accumulation_together(project, net):
    run = trained(
        project,
        *PLAIN,
        "train.max_steps=50",
        "train.update_frequency=3",
        "optimizer={learning_rate=0.01, gradient_clip=0.3, l2=0.01, schedule={kind='cosine', warmup_steps=5}}",
        "optimizer.group.head={match=['fc1.*'], name='sgd', params={momentum=0.9}, learning_rate_multiplier=5}",
        "optimizer.group.head.l1=1e-3",
    )
    optimizers = [optim.Adam(net.fc0.parameters(), 0.01), optim.SGD(net.fc1.parameters(), 0.05, momentum=0.9)]

    def factor(step):
        return (step + 1) / 5 if step < 5 else (1 + math.cos(math.pi * (step - 5) / 45)) / 2

    schedules = [optim.lr_scheduler.LambdaLR(optimizer, factor) for optimizer in optimizers]
    clipped = 0
    # Three batches of 16 are one of 48, and an epoch ends with one of 20.
    for x, y in itertools.islice(batches(project, 48), 50):
        net.zero_grad()
        penalty = sum(0.01 * w.square().sum() / 2 for w in net.parameters())
        (net.loss(x, y) + penalty + sum(1e-3 * w.abs().sum() for w in net.fc1.parameters())).backward()
        clipped += nn.utils.clip_grad_norm_(net.parameters(), 0.3) > 0.3
        for each in optimizers + schedules:
            each.step()
    assert 0 < clipped < 50
    assert_close(run.tensors(), net.state_dict(), 1e-5)


@pytest.mark.parametrize(("precision", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16)])
def test_autocast_and_loss_scaling(project, net, precision, dtype):
    project.x *= 10  # So that the first scaled gradients overflow in fp16.
    project.save(x=project.x)
    run = trained(project, *PLAIN, "train.max_steps=50", f"train.precision={precision}", "optimizer.name=sgd")
    optimizer = optim.SGD(net.parameters(), 1e-3)
    scaler = torch.amp.GradScaler("cpu", enabled=precision == "fp16")
    for x, y in itertools.islice(batches(project, 16), 50):
        optimizer.zero_grad()
        with torch.autocast("cpu", dtype):
            loss = net.loss(x, y)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    saved = load_file(run.directory / run.events("checkpoint_saved", step=50)[0]["path"])
    if precision == "fp16":
        assert saved["optimizer.loss_scale"][0].item() == scaler.get_scale() < 65536
    else:
        assert "optimizer.loss_scale" not in saved
    assert not run.events("rolled_back")
    assert_close(run.tensors(), net.state_dict(), 1e-5)


def test_accumulating_equals_one_larger_batch(project):
    project.save(x=project.x[:20], y=project.y[:20])
    common = [PLAIN[0], "optimizer={name='sgd', learning_rate=0.1}"]
    small = trained(project, *common, "train={batch_size=6, update_frequency=3, max_epochs=2}")
    large = trained(project, *common, "train={batch_size=18, max_steps=4}")
    assert_close(small.tensors(), large.tensors(), 1e-6)


def test_the_schedule_advances_once_a_step(project):
    project.save(x=project.x[:10], y=project.y[:10])
    train = "train={batch_size=1, update_frequency=4, max_epochs=1, log_every=1}"
    run = trained(project, PLAIN[0], train, "optimizer={learning_rate=1, schedule={warmup_steps=4}}")
    assert [event["learning_rate"] for event in run.events("progress")] == [0.25, 0.5, 0.75]


def test_sequences_are_weighed_by_their_tokens(project):
    project.write("pairs.tsv", "".join(f"{'ab' * size}\t{('xyz' * size)[:size]}\n" for size in (2, 5, 20, 50)))
    task = "task={kind='seq2seq', width=16, source_tokens='characters', target_tokens='characters'}"
    common = [task, "data={train.file='pairs.tsv', test.file='pairs.tsv'}", "optimizer={name='sgd', learning_rate=0.5}"]
    whole = trained(project, *common, "train={batch_size=4, max_steps=3, log_every=1}")
    parts = trained(project, *common, "train={batch_size=1, update_frequency=4, max_steps=3, log_every=1}")
    losses = [[event["loss"] for event in run.events("progress")] for run in (whole, parts)]
    assert losses[0] == pytest.approx(losses[1], abs=1e-5)
    assert_close(parts.tensors(), whole.tensors(), 1e-5)


def test_with_every_feature_on_a_killed_run_ends_with_the_same_bytes(project):
    project.save(x=project.x * 10)
    groups = {
        "a": "match=['fc0.weight'], name='rmsprop', params={momentum=0.5, centered=true}, gradient_clip=0.5",
        "b": "match=['fc0.bias'], name='adadelta', decouple_regularization=true, learning_rate_multiplier=10",
        "c": "match=['fc1.weight'], name='adagrad'",
        "d": "match=['fc1.bias'], name='sgd', params={momentum=0.9, nesterov=true}",
        "e": "match=['fc2.bias'], learning_rate_multiplier=0",
    }
    run = project.run(
        "task={hidden=[16, 16], dropout=0.2}",
        "train={max_epochs=1000.5, batch_size=24, update_frequency=3, drop_last=true, precision='fp16', threads=1}",
        "checkpoint={every_steps=250, every_secs=0.1}",
        "optimizer={name='adamw', gradient_clip=1, gradient_noise_std=0.01, l1=1e-4, l2=1e-3}",
        "optimizer.schedule={kind='polynomial', power=2, warmup_steps=20}",
        *(f"optimizer.group.{name}={{{group}}}" for name, group in groups.items()),
    )
    run.start(*run.hold(12)).next("checkpoint_saved", step=250)
    run.signal("trainer")
    run.next("job_started", job="trainer")
    run.ever("checkpoint_saved", step=2500)
    run.kill()
    run.finish()
    assert len(run.events("job_started", job="trainer")) == 3
    assert run.weights() == project.twin(run).weights()
