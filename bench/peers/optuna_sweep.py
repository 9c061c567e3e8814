"""A grid of learning rates in Optuna, on two threads that share the data."""

import optuna
import torch

from bench.peers import common
from bench.workloads.images import Images
from bench.workloads.models import make_model

options = common.start()
training, test = Images(training=True), Images(training=False)


def objective(trial: optuna.Trial) -> float:
    torch.set_num_threads(options.threads)  # Each thread has its own count.
    model = make_model(options.model)
    optimizer = common.make_optimizer(model, trial.suggest_categorical("rate", options.rates))
    for _ in common.train(model, optimizer, training, options.steps):
        pass
    common.save(model, optimizer, options.folder / f"{trial.number}.pt")
    return common.accuracy(model, test)


optuna.logging.set_verbosity(optuna.logging.WARNING)
study = optuna.create_study(sampler=optuna.samplers.GridSampler({"rate": options.rates}), direction="maximize")
study.optimize(objective, n_trials=len(options.rates), n_jobs=2)
accuracies = [trial.value for trial in study.trials]
common.report(accuracy=sum(accuracies) / len(accuracies), evaluations=len(accuracies))
