"""The built-in convnet, whose layers run in oneDNN's layout where there is one."""

import itertools

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

IMAGES = ["data.train={inputs='images.npy', targets='y.npy'}", "data.test={inputs='clean.npy', targets='y.npy'}"]


def save_images(project, shape):
    images = np.random.default_rng(1).standard_normal((len(project.y), *shape), dtype=np.float32)
    project.save(images=images, clean=images)
    return images


@pytest.mark.parametrize(("shape", "channels"), [((1, 12, 12), [16, 32]), ((3, 11, 9), [5, 20])])
def test_it_trains_and_scores_as_pytorch_does(project, shape, channels):
    x, y = torch.tensor(save_images(project, shape)), torch.tensor(project.y)
    torch.manual_seed(0)
    net = nn.ModuleDict(
        {
            "conv0": nn.Conv2d(shape[0], channels[0], 3, padding=1),
            "conv1": nn.Conv2d(*channels, 3, padding=1),
            "fc0": nn.Linear(channels[1] * (shape[1] // 4) * (shape[2] // 4), 3),
        }
    )
    save_file(net.state_dict(), project.folder / "w.safetensors")

    def loss(images, labels):
        for conv in (net.conv0, net.conv1):
            images = nn.functional.max_pool2d(conv(images).relu(), 2)
        return nn.functional.cross_entropy(net.fc0(images.flatten(1)), labels)

    run = project.run(
        *IMAGES,
        f"task={{model='convnet', channels={channels}, hidden=[], init_from='w.safetensors'}}",
        "train={max_steps=10, batch_size=16, shuffle=false}",
        "optimizer={name='sgd', learning_rate=0.05}",
    )
    run.finish()
    optimizer = torch.optim.SGD(net.parameters(), 0.05)
    for batch in itertools.islice(zip(x.split(16), y.split(16), strict=True), 10):
        optimizer.zero_grad()
        loss(*batch).backward()
        optimizer.step()
    torch.testing.assert_close(run.tensors(), dict(net.state_dict()), rtol=0, atol=1e-5)
    assert run.events("eval_done")[-1]["metrics"]["loss"] == pytest.approx(loss(x, y).item(), abs=1e-5)


@pytest.mark.parametrize("pixel", [np.nan, np.inf, -np.inf])
def test_one_pixel_that_is_not_finite_is_a_bad_step_even_with_frozen_convolutions(project, pixel):
    images = save_images(project, (1, 12, 12))
    images[24 * 16 + 3, 0, 5, 5] = pixel
    project.save(images=images)
    frozen = "optimizer.group.frozen={match=['conv*'], learning_rate_multiplier=0}"
    run = project.run(*IMAGES, "task.model='convnet'", "train.shuffle=false", "train.max_steps=26", frozen)
    run.finish("--set=data.train.allow_non_finite=true")
    assert [(event["from_step"], event["to_step"]) for event in run.events("rolled_back")] == [(25, 20)]


@pytest.mark.parametrize("name", ["conv0.weight", "conv0.bias"])
def test_a_weight_that_is_nan_is_a_bad_step_at_once(project, name):
    save_images(project, (1, 4, 4))
    net = nn.ModuleDict({"conv0": nn.Conv2d(1, 16, 3), "fc0": nn.Linear(64, 3)})
    net.state_dict()[name].view(-1)[3] = np.nan
    save_file(net.state_dict(), project.folder / "w.safetensors")
    run = project.run(*IMAGES, "task={model='convnet', channels=[16], hidden=[], init_from='w.safetensors'}")
    run.finish(status=1)
    assert run.steps("halted") == [1]


def test_it_trains_where_onednn_is_kept_from_avx512(project, monkeypatch):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    save_images(project, (1, 16, 16))
    run = project.run(*IMAGES, "task={model='convnet', hidden=[128]}", "train={max_steps=2, batch_size=64}")
    run.finish()
    assert run.steps("eval_done") == [2]


def test_killed_on_two_threads_it_ends_with_the_same_bytes(project):
    save_images(project, (1, 16, 16))
    run = project.run(
        *IMAGES,
        "task={model='convnet', hidden=[128], dropout=0.2}",
        "train={max_steps=120, batch_size=64, threads=2}",
    )
    run.start(*run.hold(4)).next("checkpoint_saved", step=20)
    run.signal("trainer")
    project.release(run)
    run.wait()
    assert len(run.events("job_started", job="trainer")) == 2
    assert run.weights() == project.twin(run).weights()
