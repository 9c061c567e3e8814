"""What the loop changes outside `state` is named, and nothing else is."""

import pytest

# By the name that is expected: what comes before the loop, and what is in it.
LEAKS = {
    "count (a local of main)": ("count = 0", "count += 1"),
    "mean (a local of main)": ("mean = torch.zeros(())", "mean.lerp_(loss.detach(), 0.1)"),
    "last (a local of main)": ("last = None", "train(step, last); last = torch.randn(3, 2)"),
    "noise (a local of main)": ("noise = torch.Generator()", "torch.rand(1, generator=noise)"),
    "other (a local of main)": ("other = iter(DataLoader(range(9)))", "next(other)"),
    "decay.count (a local of main)": ("decay = Decay()", "decay.step()"),
    "model.decay.count": ("model.decay = Decay()", "model.decay.step()"),
    "average (a local of main)": ("average = nn.Linear(2, 4)", "average.weight.data.lerp_(model[0].weight.data, 0.1)"),
    "SEEN": ("", "SEEN.append(1)"),
}


def write(project, before, inside, data="None"):
    return project.write(f"""
        SEEN = []
        class Decay:
            def __init__(self): self.count = 0
            def step(self): self.count += 1
        def main():
            {before}
            for step, batch in troupe.steps({data}, state=state):
                loss = train(step)
                {inside}
        main()""")


@pytest.mark.parametrize("name", LEAKS)
def test_a_leak_is_warned_of_once_and_named_for_verify(project, name):
    job = write(project, *LEAKS[name]).start()
    job.capture()
    assert job.warnings == []
    for until in (2, 4):
        job.run(until)
        job.capture()
    assert [name in warning for warning in job.warnings] == [True]
    assert job.ask("find_leaks")["found"] == [{"name": name, "is_module": name.startswith("average")}]


def test_verify_also_names_a_variable_that_the_loop_itself_made(project):
    job = write(project, "", "last = loss if step.number == 1 else last + 1").start()
    job.run(2)
    assert [leak["name"] for leak in job.ask("find_leaks")["found"]] == ["last (a local of main)"]


def test_a_clean_script_draws_no_warning(project):
    before = [
        "import time; began = time.time(); loss = batch = 0; x = torch.ones(1); nan = float('nan')",
        "carry = state['carry'] = {'count': 0, 'hidden': torch.zeros(1)}; weights = list(model.parameters())",
        "group = optimizer.param_groups[0]; first = model[0]; view = model.state_dict(); both = nn.Sequential(model)",
        "shuffler = torch.Generator(); loader = DataLoader(range(3), shuffle=True, generator=shuffler)",
    ]
    inside = (
        "x = torch.rand(1); carry['count'] += 1; carry['hidden'] = x; group['lr'] /= 2; began, _ = time.time(), began"
    )
    job = write(project, "; ".join(before), inside, "loader").start()
    job.run(5)
    job.capture()
    assert (job.warnings, job.ask("find_leaks")["found"]) == ([], [])


def test_gradients_that_are_carried_over_a_checkpoint_are_warned_of(project):
    project.write("""
        for step, _ in troupe.steps(state=state):
            model(torch.ones(2)).sum().backward(); step.log(loss=0)
            if step.number % 2 == 0: optimizer.step(); optimizer.zero_grad()""")
    project.straight(2)
    assert project.job.warnings == []
    project.straight(3)
    assert "update_frequency" in project.job.warnings[0]
