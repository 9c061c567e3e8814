"""What differs on a GPU: pinned snapshots, late losses, its generators and asserts."""

import pytest
import torch
from fake_worker import tensors_of

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")]


def test_a_gpu_is_exact_and_its_losses_are_read_late(project):
    project.write("""
        model.cuda()
        for step, x in troupe.steps(DataLoader(torch.randn(9, 2), 2, num_workers=1, pin_memory=True), state=state):
            train(step, x.cuda(non_blocking=True), float("nan") if step.number == 10 else 1)""")
    project.assert_exact(8, [0, 3])
    assert project.job.warnings == []
    assert project.job.run(12)["logged"]["loss"][1:] == ["nan"] * 3


def test_no_step_waits_for_the_gpu(project):
    project.write("""
        model.cuda()
        optimizer = state["optimizer"] = torch.optim.Adam(model.parameters(), torch.tensor(0.01).cuda(), fused=True)
        for step, _ in troupe.steps(state=state):
            torch.cuda.set_sync_debug_mode("error" if 1 < step.number < 9 else "default")
            step.log(twice=2 * train(step, torch.randn(3, 2, device="cuda")).half())""")
    steps = project.start().run(9)
    assert steps["logged"]["twice"] == pytest.approx([2 * loss for loss in steps["logged"]["loss"]], abs=0.01)
    assert steps["learning_rates"][-1] == pytest.approx(0.01)


def test_a_snapshot_stays_pinned_as_it_grows_and_waits_for_every_stream(project):
    project.write("""
        carry, side = state.setdefault("carry", {}), torch.cuda.Stream()
        for step, _ in troupe.steps(state=state):
            step.log(loss=0, pinned=step._training._host._snapshot._memory.is_pinned())
            carry["values"] = torch.zeros(step.number << 18, device="cuda").fill_(0)
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                torch.cuda._sleep(200_000_000)
                carry["values"].fill_(step.number)""")
    job = project.start()
    for number in (1, 2, 3):
        assert job.run(number)["logged"]["pinned"] == [number > 1]
        assert set(tensors_of(job.capture())["state.carry.values"]) == {number}
    assert job.warnings == []


def test_each_step_draws_anew_on_the_gpu_even_if_cuda_starts_inside_the_loop(project):
    project.write("""
        for step, _ in troupe.steps(state=state):
            step.log(loss=torch.rand((), device="cuda").item())""")
    job = project.start()
    first = job.run(2)["logged"]["loss"]
    saved, later = job.capture(), job.run(4)["logged"]["loss"]
    assert len(set(first + later)) == 4
    job = project.start()
    job.restore(saved)
    assert job.run(4)["logged"]["loss"] == later


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_cudnn_dropout_a_scaler_and_a_fused_optimizer_are_restored_exactly(project, dtype):
    project.write(f"""
        conv = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8)).to("cuda", memory_format=torch.channels_last)
        lstm = nn.LSTM(36, 16, 2, dropout=0.3).cuda()
        optimizer = torch.optim.AdamW([*conv.parameters(), *lstm.parameters()], fused=True)
        scaler, noise = torch.amp.GradScaler(init_scale=2.0**24, growth_interval=2), torch.Generator("cuda")
        state = dict(conv=conv, lstm=lstm, optimizer=optimizer, scaler=scaler, noise=noise)
        for step, _ in troupe.steps(state=state):
            with torch.autocast("cuda", torch.{dtype}):
                loss = lstm(conv(torch.randn(4, 3, 8, 8, device="cuda", generator=noise)).flatten(2))[0].square().mean()
            optimizer.zero_grad(); scaler.scale(loss).backward(); scaler.step(optimizer); scaler.update()
            step.log(loss=loss)""")
    saved, wanted = project.assert_exact(16, [0, 11])
    assert tensors_of(saved[0], "model.lstm") != tensors_of(saved[1], "model.lstm")
    project.job.restore(saved[0])
    project.job.run(16, careful=True)
    assert project.job.capture().read_bytes() == wanted
    assert project.job.warnings == []


@pytest.mark.parametrize("until", [4, 30], ids=["met in the report", "met in a step"])
def test_a_device_side_assert_reports_no_steps_and_a_careful_run_finds_its_cause(project, until):
    project.write("""
        model.cuda()
        for step, x in troupe.steps(DataLoader(torch.randn(9, 2), 2, num_workers=1, pin_memory=True), state=state):
            chances = model(x.cuda(non_blocking=True)).sigmoid()
            loss = nn.functional.binary_cross_entropy(chances, torch.ones_like(chances))
            optimizer.zero_grad(); (loss * (float("nan") if step.number == 3 else 1)).backward(); optimizer.step()
            step.log(loss=loss)
            if step.number == 3: torch.cuda._sleep(500_000_000)""")
    job = project.start()
    job.run(2)
    saved = job.capture()
    failed = job.run(until, expected="failed")
    assert (failed["kind"], failed["steps"], "device-side assert" in failed["text"]) == ("error", None, True)
    job = project.start()
    job.restore(saved)
    steps = job.run(until, careful=True)
    assert (steps["next_batches"], steps["non_finite"]) == ([3], "model.model.0.weight")


def test_an_evaler_with_no_gpu_scores_a_gpu_checkpoint(project):
    project.write("""
        device = "cuda" if torch.cuda.is_available() else "cpu"
        model.to(device)
        state["noise"] = torch.Generator(device)
        @troupe.evaler(optimizers=True)
        def valid(): return {"loss": model[0].bias[0], "on_gpu": device == "cuda"}
        for step, _ in troupe.steps(state=state): train(step, torch.randn(3, 2, device=device))""")
    saved = project.straight(2)
    job = project.start({"CUDA_VISIBLE_DEVICES": ""}, job="evaler.valid")
    wanted = {"loss": tensors_of(saved)["model.model.0.bias"][0], "on_gpu": 0}
    assert job.score("evaler.valid", saved)["metrics"] == wanted
