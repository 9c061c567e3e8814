"""A result is what its label says, or the run is refused."""

import json
import os
import signal

import pytest
from harness import living_descendants, troupe

# What it has been given comes back as the evaler's metrics.
REPORTING = """
    toy = Toy()

    @troupe.evaler
    def valid():
        return {{"loss": 1, "given": given}}

    for step, (x, y) in troupe.steps(toy.batches, state=toy.state, max_steps=1):
        step.log(loss=toy.train(x, y))
"""
INLINE = "evaler.valid.inline=true"


def given(run):
    return [event["metrics"]["given"] for event in sorted(run.events("eval_done"), key=lambda event: event["trial"])]


def reporting(scripts, top, **options):
    return scripts.write(f"\n    {top}{REPORTING.format()}", **options)


def test_a_swept_false_is_false_or_is_refused(scripts):
    def sweep(option, *sets):
        parse = f"parser = argparse.ArgumentParser(); parser.add_argument('--anneal', {option})"
        reporting(scripts, f"import argparse; {parse}; given = parser.parse_args().anneal")
        return scripts.run(INLINE, 'sweep.space={"task.params.anneal"=[true, false]}', *sets)

    valued = "type=lambda text: text == 'True', nargs='?', const=True, default=True"
    run = sweep(valued)
    assert '["--anneal={anneal}"]' in run.finish(status=2).stderr
    assert not run.directory.exists()
    for option, *sets in (
        [valued, 'task.args=["--anneal={anneal}"]'],
        ["action='store_true'"],
        ["action=argparse.BooleanOptionalAction, default=True"],
    ):
        run = sweep(option, *sets)
        run.finish("--slots=1")
        assert given(run) == [1, 0]


def test_repeats_need_a_script_that_takes_its_seed(scripts):
    def repeats(seed):
        scripts.write(REPORTING.format().replace("Toy()", f"Toy(); given = torch.manual_seed({seed}).initial_seed()"))
        return scripts.run(INLINE, "sweep.repeats=2", args=["{seed}"])

    run = repeats("0")
    assert "troupe.job.seed" in run.finish(status=2).stderr
    assert not run.directory.exists()
    run = repeats("10 * int(sys.argv[1]) + troupe.job.seed")
    run.finish("--slots=1")
    assert given(run) == [0, 11]


def test_variables_take_effect_as_under_python(scripts):
    above = "import os, sys\nos.environ['OMP_NUM_THREADS'] = sys.argv[1]\nimport torch, troupe\nfrom toy import Toy\n"
    reporting(scripts, "given = torch.get_num_threads()", imports=above)
    run = scripts.run('sweep.space={"task.args"=[["2"], ["1"]]}', INLINE)
    run.finish("--slots=1")
    assert given(run) == [min(2, len(os.sched_getaffinity(0))), 1]
    assert not run.events("job_lost")

    reporting(scripts, "given = 0")
    scripts.environment["OMP_NUM_THREADS"] = "3"
    assert "threads = 3" in scripts.troupe("check", "train.py").stdout


def test_a_longer_run_is_refused_past_its_schedule_and_the_fork_that_is_named_works(scripts):
    script = """
        toy, steps = Toy(0.1), int(sys.argv[-1])
        toy.state["scheduler"] = scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(toy.optimizer, steps)
        for step, (x, y) in troupe.steps(toy.batches, state=toy.state, max_steps=steps):
            step.log(loss=toy.train(x, y))
            scheduler.step()
    """
    run, fork = scripts.write(script).run(args=["10"]), scripts.run()
    run.finish()
    before = run.events()
    assert f"troupe fork {run.directory} --dir NEW" in run.finish("--set=train.max_steps=20", status=2).stderr
    assert run.events() == before
    scripts.troupe("fork", run.directory, "--dir", fork.directory, "--", "20")
    assert fork.events("progress", step=11)[0]["learning_rate"] == pytest.approx(0.05)


def test_sigterm_to_every_process_saves_the_step_and_a_lost_save_is_not_claimed(scripts):
    script = """
        toy = Toy()
        loader = torch.utils.data.DataLoader(range(1000), 1, num_workers=2)
        for step, _ in troupe.steps(loader, state=toy.state, max_epochs=1):
            puppet.meet(step, toy.state)
            step.log(loss=toy.train(*toy.batch(0)))
    """
    run = scripts.write(script).run().set_gates("stop-9", "kill-15")
    run.start().reach("stop-9")
    for pid in living_descendants():
        os.kill(int(pid), signal.SIGTERM)
    run.wait(143)
    assert run.steps("checkpoint_saved") == [0, 9]
    assert "saved and stopped" in troupe("status", run.directory).stdout

    run.start().reach("kill-15")
    run.process.terminate()
    run.says("saving and stopping")
    run.kill_job("trainer")
    run.wait(143)
    status = json.loads(troupe("status", run.directory, "--json").stdout)
    assert "did not save the steps after 9" in status["verdict"]["reason"]
    actions = [each["action"] for each in status["incidents"][0]["occurrences"]]
    assert actions == ["saved and stopped", "stopped, but did not save the steps after 9"]


def test_a_thousand_names_have_curves_and_a_flood_of_lines_is_said_to_be_cut(scripts):
    script = """
        toy = Toy()
        for step, (x, y) in troupe.steps(toy.batches, state=toy.state, max_steps=3):
            step.log(loss=toy.train(x, y), **{f"norm{number}": number for number in range(1000)})
            sys.stdout.write(("#" * 9999 + "\\n") * 300)
    """
    run = scripts.write(script).run()
    assert "of output is left out here" in run.finish("--verbose").stderr
    curves = json.loads(troupe("status", run.directory, "--json", "--curves").stdout)["curves"]
    assert len([curve for curve in curves if curve["metric"].startswith("norm")]) == 1000


def test_a_directory_that_is_not_utf8_is_refused(project):
    before = os.listdir(project.folder)
    assert (
        "not in UTF-8"
        in troupe("run", project.config, "--dir", project.folder / os.fsdecode(b"caf\xe9"), status=2).stderr
    )
    assert os.listdir(project.folder) == before
