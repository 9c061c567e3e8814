"""All that the Trainer's own checkpoints leave out, at once."""

import collections
import os

import torch
from peft import LoraConfig, get_peft_model
from torch import nn
from torch.nn import functional
from transformers import EarlyStoppingCallback, Trainer, TrainerCallback, TrainingArguments, set_seed
from transformers.trainer_utils import get_last_checkpoint

from common import Rows, Stream, args, does, leave_result, maybe_die  # isort: skip


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.drop, self.last = nn.Linear(6, 16), nn.Dropout(0.2), nn.Linear(16, 3)

    def forward(self, x, labels=None):
        logits = self.last(self.drop(self.first(x).relu()))
        return {"loss": functional.cross_entropy(logits, labels), "logits": logits}


class Balancing(Trainer):
    """It keeps sums between its logs, as TRL's trainers do, and a weight that steers the loss."""

    def __init__(self, **options):
        super().__init__(**options)
        self._metrics, self.weight = collections.defaultdict(list), 1.0

    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        outputs = model(**inputs)
        if model.training:
            maybe_die(self.state.global_step + 1)
            self.weight = 0.9 * self.weight + 0.1 * outputs["loss"].item()
            self._metrics["weight"].append(self.weight)
        loss = outputs["loss"] / self.weight
        return (loss, outputs) if return_outputs else loss

    def log(self, logs, *more):
        means = {name: sum(values) / len(values) for name, values in self._metrics.items()}
        self._metrics.clear()
        super().log({**logs, **means}, *more)


class Curriculum(TrainerCallback):
    def on_epoch_begin(self, *_, **__):
        rows.shift += 0.05 + torch.rand(()).item() / 100


set_seed(4)
rows = Rows(20 * args.devices, 0, is_noisy=True)
model = get_peft_model(Net(), LoraConfig(r=2, target_modules=["first"], modules_to_save=["last"], lora_dropout=0.1))
training = TrainingArguments(
    output_dir="out",
    **({"max_steps": 8} if "stream" in does else {"num_train_epochs": args.epochs + 2}),
    per_device_train_batch_size=4,
    per_device_eval_batch_size=4,
    gradient_accumulation_steps=2,
    learning_rate=args.lr,
    lr_scheduler_type="reduce_lr_on_plateau",
    lr_scheduler_kwargs={"patience": 0, "threshold": 0.5, "factor": 0.5, "mode": "max"},
    bf16=True,
    eval_strategy="steps",
    eval_steps=2,
    save_steps=2,
    save_total_limit=2,
    load_best_model_at_end=True,
    metric_for_best_model="margin",
    greater_is_better=True,
    logging_steps=3,
    label_names=["labels"],
    remove_unused_columns=False,
    dataloader_num_workers=args.workers,
    dataloader_persistent_workers=args.workers > 0,
    report_to="none",
    use_cpu=True,
)
trainer = Balancing(
    model=model,
    args=training,
    train_dataset=Stream(rows) if "stream" in does else rows,
    eval_dataset=Rows(16, 1, is_noisy=True),
    compute_metrics=lambda found: {"margin": float(found.predictions[:, 1].mean() - found.predictions[:, 0].mean())},
    callbacks=[Curriculum(), EarlyStoppingCallback(args.epochs if "patient" in does else 3, 9.0)],
)
trainer.train(
    resume_from_checkpoint=get_last_checkpoint(training.output_dir) if os.path.isdir(training.output_dir) else None
)
history = trainer.state.log_history
validations = [[one["step"], one["eval_loss"]] for one in history if "eval_loss" in one]
leave_result(model, validations=validations, weights_logged=[one.get("weight") for one in history])
