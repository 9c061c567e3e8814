import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed

from common import args, does, leave_result, maybe_die  # isort: skip


def counting(rows):
    tokens = (torch.randint(16, (rows, 1)) + torch.randint(1, 3, (rows, 1)) * torch.arange(8)) % 16
    return [{"input_ids": one, "labels": one} for one in tokens]


def disturb(module, arguments, options, output):
    if module.training:
        maybe_die(trainer.state.global_step + 1)
        if "nan" in does and torch.equal(options["input_ids"][0], bad_row) and trainer.state.global_step <= 3:
            output.loss = output.loss * float("nan")


set_seed(3)
model = GPT2LMHeadModel(
    GPT2Config(vocab_size=16, n_positions=8, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
)
model.register_forward_hook(disturb, with_kwargs=True)
rows = counting(24 * args.devices)
if "nan" in does:
    bad_row = rows[17]["input_ids"] = torch.full((8,), 7)
training = TrainingArguments(
    output_dir="out",
    num_train_epochs=args.epochs,
    per_device_train_batch_size=1 if "nan" in does else 8,
    gradient_accumulation_steps=8 if "nan" in does else 1,
    learning_rate=args.lr,
    warmup_steps=2,
    eval_strategy="epoch",
    save_strategy="epoch",
    logging_steps=2,
    dataloader_num_workers=args.workers,
    report_to="none",
    use_cpu=True,
)
trainer = Trainer(model=model, args=training, train_dataset=rows, eval_dataset=counting(16))
if "nan" in does:
    trainer._get_train_sampler = torch.utils.data.SequentialSampler
done = trainer.train()
history = trainer.state.log_history
validations = [[one["step"], one["eval_loss"]] for one in history if "eval_loss" in one]
leave_result(model, validations=validations, losses=[one.get("loss") for one in history], mean=done.training_loss)
