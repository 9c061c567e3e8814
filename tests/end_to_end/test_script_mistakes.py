"""Mistakes as the command reports them. python/tests has each message."""

import sys
import venv

import pytest

LOOP = """
toy = Toy()
for step, batch in troupe.steps(toy.batches, state=toy.state, max_steps=20, checkpoint_every=4):
    step.log(loss=toy.train(*batch))
"""
EVALER = """
@troupe.evaler
def valid(checkpoint):
    return {"loss": 1 / (checkpoint.number - 8)}
"""
MISTAKES = r"""
    if step.number == 6: break
    if step.number == 10:
        body = b'{"type": "steps", "first": -1, "next_batches": "many"}'
        troupe._session.session.current()._supervisor._link.socket.sendall(len(body).to_bytes(4, "little") + body)
"""


def test_a_script_with_no_loop_is_refused_and_leaves_no_run(scripts):
    run = scripts.write("print('trained by other means')").run()
    errors = run.finish(status=2).stderr
    assert "ended without reaching a loop over troupe.steps" in errors
    assert "fix: write the training loop as" in errors
    assert not run.events()


def test_each_mistake_is_named_and_the_mended_script_goes_on_with_nothing_lost(scripts):
    run = scripts.write(EVALER + LOOP + MISTAKES).run()
    errors = run.finish("--jobs", "trainer", status=2).stderr
    assert "was left by `break`" in errors
    assert "fix: call step.stop()" in errors

    scripts.edit("break", "pass")
    errors = run.finish("--accept-changes", "--jobs", "trainer", status=2).stderr
    assert "sent a message that troupe cannot read" in errors
    assert run.steps("job_started") == [0, 4]
    assert run.steps("checkpoint_saved") == [0, 4, 8]

    scripts.edit("== 10", "== 0")
    errors = run.finish("--accept-changes", "--jobs", "evaler.valid", status=1).stderr
    assert "ZeroDivisionError" in errors
    assert "fix: mend evaler.valid" in errors
    assert errors.split("Traceback (most recent call last):")[1].split('"')[1] == str(scripts.source / "train.py")

    scripts.edit("- 8", "+ 8")
    run.finish("--accept-changes")
    assert run.steps("job_started", job="trainer") == [0, 4, 8]
    assert run.steps("eval_done") == [4, 8, 12, 16, 20]


def test_a_python_with_no_pytorch_is_named_as_it_was_given(scripts):
    venv.create(scripts.folder / "bare", symlinks=True)
    python = scripts.folder / "bare/bin/python"
    errors = scripts.write(LOOP).run(f"task.python={python}").finish(status=2).stderr
    assert f"{python} has no PyTorch" in errors
    assert "fix: install PyTorch" in errors


def test_an_old_python_is_refused(scripts):
    scripts.write("import sys\nsys.version_info = (3, 8, 0)", "old/sitecustomize.py", imports="")
    run = scripts.write(LOOP).run(f"task.env={{PYTHONPATH='{scripts.source}/old'}}")
    assert f"{sys.executable} is Python 3.8, and scripts need 3.10 or later" in run.finish(status=2).stderr


@pytest.mark.parametrize("text", [None, "#!/bin/sh\nexit 3"], ids=["absent", "no python"])
def test_a_python_that_is_none_is_refused(scripts, text):
    python = scripts.folder / "python"
    if text:
        python.write_text(text)
        python.chmod(0o755)
    errors = scripts.write(LOOP).run(f"task.python={python}").finish(status=2).stderr
    assert str(python) in errors
    assert "task.python" in errors


@pytest.mark.parametrize("setting", ["optimizer.learning_rate=0.1", "train.batch_size=8", "data.train.file=rows.csv"])
def test_keys_that_the_script_owns_are_refused(scripts, setting):
    run = scripts.write(LOOP).run(setting)
    errors = run.finish(status=2).stderr
    assert setting.split(".")[0] in errors
    assert "the script owns" in errors
    assert not run.directory.exists()
