"""`ctest -L cuda` runs these alone. They need a troupe that was built against a CUDA LibTorch."""

import pytest
import torch
from harness import SOURCE, troupe

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")]
ON_GPU = ["train.device=cuda", "evaler.test.device=cuda", "task.dropout=0.3", "checkpoint.every_steps=500"]


def test_evaluation_overlaps_training(project):
    run = project.run(*ON_GPU, "train.max_steps=5000", "evaler.test.batch_size=1")
    run.finish()
    spans = zip(run.events("eval_started"), run.events("eval_done"), strict=True)
    assert any(start["time"] < event["time"] < end["time"] for start, end in spans for event in run.events("progress"))


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_a_killed_run_ends_with_the_same_bytes(project, precision):
    run = project.run(*ON_GPU, "train.max_steps=5000", f"train.precision={precision}").start()
    run.next("checkpoint_saved", step=500)
    run.signal("trainer")
    run.wait()
    assert run.events("job_lost")
    assert run.weights() == project.twin(run).weights()


def test_a_bad_step_is_found_exactly_although_the_host_does_not_wait_for_it(project):
    project.x[16 * 24 + 3] = float("nan")
    project.save(x=project.x)
    sets = ["data.test={inputs='x.npy', targets='y.npy'}", "train.shuffle=false", "train.log_every=50"]
    sets += [f"data.{name}.allow_non_finite=true" for name in ("train", "test")]
    run = project.run(*ON_GPU, *sets, "checkpoint.every_steps=20", "train.max_steps=40")
    run.finish()
    assert [(event["from_step"], event["to_step"]) for event in run.events("rolled_back")] == [(25, 20)]


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="NCCL needs two GPUs")
def test_two_replicas_on_nccl_match_one(project):
    sets = ["train.device=cuda", "optimizer={name='sgd', learning_rate=0.1}", "train.max_steps=50"]
    one, two = project.run(*sets), project.run(*sets, "train.replicas=2")
    one.finish()
    two.finish()
    torch.testing.assert_close(two.tensors(), one.tensors(), rtol=0, atol=1e-5)


@pytest.mark.parametrize("example", ["images.py", "gpt.py", "gan.py"])
def test_an_example_script_is_exact(tmp_path, fashion_mnist, cmudict, example):
    assert "exact" in troupe("verify", SOURCE / "examples/scripts" / example, cwd=tmp_path).stdout
