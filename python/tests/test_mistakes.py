"""Each mistake is named, with its fix."""

import pytest

LOOP = "for step, _ in troupe.steps(state=state, max_steps=3):\n    train(step)\n"
MISTAKES = {
    "without reaching a loop": "",
    "second loop": LOOP + "    for _ in troupe.steps(state=state, max_steps=1): pass",
    "left by `break`": LOOP + "    break\nprint('went on')",
    "`return`": f"def main():\n  {LOOP}    return 1\nmain()\nprint('went on')",
    "exception that was caught": f"try:\n  {LOOP}    1 / 0\nexcept Exception: pass",
    "step 1, but the step logged no `loss`": "for step, _ in troupe.steps(state=state): optimizer.step()",
    "no step logged a `loss`": "for step, _ in troupe.steps(state=state, max_steps=2): pass",
    "optimizer `optimizer` has stepped": "state = dict(model=model, s=torch.optim.lr_scheduler.StepLR(optimizer, 1))\n"
    + LOOP,
    "scheduler `decay`": "decay = torch.optim.lr_scheduler.StepLR(optimizer, 1)\n" + LOOP,
    "parameter `model.0.weight`": "del state['model']\n" + LOOP,
    "bound `total` to another": "total = state['total'] = torch.zeros(1)\n" + LOOP + "    total = total + 1",
    "`carry.file` in state cannot be saved": "state['carry'] = {'file': sys.stdout}\n" + LOOP,
    "`count` in state is a bare number": "state['count'] = 0\n" + LOOP,
    "sys.exit(0) inside the loop": LOOP + "    sys.exit(0)",
    "sys.exit(2) before the loop": "import argparse; argparse.ArgumentParser().parse_args(['--what'])",
    "train.replicas": f"if os.fork(): os.wait(); import signal; signal.pause()\n{LOOP}",
    "started or forked": LOOP + "    if os.fork(): os.wait(); import signal; signal.pause()",
    "shape [2] as `both`": LOOP + "    step.log(both=torch.ones(2))",
    "asks for 'valid'": LOOP + "    step.result('valid')",
    "max_steps is 0": "for step, _ in troupe.steps(state=state, max_steps=0): pass",
    "no batches": "for step, _ in troupe.steps(iter([]), state=state): pass",
    "NCCL pass": "raise RuntimeError('Error while creating shared memory segment /dev/shm/nccl-abc (size 9637888)')",
    "/dev/shm": (
        "def full(rows): raise RuntimeError('unable to write to file </torch_1_2_3>: No space left on device (28)')\n"
        "for _ in troupe.steps(DataLoader([1], collate_fn=full, num_workers=1), state=state): pass"
    ),
}


def failure_of(job):
    frame = job.ready
    if frame["type"] == "ready":
        frame = job.run(3, expected=None)
    if frame["type"] == "steps":
        frame = job.finish(job.capture(), expected=None)
    assert frame["type"] == "failed"
    return frame


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_is_named_with_its_fix(project, words):
    job = project.write(MISTAKES[words]).start()
    failure = failure_of(job)
    assert words in failure["text"]
    assert (failure["kind"], "\n  fix: " in failure["text"]) == ("misuse", True)
    assert "went on" not in job.log.read_text()


def test_a_loop_in_a_spawned_process_names_replicas(project):
    project.write(f"def work(rank):\n  {LOOP}if __name__ == '__main__': torch.multiprocessing.spawn(work)")
    assert "train.replicas" in project.start().ready["text"]


@pytest.mark.parametrize(
    ("body", "kind", "words"),
    [
        ("return 0.5", "misuse", "evaler.valid returned a float, not a dict"),
        ("return {'loss': torch.ones(2)}", "misuse", "a Tensor as `loss`"),
        ("return {}['x']", "error", "KeyError: 'x'\nevaler.valid raised"),
    ],
)
def test_an_evaler_that_gives_no_metrics_is_named(project, body, kind, words):
    saved = project.write(f"@troupe.evaler\ndef valid(): {body}\n{LOOP}").straight(1)
    failure = project.start(job="evaler.valid").score("evaler.valid", saved, "failed")
    assert (failure["kind"], words in failure["text"], "fix: " in failure["text"]) == (kind, True, True)


@pytest.mark.parametrize("handler", ["raise", "sys.exit(1)"])
def test_an_error_is_reported_from_the_script_with_the_steps_before_it(project, handler):
    project.write(f"""
        try:
            for step, _ in troupe.steps(state=state):
                train(step, scale=float("nan") if step.number == 3 else 1)
                assert step.number < 3
        except Exception:
            {handler}""")
    failure = project.start().run(9, expected="failed")
    assert failure["text"].splitlines()[1].startswith(f'  File "{project.source}/train.py"')
    assert failure["text"].endswith("AssertionError")
    assert [failure[key] for key in ("kind", "step", "next_batch", "loss")] == ["error", 3, 3, "nan"]
    assert (failure["non_finite"], failure["steps"]["next_batches"]) == ("model.model.0.weight", [1, 2])
