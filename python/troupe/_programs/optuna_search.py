"""Asks Optuna's TPE for a sweep's next values. It needs no PyTorch.

Each request brings the whole history, so a process that is started anew gives the same answer.
"""

import math
import warnings
from typing import Any

from .._protocol.frames import Search
from .._protocol.link import Link, finite_json


def choose(request: Search) -> dict[str, Any]:
    import optuna
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    def distribution(values: Any) -> Any:
        if isinstance(values, list):
            # By their places, since Optuna takes no list or table for a choice.
            return CategoricalDistribution(range(len(values)))
        ((form, (low, high)),) = values.items()
        if form == "int":
            return IntDistribution(int(low), int(high))
        return FloatDistribution(low, high, log=form == "log_uniform")

    space = request["space"]
    distributions = {key: distribution(values) for key, values in space.items()}
    # The liar has it keep away from the points that are still running.
    sampler = optuna.samplers.TPESampler(seed=request["seed"], multivariate=True, constant_liar=True)
    study = optuna.create_study(sampler=sampler, direction="minimize")
    for point in request["tried"]:
        values = point["values"]
        params = {key: own.index(values[key]) if isinstance(own, list) else values[key] for key, own in space.items()}
        state = optuna.trial.TrialState.RUNNING
        study.add_trial(optuna.trial.create_trial(state=state, params=params, distributions=distributions))
    for number, point in enumerate(request["tried"]):
        if not point["running"]:
            result = math.nan if point["result"] is None else float(point["result"])
            study.tell(number, math.inf if math.isnan(result) else -result if request["maximise"] else result)
    chosen = study.ask(distributions).params
    return {key: own[chosen[key]] if isinstance(own, list) else chosen[key] for key, own in space.items()}


def main(descriptor: int, _: list[str]) -> None:
    link = Link(descriptor)
    try:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        warnings.simplefilter("ignore")
        link.send({"type": "started"})
        while (request := link.receive()) is not None and request["type"] == "search":
            link.send({"type": "chosen", "values": finite_json(choose(request))})
    except Exception as error:
        link.send({"type": "unusable", "text": f"{type(error).__name__}: {error}", "was_killed": False})
