"""The same work in Lightning, with what it shows and checks by default turned off."""

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.nn.functional import cross_entropy

from bench.peers import common
from bench.workloads.images import Batch, Images
from bench.workloads.models import make_model


class Classifier(LightningModule):  # type: ignore[misc]
    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = make_model(name)
        self.correct: list[int] = []

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return common.make_optimizer(self.model)

    def training_step(self, batch: Batch) -> torch.Tensor:
        loss = cross_entropy(self.model(batch[0]), batch[1])
        self.log("loss", loss)
        return loss

    def on_validation_epoch_start(self) -> None:
        self.correct.append(0)

    def validation_step(self, batch: Batch) -> None:
        self.correct[-1] += int(self.model(batch[0]).argmax(1).eq(batch[1]).sum())


options = common.start()
classifier, test = Classifier(options.model), Images(training=False)
Trainer(
    default_root_dir=options.folder,
    max_steps=options.steps,
    callbacks=[ModelCheckpoint(every_n_train_steps=options.every, save_top_k=-1)],
    val_check_interval=options.every,
    check_val_every_n_epoch=None,
    num_sanity_val_steps=0,
    enable_model_summary=False,
    enable_progress_bar=False,
).fit(classifier, Images(training=True), test)
common.report(accuracy=classifier.correct[-1] / len(test.labels), evaluations=len(classifier.correct))
