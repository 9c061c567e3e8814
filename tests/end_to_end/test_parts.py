"""Checkpoints of an adapter on a frozen base."""

from harness import PATIENCE_SECS

SCRIPT = """
class Adapted(nn.Module):
    def __init__(self):
        super().__init__()
        self.base = nn.Linear(256, 256).requires_grad_(False)
        self.down, self.up = nn.Parameter(torch.randn(256, 1) / 16), nn.Parameter(torch.zeros(1, 256))
    def forward(self, x):
        return x + self.base(x).tanh() + (x @ self.down @ self.up if self.down.requires_grad else 0)

model = nn.Sequential(*(Adapted() for _ in range(48)))
model[:40].requires_grad_(False)
optimizer = torch.optim.Adam([one for one in model.parameters() if one.requires_grad])
x = torch.randn(8, 256)

@troupe.evaler
def valid():
    return {"loss": model(x).square().mean(), "corner": model[0].base.weight[0, 0]}

state = {"model": model, "optimizer": optimizer}
for step, _ in troupe.steps(state=state, max_steps=11, checkpoint_every=1):
    puppet.meet(step, state)
    loss = model(x).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    step.log(loss=loss)
    if step.number == 11:
        # Nothing but its content shows this.
        model[0].base.weight.data[0, 0] = 7
"""
BASE_BYTES = 48 * 257 * 256 * 4


def test_a_frozen_base_is_stored_once_and_sent_to_a_node_once_until_it_changes(scripts):
    run = scripts.write(SCRIPT).run("checkpoint.keep=all", "evaler.valid.node=far", "train.node=local")
    run.set_gates("kill-6", "kill-11").start("--listen=127.0.0.1:0")
    node = scripts.node(run, "far")
    folder, cache = run.directory / "trials/0/checkpoints", scripts.folder / "far/cache/blobs"

    def parts(where):
        """A file that is written again is another file."""
        found = {file.name: file.stat() for file in where.iterdir()}
        return {name: (each.st_ino, each.st_mtime_ns) for name, each in found.items() if each.st_size > 1 << 20}

    run.reach("kill-6")
    run.ever("eval_done", step=5)
    stored, sent = parts(folder), parts(cache)
    assert len(stored) == len(sent) > 1
    run.kill_job("trainer")
    run.reach("kill-11")
    run.ever("eval_done", step=10)
    assert len(list(folder.glob("step-*"))) == 11
    assert sum(file.stat().st_size for file in folder.iterdir()) < 1.2 * BASE_BYTES
    assert (parts(folder), parts(cache)) == (stored, sent)

    run.kill_job("trainer")
    run.wait()
    assert node.wait(PATIENCE_SECS) == 0
    assert len(parts(folder)) == len(stored) + 1
    assert run.events("eval_done", step=11)[0]["metrics"]["corner"] == 7
    assert len(run.modules()["model"]) == 48 * 4


MODULE = """
class Net(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(8, 1500), nn.Linear(1500, 1500), nn.Linear(1500, 3))
        for layer in list(self)[:2]:
            layer.requires_grad_(False)
"""


def test_the_frozen_base_of_a_module_is_stored_once_and_its_checkpoint_starts_another_run_on_a_node(project):
    sets = ["task.loss=cross_entropy", "train.max_steps=10", "checkpoint={every_steps=1, keep='all'}"]
    first = project.python_task(MODULE, *sets)
    first.finish()
    folder = first.directory / "trials/0/checkpoints"
    assert len(list(folder.glob("step-*"))) == 11
    assert sum(file.stat().st_size for file in folder.iterdir()) < 1.2 * len(first.weights())

    start = f"task.init_from='{folder}/step-00000010.safetensors'"
    second = project.python_task(MODULE, *sets, start, "seed=1", "optimizer={name='sgd', learning_rate=0}")
    project.node(second.start("--listen=127.0.0.1:0", "--slots=0"), "far")
    second.wait()
    assert second.weights() == first.weights()
