import json

from harness import troupe

RATES = "sweep.space={'optimizer.learning_rate'=[3e-3, 1e-5, 1e-2, 1e-4, 3e-2, 1e-3]}"


def test_a_trial_equals_its_config_run_alone_whatever_its_worker_did_before(project):
    project.write("helper.py", "made = []")
    model = """
    import helper
    OFFSET = torch.rand(())

    class Net(nn.Sequential):
        def __init__(self, width, fails=False):
            helper.made.append(self)
            super().__init__(nn.Linear(8, width * len(helper.made)), nn.Dropout(0.2), nn.LazyLinear(3))
            self(torch.zeros(1, 8))
            self.fails = fails
        def loss(self, x, y):
            assert not self.fails
            return nn.functional.cross_entropy(self(x + OFFSET + random.random()), y)
    """
    space = "sweep.space={'task.params'=[{width=4}, {width=5, fails=true}, {width=6}, {width=7}]}"
    sweep = project.python_task(model, space)
    sweep.finish("--slots", "1")
    assert [event["outcome"] for event in sweep.events("trial_ended")] == [
        "completed",
        "failed",
        "completed",
        "completed",
    ]
    pids = [[event["pid"] for event in sweep.events("job_started", job="trainer", trial=trial)] for trial in range(4)]
    assert pids[2] == pids[3]
    assert pids[2][0] not in pids[1]

    alone = project.run(config=sweep.directory / "trials/3/config.toml")
    alone.finish()
    assert alone.weights() == sweep.weights(trial=3)


def test_a_pruning_sweep_killed_three_times_ends_as_an_undisturbed_one(project):
    sets = ["sweep.asha={min_steps=100}", "sweep.max_trials=6", "train.max_steps=900", "checkpoint.every_steps=100"]
    run = project.run(RATES, *sets)
    for trial in (0, 2, 4):
        # The limit keeps a late kill from finding the next trial that is waited for already over.
        run.start("--slots", "1", f"--set=sweep.max_trials={trial + 2}").next("eval_done", trial=trial)
        run.kill()
    run.finish("--slots", "1")
    twin = project.run(*run.sets)
    twin.finish("--slots", "1")

    ends = [
        [(e["trial"], e["outcome"], e["step"], e["best"]) for e in each.events("trial_ended")] for each in (run, twin)
    ]
    assert ends[0] == ends[1]
    assert {end[1] for end in ends[0]} == {"completed", "pruned"}
    assert (run.directory / "best/model.safetensors").read_bytes() == (
        twin.directory / "best/model.safetensors"
    ).read_bytes()


def test_the_results_are_ranked_and_the_workers_stay_warm(project):
    run = project.run(RATES)
    table = run.finish("--slots", "2").stdout
    assert len({event["pid"] for event in run.events("job_started")}) <= 4
    ranking = [event["trial"] for event in sorted(run.events("trial_ended"), key=lambda event: event["best"]["value"])]
    status = json.loads(troupe("status", run.directory, "--json").stdout)
    assert [trial["trial"] for trial in status["trials"]] == ranking
    assert [int(line.split()[1]) for line in table.splitlines()[2:8]] == ranking
    assert status["best_trial"] == ranking[0]
    assert (run.directory / "best/model.safetensors").read_bytes() == run.weights("best", ranking[0])
