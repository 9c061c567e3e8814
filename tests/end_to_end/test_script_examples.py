"""The example scripts, made tiny. gpt.py has no data, and the others have a DataLoader over a map-style data set."""

import shutil

import pytest
from harness import SOURCE
from script_harness import can_watch_shared_memory

EXAMPLES = SOURCE / "examples/scripts"
# Each has a checkpoint at every fourth step of twenty.
OPTIONS = {
    "images": "--rows=32 --batch-size=8 --epochs=5 --width=2",
    "gpt": "--steps=20 --checkpoint-every=4 --batch-size=4 --width=8 --layers=1",
    "gan": "--rows=32 --batch-size=8 --epochs=5 --width=8",
}
SCORERS = {"images": ["evaler.valid"], "gpt": ["evaler.valid", "decoder.samples"], "gan": ["evaler.likeness"]}


@pytest.fixture(scope="module", params=OPTIONS)
def example(request, shared_scripts):
    name = request.param
    if name == "gpt":
        # The example would spend a second on reading all of it.
        with open(request.getfixturevalue("cmudict")) as dictionary:
            shared_scripts.write("".join(dictionary.readlines()[::50]), "words.dict", imports="")
        shared_scripts.environment["CMUDICT"] = str(shared_scripts.source / "words.dict")
    else:
        request.getfixturevalue("fashion_mnist")
    shutil.copy(EXAMPLES / f"{name}.py", shared_scripts.source)
    shared_scripts.edit("import troupe\n", "import puppet, troupe\n", f"{name}.py")
    shared_scripts.edit("step.log(", "puppet.meet(step, state); step.log(", f"{name}.py")
    return name


@pytest.fixture(scope="module")
def twin(shared_scripts, example):
    inline = [f"{job}.inline=true" for job in SCORERS[example]]
    run = shared_scripts.run(*inline, script=f"{example}.py", args=OPTIONS[example].split())
    run.finish()
    return run


def test_it_runs_with_inline_scorers_in_one_process(example, twin):
    assert len({event["pid"] for event in twin.events("job_started")}) == 1
    assert not twin.events("job_warned")
    assert [result[:2] for result in twin.outcome()["results"]] == [
        (job, step) for job in sorted(SCORERS[example]) for step in range(4, 21, 4)
    ]


@pytest.mark.parametrize("example", ["images"], indirect=True)
def test_kills_and_a_sigterm_leave_the_same_and_no_shared_memory(shared_scripts, example, twin):
    run = shared_scripts.run(script=twin.config, args=twin.args)
    # The kills are in an epoch's last step. A loader worker that is killed while it makes a batch may leave its file.
    assert run.suffer("evaler.valid", steps=(8, 10, 16, 20)).outcome() == twin.outcome()
    if not can_watch_shared_memory():
        pytest.skip("the bytes are the same, but watching shared memory needs a mount namespace")
    assert not list(run.shared_memory.iterdir())


@pytest.mark.parametrize("example", ["images"], indirect=True)
def test_plain_python_gives_the_same_bytes_and_results(shared_scripts, example, twin):
    modules, printed = shared_scripts.python(twin.config, *twin.args)
    assert modules == twin.modules()
    for event in twin.events("eval_done"):
        assert f"step {event['step']}  {event['job']}  loss {event['metrics']['loss']:.4g}" in printed


def test_verify_passes_it_and_leaves_no_file(shared_scripts, example):
    before = sorted(shared_scripts.source.rglob("*"))
    shared_scripts.troupe("verify", EXAMPLES / f"{example}.py", "--", *OPTIONS[example].split())
    assert sorted(shared_scripts.source.rglob("*")) == before
