"""What a script writes ends as it would under plain python, here and on nodes."""

import os

from harness import living_descendants
from safetensors.numpy import load_file

WRITING = """
    import shutil, time
    os.makedirs(stamp := f"outputs/{time.time_ns()}")
    torch.save({"seed": 0}, f"{stamp}/settings.pt")
    print("the top has run")
    log = open("loss.csv", "w")
    log.write("step,batch\\n")
    toy = Toy()

    @troupe.evaler
    def valid(checkpoint):
        (troupe.job.dir / f"sample-{checkpoint.number}").write_text("drawn")
        return toy.score()

    for step, batch in troupe.steps(range(100), state=toy.state, max_steps=30, checkpoint_every=10):
        print(step.number, batch, sep=",", file=log)
        with open(troupe.job.dir / "steps", "a") as file:
            print(step.number, file=file)
        puppet.meet(step, toy.state)
        step.log(loss=toy.train(*toy.batch(batch)) * (torch.nan if batch == 22 else 1))
    log.write("done\\n")
"""
LOSSES = "".join(["step,batch\n", *(f"{step},{step - (step < 23)}\n" for step in range(1, 31)), "done\n"])
STEPS = "".join(f"{step}\n" for step in range(1, 31))


def test_only_the_trainer_changes_a_file_and_its_logs_have_each_step_once(scripts):
    run = scripts.write(WRITING).run().set_gates("kill-15", "kill-27")
    run.start().reach("kill-15")
    run.ever("eval_done", step=10)
    assert len(os.listdir(scripts.source / "outputs")) == 1
    run.kill_job("trainer")
    run.reach("kill-27")
    run.kill()
    assert not living_descendants(within=10)
    run.finish()
    trial = run.directory / "trials/0"
    assert (scripts.source / "loss.csv").read_text() == LOSSES
    assert (trial / "files/steps").read_text() == STEPS
    assert "23,22\n" in (trial / "logs/undone/loss.csv").read_text()
    assert sorted(os.listdir(trial / "files")) == ["sample-10", "sample-20", "sample-30", "steps"]
    assert (trial / "logs/trainer.log").read_text().count("the top has run") == 3

    stamps = os.listdir(scripts.source / "outputs")
    assert "the top has run" not in run.finish().stderr
    assert os.listdir(scripts.source / "outputs") == stamps
    scripts.troupe("check", "train.py")
    scripts.troupe("verify", "train.py", "--steps=4")
    assert (scripts.source / "loss.csv").read_text() == LOSSES


def test_the_trials_folder_comes_home_and_follows_it_to_another_node(scripts):
    run = scripts.write(WRITING).run("recovery.hang_timeout_secs=60").set_gates("kill-15")
    own = run.directory / "trials/0/files"
    run.start("--listen=127.0.0.1:0", "--slots=0")
    first = scripts.node(run, "first")
    run.reach("kill-15")
    run.ever("eval_done", step=10)
    assert (own / "steps").read_text().split()[:10] == STEPS.split()[:10]
    assert (own / "sample-10").exists()
    first.kill()
    scripts.node(run, "second")
    run.wait()
    assert (own / "steps").read_text() == STEPS
    assert sorted(os.listdir(own)) == ["sample-10", "sample-20", "sample-30", "steps"]


def test_a_model_that_is_split_by_hand_has_a_file_for_each_rank_and_keeps_its_replicas(scripts):
    script = """
        torch.distributed.init_process_group("gloo")
        stage, normed = nn.Linear(1, 1, bias=False), nn.BatchNorm1d(1)
        optimizer = torch.optim.SGD(stage.parameters(), 0.5)
        for step, _ in troupe.steps(state={"stage": stage, "normed": normed, "optimizer": optimizer}, max_steps=2):
            normed(torch.randn(4, 1))
            optimizer.zero_grad()
            (loss := (stage.weight - troupe.job.rank - 3).square().sum()).backward()
            optimizer.step()
            step.log(loss=loss)
    """
    run = scripts.write(script).run("train.replicas=2")
    run.finish("--slots=2")
    weights = {file.stem: load_file(file)["weight"].item() for file in (run.directory / "best").glob("*.safetensors")}
    assert {name: round(weight, 3) for name, weight in weights.items()} == {
        "normed": 1,
        "stage.rank-0": 3,
        "stage.rank-1": 4,
    }
    before = run.events()
    assert "set it to 2" in run.finish("--set=train.replicas=1", "--set=train.max_steps=4", status=2).stderr
    assert run.events() == before
