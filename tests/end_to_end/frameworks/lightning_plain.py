import importlib
import os

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader

import pytorch_lightning  # isort: skip
from common import Rows, args, does, leave_result, maybe_die  # isort: skip

pl = importlib.import_module("lightning.pytorch") if "new_name" in does else pytorch_lightning
validations = []


class Classifier(pl.LightningModule):
    def __init__(self, lr):
        super().__init__()
        self.save_hyperparameters()
        self.net = nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Dropout(0.2), nn.Linear(16, 3))

    def configure_model(self):
        if "fsdp" in does:
            from torch.distributed._composable.fsdp import fully_shard

            fully_shard(self.net, mesh=self.device_mesh["data_parallel"])

    def training_step(self, batch):
        maybe_die(self.global_step + 1)
        loss = functional.cross_entropy(self.net(batch["x"]), batch["labels"])
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch):
        logits = self.net(batch["x"])
        self.log("val_loss", functional.cross_entropy(logits, batch["labels"]), sync_dist=True)
        self.log("val_acc", (logits.argmax(1) == batch["labels"]).float().mean(), sync_dist=True)

    def on_validation_end(self):
        if not self.trainer.sanity_checking:
            validations.append([self.global_step, self.trainer.callback_metrics["val_loss"].item()])

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), self.hparams.lr)
        steps = self.trainer.estimated_stepping_batches
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


pl.seed_everything(1)
rows = Rows(24 * args.devices, 0, bad_row=17 if "nan" in does else None)
train = DataLoader(rows, 8, shuffle="nan" not in does, num_workers=args.workers)
model = Classifier(args.lr)
options = {"max_epochs": args.epochs, "accelerator": "cpu", "devices": args.devices, "log_every_n_steps": 1}
if "fsdp" in does:
    options["strategy"] = pl.strategies.ModelParallelStrategy(args.devices, 1, save_distributed_checkpoint=False)
if "reloads" in does:
    options["reload_dataloaders_every_n_epochs"] = 1
trainer = pl.Trainer(logger=pl.loggers.CSVLogger("logs", flush_logs_every_n_steps=2), **options)
trainer.fit(model, train, DataLoader(Rows(16, 1), 8))
if "two_fits" in does:
    model.net[0].requires_grad_(False)
    best = pl.callbacks.ModelCheckpoint("tuned", monitor="val_acc", mode="max")
    tuner = pl.Trainer(logger=False, callbacks=[best], **options)
    maybe_die("between")
    model.training_step = lambda batch, step=model.training_step: maybe_die(f"b{tuner.global_step + 1}") or step(batch)
    tuner.fit(model, DataLoader(Rows(16, 2), 8, shuffle=True), DataLoader(Rows(16, 1), 8))
leave_result(model, validations=validations, versions=os.listdir(os.path.dirname(trainer.logger.log_dir)))
