"""All that Lightning's own checkpoints leave out, at once."""

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader

import pytorch_lightning as pl  # isort: skip
from torchmetrics import MeanMetric  # isort: skip
from common import Rows, Stream, args, digest, does, leave_result, maybe_die  # isort: skip


class Data(pl.LightningDataModule):
    def setup(self, stage):
        self.rows = Rows(20 * args.devices, 0, is_noisy=True)

    def loader(self, rows, **options):
        return DataLoader(rows, 4, num_workers=args.workers, persistent_workers=args.workers > 0, **options)

    def train_dataloader(self):
        return self.loader(Stream(self.rows)) if "stream" in does else self.loader(self.rows, shuffle=True)

    def val_dataloader(self):
        return self.loader(Rows(16, 1, is_noisy=True))


class Average(pl.Callback):
    def __init__(self):
        self.weights, self.validations = None, []

    def on_train_batch_end(self, trainer, module, *_):
        now = {name: one.detach().clone() for name, one in module.named_parameters()}
        self.weights = (
            {name: 0.9 * self.weights[name] + 0.1 * one for name, one in now.items()} if self.weights else now
        )

    def on_train_epoch_start(self, trainer, module):
        trainer.datamodule.rows.shift += 0.05
        module.temperature *= 0.9 + torch.rand(()).item() / 10
        if trainer.current_epoch == 1:
            module.first.requires_grad_(True)
            trainer.optimizers[0].add_param_group({"params": list(module.first.parameters()), "lr": 0.005})
            trainer.lr_scheduler_configs[0].scheduler.min_lrs.append(0)

    def on_validation_end(self, trainer, module):
        if not trainer.sanity_checking:
            self.validations.append([trainer.global_step, trainer.callback_metrics["val/loss"].item()])


class Model(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(6, 16).requires_grad_(args.devices > 1)
        self.rest = nn.Sequential(nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.2), nn.Linear(16, 3))
        self.temperature, self.seen, self.mean = 1.0, 0, MeanMetric()

    def loss(self, batch):
        return functional.cross_entropy(self.rest(self.first(batch["x"])) / self.temperature, batch["labels"])

    def training_step(self, batch, batch_idx):
        maybe_die(f"{self.current_epoch}.{batch_idx}")
        self.seen += len(batch["x"])
        loss = self.loss(batch) * (1 + 1 / self.seen)
        self.mean(loss.detach())
        self.log("train_loss", loss, on_step=True, on_epoch=True, sync_dist=True)
        self.log("mean", self.mean, on_step=False, on_epoch=True)
        return loss

    def validation_step(self, batch):
        self.log("val/loss", self.loss(batch), sync_dist=True)

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.rest.parameters(), args.lr)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0, threshold=0.5)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": plateau, "monitor": "train_loss_epoch"}}


pl.seed_everything(2, workers=True)
model, average = Model(), Average()
patience = args.epochs if "patient" in does else 2
best = pl.callbacks.ModelCheckpoint("kept", monitor="val/loss", save_top_k=1, save_last=True)
trainer = pl.Trainer(
    max_epochs=args.epochs + 1,
    accelerator="cpu",
    devices=args.devices,
    precision="bf16-mixed",
    accumulate_grad_batches=2,
    gradient_clip_val=1.0,
    val_check_interval=3,
    limit_val_batches=2,
    log_every_n_steps=1,
    logger=pl.loggers.CSVLogger("logs", flush_logs_every_n_steps=2),
    callbacks=[average, best, pl.callbacks.EarlyStopping("val/loss", min_delta=9, patience=patience)],
)
trainer.fit(model, datamodule=Data(), ckpt_path="last")
kept = torch.load(best.best_model_path, weights_only=False)["state_dict"]
leave_result(model, validations=average.validations, average=digest(average.weights), kept=digest(kept))
