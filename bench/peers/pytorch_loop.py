"""A hand-written loop that saves and evaluates between its steps."""

import time

from bench.peers import common
from bench.workloads.images import Images
from bench.workloads.models import make_model

options = common.start()
training, test = Images(training=True), Images(training=False)
model = make_model(options.model)
optimizer = common.make_optimizer(model)
accuracies = [0.0]
for step in common.train(model, optimizer, training, options.steps):
    if step == 1:
        first_step_at = time.time()
    if step % options.every == 0:
        common.save(model, optimizer, options.folder / f"{step}.pt")
        accuracies.append(common.accuracy(model, test))
common.report(accuracy=accuracies[-1], evaluations=len(accuracies) - 1, first_step_at=first_step_at)
