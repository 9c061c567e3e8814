"""A grid of learning rates in Ray Tune, on two actors that it reuses. Run it only where there is no network."""

import os

import ray
import torch
from ray import tune

from bench.peers import common
from bench.workloads.images import Images
from bench.workloads.models import make_model

options = common.start()


def trial(config: dict[str, float]) -> dict[str, float]:
    torch.set_num_threads(options.threads)
    model = make_model(options.model)
    optimizer = common.make_optimizer(model, config["rate"])
    for _ in common.train(model, optimizer, Images(training=True), options.steps):
        pass
    common.save(model, optimizer, options.folder / f"{config['rate']}.pt")
    return {"accuracy": common.accuracy(model, Images(training=False))}


os.environ.update(RAY_USAGE_STATS_ENABLED="0", TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1")
ray.init(num_cpus=2, include_dashboard=False, log_to_driver=False, _node_ip_address="127.0.0.1")
results = tune.Tuner(
    trial,
    param_space={"rate": tune.grid_search(options.rates)},
    tune_config=tune.TuneConfig(reuse_actors=True),
    run_config=tune.RunConfig(storage_path=str(options.folder), verbose=0),
).fit()
accuracies = [result.metrics["accuracy"] for result in results]
common.report(accuracy=sum(accuracies) / len(accuracies), evaluations=len(accuracies))
