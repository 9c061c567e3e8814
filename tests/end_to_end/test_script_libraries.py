"""Scripts built on other libraries, in an environment that has those and no troupe. A kill changes no byte."""

import json
import textwrap

import pytest
from environments import environment, installs
from safetensors.torch import load

pytestmark = installs()

PRELUDE = """
import os, random, signal
from pathlib import Path
import torch, troupe
from torch import nn
from torch.nn.functional import cross_entropy

def die_once_at(number, step):
    if step.number == number and Path("die").exists():
        Path("die").unlink()
        os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture(scope="module")
def python():
    return environment("oldest") / "bin/python"


def killed_and_calm(project, python, source, *, file="train.py", **task):
    """The script has checkpoints at steps 4 and 8 of 12, and dies in step 10. Returns the run that was killed."""
    project.write(file, PRELUDE + textwrap.dedent(source))
    task = {"kind": "script", "python": str(python), **({} if "module" in task else {"file": file}), **task}
    keys = "".join(f"{key} = {json.dumps(value)}\n" for key, value in task.items())
    rest = "[train]\nmax_steps = 12\nlog_every = 1\nthreads = 1\n[checkpoint]\nevery_steps = 4\n"
    config = project.write("script.toml", f"[task]\n{keys}{rest}")
    killed, calm = project.run(config=config), project.run(config=config)
    project.write("die", "")
    killed.finish()
    calm.finish()

    assert len(killed.events("job_lost", job="trainer")) == 1
    assert killed.steps("progress") == [*range(1, 10), *range(9, 13)]
    assert calm.steps("progress") == [*range(1, 13)]
    assert exported(killed) == exported(calm)
    assert results(killed) == results(calm)
    assert not killed.events("not_exact")
    assert not killed.events("job_warned")
    return killed


def exported(run):
    (file,) = run.export("final").glob("*.safetensors")
    return file.read_bytes()


def results(run):
    return {event["step"]: event["metrics"] for event in run.events("eval_done")}


@pytest.mark.parametrize(("sets", "is_shared"), [([], True), (["train.replicas=1"], False)])
def test_transformers_and_lightning_are_imported_once_unless_they_would_read_a_rank(project, python, sets, is_shared):
    project.write(
        "train.py",
        """
        import sys
        from transformers import Trainer
        import lightning
        import os, torch, troupe

        def is_from_the_server():
            # The server freezes what it imports, and the collector then lists it no more.
            listed = set(map(id, __import__("gc").get_objects()))
            return not {id(Trainer), id(lightning.Trainer)} & listed

        @troupe.evaler
        def valid():
            return {"loss": 0, "shared": is_from_the_server()}

        for step, _ in troupe.steps(state={}, max_steps=1):
            step.log(loss=0.0)
        """,
    )
    run = project.run(f"task.python={python}", *sets, config=project.folder / "train.py")
    run.finish()
    assert run.events("eval_done")[0]["metrics"]["shared"] == is_shared


def test_a_transformers_model_with_a_peft_adapter(project, python):
    source = """
        from peft import LoraConfig, get_peft_model
        from transformers import GPT2Config, GPT2LMHeadModel, get_linear_schedule_with_warmup

        sizes = dict(vocab_size=32, n_positions=8, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
        adapter = LoraConfig(r=2, lora_dropout=0.1, fan_in_fan_out=True, task_type="CAUSAL_LM")
        model = get_peft_model(GPT2LMHeadModel(GPT2Config(**sizes)), adapter)
        optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], 0.01)
        scheduler = get_linear_schedule_with_warmup(optimizer, 2, 12)
        text = torch.randint(32, (24, 8))

        @troupe.evaler
        def valid():
            model.generate(input_ids=text[:1, :2], max_new_tokens=2, do_sample=True, pad_token_id=0)
            return {"loss": model(input_ids=text, labels=text).loss}

        state = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
        for step, batch in troupe.steps(torch.utils.data.DataLoader(text, 4, shuffle=True), state=state):
            die_once_at(10, step)
            loss = model(input_ids=batch, labels=batch).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            scheduler.step()
            step.log(loss=loss)

        from peft import get_peft_model_state_dict
        loaded = model.load_adapter(str(troupe.job.dir / "../exports/final"), "exported")
        assert not loaded.unexpected_keys
        trained, read = (get_peft_model_state_dict(model, adapter_name=name) for name in ("default", "exported"))
        torch.testing.assert_close(read, trained, rtol=0, atol=0)
    """
    run = killed_and_calm(project, python, source, preload=["peft", "transformers.models.gpt2.modeling_gpt2"])
    (adapter,) = (tensor for name, tensor in load(exported(run)).items() if "lora_B" in name)
    assert adapter.any(), "it starts as zeros"
    assert {4, 8, 12} <= results(run).keys()


def test_the_objects_that_accelerate_wraps(project, python):
    source = """
        from accelerate import Accelerator

        accelerator = Accelerator(cpu=True, mixed_precision="bf16", gradient_accumulation_steps=2)
        rows = torch.utils.data.TensorDataset(torch.randn(44, 8), torch.randint(3, (44,)))
        model = nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.2), nn.Linear(8, 3))
        optimizer = torch.optim.AdamW(model.parameters(), 0.01)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 3, 0.5)
        # Nine batches, so that an epoch's last step has one.
        loader = torch.utils.data.DataLoader(rows, 5, shuffle=True)
        model, optimizer, scheduler, loader = accelerator.prepare(model, optimizer, scheduler, loader)

        state = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
        for step, batches in troupe.steps(loader, state=state, update_frequency=2):
            die_once_at(10, step)
            for x, y in batches:
                with accelerator.accumulate(model):
                    loss = cross_entropy(model(x), y)
                    accelerator.backward(loss)
                    optimizer.step()
                    scheduler.step()
                    optimizer.zero_grad()
            step.log(loss=loss, updates=scheduler.scheduler.last_epoch)
    """
    run = killed_and_calm(project, python, source)
    assert all(event["metrics"]["updates"] == event["step"] for event in run.events("progress"))
    assert load(run.weights()).keys() == {"0.weight", "0.bias", "2.weight", "2.bias"}


def test_a_stateful_data_loader_of_torchdata(project, python):
    source = """
        from torchdata.stateful_dataloader import StatefulDataLoader

        class Noisy(torch.utils.data.Dataset):
            x, y = torch.randn(24, 8), torch.randint(3, (24,))
            def __len__(self):
                return len(self.y)
            def __getitem__(self, row):
                return self.x[row] + 0.1 * torch.randn(8) * random.random(), self.y[row]

        loader = StatefulDataLoader(Noisy(), 5, shuffle=True, num_workers=2)
        model = nn.Linear(8, 3)
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
        for step, (x, y) in troupe.steps(loader, state={"model": model, "optimizer": optimizer}):
            die_once_at(10, step)
            loss = cross_entropy(model(x), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            step.log(loss=loss, rows=len(y))
    """
    run = killed_and_calm(project, python, source)
    assert {event["step"] for event in run.events("progress") if event["metrics"]["rows"] == 4} == {5, 10}


def test_a_hydra_app_run_as_a_module(project, python):
    source = """
        import hydra
        from .network import network

        @hydra.main(config_path="conf", config_name="train", version_base=None)
        def main(config):
            model = network(config.width)
            optimizer = hydra.utils.instantiate(config.optim, model.parameters())
            x, y = torch.randn(32, 8), torch.randint(3, (32,))

            @troupe.evaler
            def valid():
                return {"loss": cross_entropy(model(x), y)}

            for step, _ in troupe.steps(state={"model": model, "optimizer": optimizer}):
                die_once_at(10, step)
                rows = torch.randint(32, (4,))
                loss = cross_entropy(model(x[rows]), y[rows])
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                step.log(loss=loss)

        if __name__ == "__main__":
            main()
    """
    (project.folder / "app/conf").mkdir(parents=True)
    project.write("app/__init__.py", "")
    network = "nn.Sequential(nn.Linear(8, width), nn.Linear(width, 3))"
    project.write("app/network.py", f"from torch import nn\ndef network(width):\n    return {network}\n")
    project.write("app/conf/train.yaml", "width: 4\noptim: {_target_: torch.optim.Adam, lr: 0.5}\n")
    arguments = ["width=6", "optim.lr=0.03125"]
    run = killed_and_calm(project, python, source, file="app/train.py", module="app.train", args=arguments)
    assert load(run.weights())["0.weight"].shape == (6, 8)
    assert {event["learning_rate"] for event in run.events("progress")} == {0.03125}
    assert {4, 8, 12} <= results(run).keys()
