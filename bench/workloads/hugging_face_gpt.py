"""A GPT-2 of two layers under the Trainer's defaults, with an evaluation and a checkpoint after each epoch."""

import sys
from typing import Any

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments, set_seed

# isort: split
import stopwatch

EPOCHS, BATCHES = 3, 150


class Timing(TrainerCallback):  # type: ignore[misc]
    def on_step_begin(self, args: Any, state: Any, control: Any, **more: Any) -> None:
        stopwatch.note(state.global_step + 1, EPOCHS * BATCHES)


def rows(batches: int) -> Any:
    return [{"input_ids": one, "labels": one} for one in torch.randint(256, (8 * batches, 64))]


set_seed(0)
config = GPT2Config(vocab_size=256, n_positions=64, n_embd=64, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0)
often = {"eval_strategy": "epoch", "save_strategy": "epoch"}
arguments = TrainingArguments("out", num_train_epochs=EPOCHS, report_to="none", use_cpu=True, **often)
data = {"train_dataset": rows(BATCHES), "eval_dataset": rows(15)}
Trainer(GPT2LMHeadModel(config), arguments, callbacks=[Timing()], **data).train("--resume" in sys.argv)
