"""A fork's schedule, and a longer run's, against PyTorch's own schedulers run from step 0."""

import functools
import math

import pytest
import torch
from torch.optim import lr_scheduler as lr

from troupe._state.hyperparameters import FirstValues
from troupe._state.schedules import Schedules


def linear_decay(step, *, num_training_steps):
    return max(0.0, 1 - step / num_training_steps)


SCHEDULERS = {
    "cosine": lambda own, steps: lr.CosineAnnealingLR(own, steps),
    "one cycle": lambda own, steps: lr.OneCycleLR(own, own.defaults["lr"], steps + 1),
    "constant start": lambda own, steps: lr.ConstantLR(own, 0.25, 5),
    "warm-up": lambda own, steps: lr.SequentialLR(own, [lr.LinearLR(own, 0.01), lr.MultiStepLR(own, [30])], [5]),
    "warm cosine": lambda own, steps: lr.SequentialLR(
        own, [lr.LinearLR(own), lr.CosineAnnealingLR(own, steps - 5)], [5]
    ),
    "chained": lambda own, steps: lr.ChainedScheduler([lr.ExponentialLR(own, 0.99), lr.StepLR(own, steps // 4)]),
    "a closure": lambda own, steps: lr.LambdaLR(own, lambda step: max(0, math.cos(step / steps * math.pi / 2) - 1e-9)),
    "a partial": lambda own, steps: lr.LambdaLR(own, functools.partial(linear_decay, num_training_steps=steps)),
    "polynomial": lambda own, steps: lr.PolynomialLR(own, steps),
}


class Script:
    def __init__(self, make, rate, steps):
        self.optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], rate, momentum=0.9)
        self.scheduler = make(self.optimizer, steps)
        self.values = FirstValues({"optimizer": self.optimizer, "scheduler": self.scheduler}, None)
        self.schedules = Schedules([self.optimizer, self.scheduler])

    def rates(self, steps):
        found = []
        for _ in range(steps):
            found.append([self.optimizer.param_groups[0][key] for key in ("lr", "momentum")])
            self.optimizer.step()
            self.scheduler.step(*[1.0] * isinstance(self.scheduler, lr.ReduceLROnPlateau))
        return found

    def fork_from(self, parent):
        self.scheduler.load_state_dict(parent.scheduler.state_dict())
        self.optimizer.param_groups[0].update({**parent.optimizer.param_groups[0], "params": []})
        self.values.take_effect(parent.values.of_run, self.schedules, lambda text: None)
        return self


@pytest.mark.parametrize("make", SCHEDULERS.values(), ids=SCHEDULERS)
@pytest.mark.parametrize(("rate", "steps"), [(0.1, 40), (0.01, 40), (0.1, 80)])
def test_a_fork_has_the_rates_that_its_script_would_from_step_0(make, rate, steps):
    parent = Script(make, 0.1, 40)
    parent.rates(20)
    assert Script(make, rate, steps).fork_from(parent).rates(20) == Script(make, rate, steps).rates(40)[20:]


def test_a_rate_that_followed_results_changes_in_proportion():
    parent, fork = (
        Script(lambda own, _: lr.ReduceLROnPlateau(own, factor=0.5, patience=2), rate, 0) for rate in (0.1, 0.01)
    )
    parent.rates(5)
    assert fork.fork_from(parent).rates(1)[0][0] == pytest.approx(0.005)


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("cosine", "ends at step 40"),
        ("one cycle", "ends at step 41"),
        ("warm cosine", "ends at step 40"),
        ("a partial", "ends at step 40"),
        ("a closure", "to 0"),
        ("polynomial", "to 0"),
        ("warm-up", ""),
        ("chained", ""),
    ],
)
def test_going_on_past_a_schedules_end_is_foreseen(name, fault):
    def foreseen(last):
        script = Script(SCHEDULERS[name], 0.1, 40)
        script.rates(30)
        return script.schedules.fault_in_going_on(30, last)

    assert not foreseen(40)
    assert fault in foreseen(60)
    assert bool(foreseen(60)) == bool(fault)


def test_a_scheduler_that_steps_once_an_epoch_is_counted_so():
    script = Script(SCHEDULERS["cosine"], 0.1, 10)
    script.rates(5)
    assert not script.schedules.fault_in_going_on(500, 1000)
