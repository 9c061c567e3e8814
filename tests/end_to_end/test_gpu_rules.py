"""What troupe does for a GPU, without one: under a stand-in for the driver, and with losses read late on the CPU."""

import json
import os
import subprocess

import pytest
import torch
from harness import BUILD, PATIENCE_SECS, TROUPE
from safetensors.torch import save_file

WHOLE = ["data.test={inputs='x.npy', targets='y.npy'}", "train.shuffle=false"]


def with_gpus(*models):
    return {"LD_LIBRARY_PATH": str(BUILD / "fake_driver"), "FAKE_GPUS": "".join(f"{model}," for model in models)}


def test_a_node_has_a_slot_for_each_gpu_that_the_driver_lists(project):
    run = project.run("train.node=nowhere").start("--listen=127.0.0.1:0")
    # As where a cgroup bars two of them.
    variables = os.environ | with_gpus(*["A10"] * 5) | {"CUDA_VISIBLE_DEVICES": "0,1,2,3,4,5,6"}
    command = [TROUPE, "node", run.join_file(), "--dir", project.folder / "cache"]
    project.nodes.append(node := subprocess.Popen(command, env=variables))
    assert run.next("node_joined")["slots"] == 5
    node.terminate()
    assert node.wait(PATIENCE_SECS) == 143


@pytest.mark.parametrize(
    ("device", "replicas", "ranks"), [("cuda:1", 2, "0 and 1"), ("cuda", 4, "0 and 3")], ids=["numbered", "too many"]
)
def test_replicas_that_would_share_a_gpu_are_refused_first(project, device, replicas, ranks):
    run = project.run(f"train.device={device}", f"train.replicas={replicas}")
    done = run.finish("--slots=4", status=2, env=os.environ | with_gpus(*["A10"] * 3))
    assert f"train.replicas: ranks {ranks} would share a GPU" in done.stderr
    assert not run.directory.exists()


def test_each_trial_of_a_script_sees_its_slots_gpu_by_uuid(scripts):
    scripts.write("""
        @troupe.evaler
        def valid():
            return {"loss": 1}
        for step, _ in troupe.steps(state={"model": nn.Linear(1, 1)}, max_steps=1):
            (troupe.job.dir / "gpu").write_text(os.environ["CUDA_VISIBLE_DEVICES"])
            step.log(loss=1)
        """)
    scripts.environment |= with_gpus("A100", "A100 MIG 1g.5gb")
    run = scripts.run("sweep.space={seed=[1, 2]}", "evaler.valid.inline=true")
    run.finish()
    assert {file.read_text() for file in run.directory.glob("trials/*/files/gpu")} == {
        "GPU-00010203-0405-0607-0809-0a0b0c0d0e0f",
        "MIG-10111213-1415-1617-1819-1a1b1c1d1e1f",
    }


ASSERTING = """
def unreadable(*_):
    raise RuntimeError("CUDA error: device-side assert triggered")

class Net(nn.Linear):
    def __init__(self):
        super().__init__(8, 1)
    def loss(self, x, y):
        chances = self(x.nan_to_num()).sigmoid().flatten()
        if chances.isnan().any():
            # On a GPU the next line asserts, and then the losses that have not been read never can be.
            torch.broken = torch.library.Library("aten", "IMPL")
            torch.broken.impl("stack", unreadable, "CPU")
        return nn.functional.binary_cross_entropy(chances, (y > 0).float()) * (1 + 0 * x.sum())
"""


def test_a_bad_update_that_makes_a_later_step_assert_is_rolled_back(project):
    project.x[16 * 24 + 3] = float("nan")
    project.save(x=project.x)
    sets = [*WHOLE, "train.log_every=50", "train.max_steps=30"]
    late, at_once = (project.python_task(ASSERTING, *sets) for _ in range(2))
    late.finish("--jobs=trainer", env=os.environ | {"TROUPE_LATE_LOSSES": "1"})
    at_once.finish("--jobs=trainer")
    assert ["device-side assert" in event["reason"] for event in late.events("job_lost")] == [True]
    for run in (late, at_once):
        assert [(event["from_step"], event["to_step"]) for event in run.events("rolled_back")] == [(25, 20)]
    assert late.events("checkpoint_saved")[-1]["files"] == at_once.events("checkpoint_saved")[-1]["files"]


def test_late_losses_change_nothing_in_a_built_in_tasks_rollback(project):
    project.x[16 * 24 : 16 * 25] *= 1e6
    project.save(x=project.x)
    run = project.run(*WHOLE, "train.log_every=50", "train.max_steps=30", "recovery.loss_upper_bound=100")
    run.finish(env=os.environ | {"TROUPE_LATE_LOSSES": "1"})
    assert [(event["from_step"], event["to_step"]) for event in run.events("rolled_back")] == [(25, 20)]
    assert run.weights() == project.twin(run).weights()


def test_a_task_gets_exact_kernels_and_is_told_of_an_operation_that_has_none(project):
    model = """
    torch.backends.cudnn.benchmark = True
    class Net(nn.Linear):
        def __init__(self):
            super().__init__(8, 3)
        def forward(self, x):
            cudnn = torch.backends.cudnn
            (HERE / "flags").write_text(str([cudnn.benchmark, cudnn.allow_tf32]).lower())
            # As troupe does for a GPU.
            torch.use_deterministic_algorithms(True)
            return super().forward(x.put(torch.tensor([0]), torch.ones(1)))
    """
    run = project.python_task(model, "task.loss=cross_entropy")
    run.finish("--jobs=trainer", status=1)
    assert json.loads((project.folder / "flags").read_text()) == [False, False]
    assert "cudnn.benchmark is turned off" in run.events("job_warned")[0]["text"]
    (lost,) = run.events("job_lost")
    assert lost["reason"].startswith("train.deterministic: put_ has no deterministic kernel\n  fix:")
    assert lost["fate"] == "given_up"


def test_each_float_of_8_bits_is_read_and_written_as_safetensors_does(project):
    model = """
    class Net(nn.Linear):
        def __init__(self):
            super().__init__(8, 3)
            for kind in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu"):
                self.register_buffer(kind, torch.ones(3).to(getattr(torch, f"float8_{kind}")))
    """
    spellings = {"e4m3fn": "E4M3", "e5m2": "E5M2", "e4m3fnuz": "E4M3FNUZ", "e5m2fnuz": "E5M2FNUZ", "e8m0fnu": "E8M0"}
    values = torch.tensor([0.5, 2.0, 4.0])
    first = {"weight": torch.zeros(3, 8), "bias": torch.zeros(3)} | dict.fromkeys(spellings, values)
    # Of the five, these are the ones that every version of the library knows.
    first |= {kind: values.to(getattr(torch, f"float8_{kind}")) for kind in ("e4m3fn", "e5m2")}
    save_file({name: tensor.clone() for name, tensor in first.items()}, project.folder / "first.safetensors")
    sets = ["task.loss=cross_entropy", "task.init_from=first.safetensors", "train.max_steps=1"]
    run = project.python_task(model, *sets)
    run.finish()
    stored = run.weights()
    end = 8 + int.from_bytes(stored[:8], "little")
    header = json.loads(stored[8:end])
    for kind, spelling in spellings.items():
        wanted = values.to(getattr(torch, f"float8_{kind}")).view(torch.uint8).numpy().tobytes()
        assert (header[kind]["dtype"], stored[end:][slice(*header[kind]["data_offsets"])]) == (f"F8_{spelling}", wanted)
