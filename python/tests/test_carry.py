"""What steps change outside `state` comes back after a restart and a rollback, or is named."""

import textwrap

import pytest
from fake_worker import tensors_of

TOOLS = """
import collections, copy, dataclasses, datetime, functools, itertools, time, types
import numpy as np
from torch.nn.utils import prune
SEEN = []
class Decay:
    made = 0
    def __init__(self): self.count = 0
    def step(self): self.count += 1; return self.count
@dataclasses.dataclass(slots=True)
class Pair:
    left: float
    right: object
class Forgetful(Decay):
    def state_dict(self): return {}
    def load_state_dict(self, saved): pass
class Both(dict):
    def __init__(self, *given, **more): super().__init__(*given, **more); self.__dict__ = self
def counter():
    count = 0
    def more():
        nonlocal count
        count += 1
        return count
    return more
"""
# What comes before the loop, and what each step does to arrive at the `scale` of its loss.
CARRIED = {
    "a number": ("count = 0", "count += 1; scale = count"),
    "one that the loop makes": ("", "total = 1 if step.number == 1 else total + 1; scale = total"),
    "a late change": ("late = 1", "late = 3 if step.number == 3 else late; scale = late"),
    "a tensor": ("mean = torch.zeros(())", "mean.data.lerp_(torch.rand(()), 0.5); scale = mean.item()"),
    "a large array": ("big = np.arange(300_000.0)", "np.random.shuffle(big[:9]); scale = big[2] + 1"),
    "a view": ("whole = torch.ones(9); part = whole[:2]", "part += 1; part = whole[1:3]; scale = whole.sum().item()"),
    "a generator": ("noise = np.random.default_rng()", "scale = noise.random() + np.random.default_rng().random()"),
    "Python's generator": ("noise = random.Random()", "scale = noise.random()"),
    "an attribute": ("decay = Decay()", "scale = decay.step()"),
    "one of a module": ("model.decay = Decay()", "scale = model.decay.step()"),
    "one of a class": ("", "Decay.made += 1; scale = Decay.made"),
    "a closure": ("more = counter()", "scale = more()"),
    "a global": ("", "SEEN.append(1); scale = len(SEEN)"),
    "a partial state_dict": ("half = state['half'] = Forgetful()", "scale = half.step()"),
    "a scheduler that it leaves out": (
        "half = state['half'] = Forgetful(); half.inner = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer)",
        "half.inner.step(1); scale = half.inner.num_bad_epochs",
    ),
    "what a scheduler can reach": (
        "own = Forgetful(); rate = functools.partial(lambda _, n: 1, own)\n"
        "state['rate'] = torch.optim.lr_scheduler.LambdaLR(optimizer, rate)",
        "scale = own.step()",
    ),
    "what a large object in state shares": (
        "args = types.SimpleNamespace(n=0); big = state['big'] = Forgetful(); big.args, big.rows = args, []",
        "big.rows += [[] for _ in range(800)]; args.n += 1; scale = args.n",
    ),
    "a table by id": ("sums = {id(model): 0}", "sums[id(model)] += 1; scale = sums[id(model)]"),
    "a set's order": (
        "pool = set(range(0, 300, 3))",
        "pool -= set(random.sample(list(pool), 15)); scale = next(iter(pool)) + 1",
    ),
    "a shared number": (
        "import multiprocessing; box = multiprocessing.Value('i', 0)",
        "box.value += 1; scale = box.value",
    ),
    "a dict with attributes": ("stats = Both(n=0)", "stats.n += 1; scale = stats['n']; stats = Both(stats)"),
    "a library's function": ("act = torch.relu", "scale = act(torch.ones(())).item(); act = nn.functional.gelu"),
    "a member": (
        "import enum; Kind = enum.Enum('Kind', {'A': nn.ReLU, 'B': nn.GELU}); kind = Kind.A",
        "scale = 1 + (kind is Kind.B); kind = Kind.B",
    ),
    "a copy of a parametrized module": (
        "normed = old = nn.utils.parametrizations.weight_norm(nn.Linear(1, 1))",
        "scale = old.bias.item(); old = copy.deepcopy(normed); normed.bias.data += 1",
    ),
    "another module": ("slow = copy.deepcopy(model)", "slow[2].bias.data += 1; scale = slow[2].bias.item()"),
    "a copied module": ("old = copy.deepcopy(model)", "scale = old[2].bias.item(); old = copy.deepcopy(model)"),
    "new objects": (
        "recent = collections.deque(maxlen=3)",
        "recent.append((Pair(step.number, recent), datetime.timedelta(1))); scale = sum(p.left for p, _ in recent)",
    ),
    "a new table": (
        "sums = collections.defaultdict(lambda: 2)",
        "scale = sums[step.number] + len(sums); sums = collections.defaultdict(lambda: 2, sums)",
    ),
    "a long list": ("rows = [[n] for n in range(20_000)]", "random.shuffle(rows); scale = rows[0][0]"),
    "an alias of the optimizer's": (
        "moment = torch.zeros(1)",
        "scale = 1 + moment.sum().item()\nmoment = optimizer.state[model[2].bias].get('exp_avg', moment)",
    ),
    "a switch": ("", "scale = torch.ones(()).element_size()\ntorch.set_autocast_enabled('cpu', step.number == 2)"),
    "pruning": ("", "scale = 1; step.number % 2 or prune.l1_unstructured(model[0], 'weight', 0.2)"),
}
LAZY = {
    "a hook": "limit = torch.rand(()) / 99; model[0].weight.register_hook(lambda grad: grad.clamp(-limit, limit))",
    "a global hook": "nn.modules.module.register_module_forward_hook(lambda module, _, output: output * 1.5)",
    "a file": "notes = open(os.devnull, 'w')",
    "autocast": "torch.autocast('cpu', cache_enabled=False).__enter__()",
}
NAMED = {
    "batches in main()": ("batches = itertools.cycle(DataLoader(range(3)))", "next(batches)"),
    "numbers in main()": ("numbers = (n for n in range(99))", "next(numbers)"),
    "again in main()": ("", "again = iter([1, 2]) if step.number % 2 else again; next(again)"),
    "model.0._forward_hooks in main()": (
        "",
        "step.number == 2 and model[0].register_forward_hook(lambda *_: step and None)",
    ),
    "cache in main()": ("cache = []", "cache += [[] for _ in range(60_000)]"),
}


def write(project, before, inside, data="None", in_function=True):
    body = f"{before}\nfor step, batch in troupe.steps({data}, state=state):\n"
    body += textwrap.indent(f"scale = 1\n{inside}\ntrain(step, scale=scale)", "    ")
    if in_function:
        body = f"def main(model):\n{textwrap.indent(body, '    ')}\nmain(model)"
    return project.write(TOOLS + body)


def weights_after(job, until):
    job.run(until)
    return tensors_of(job.capture(), "model.")


def assert_comes_back(project, stops=(2, 3), steps=6):
    """In a new process, from a checkpoint and from memory, and in the same one."""
    job, saved = project.start(), []
    for stop in stops:
        job.run(stop)
        saved.append(job.capture())
    wanted = weights_after(job, steps)
    for path in saved:
        job.restore(path)
        assert weights_after(job, steps) == wanted
    assert (job.warnings, job.inexact) == ([], [])
    for path in saved:
        job = project.start()
        job.restore(path)
        job.run(stops[-1] + 1)
        held = job.ask("hold", "held")["description"]
        job = project.start()
        job.ask("restore_held", "restored", description=held)
        assert weights_after(job, steps) == wanted
        assert (job.warnings, job.inexact) == ([], [])


@pytest.mark.parametrize("kind", CARRIED)
def test_it_is_carried(project, kind):
    assert_comes_back(write(project, *CARRIED[kind]))


@pytest.mark.parametrize("kind", ["a number", "one that the loop makes", "a new table"])
def test_it_is_carried_in_a_modules_own_code_too(project, kind):
    assert_comes_back(write(project, *CARRIED[kind], in_function=False))


@pytest.mark.parametrize("kind", LAZY)
def test_what_the_first_step_sets_up_behind_a_flag_is_there_after_a_restart_and_a_rollback(project, kind):
    inside = f"if not ready:\n    {LAZY[kind]}\n    ready = True\nprint(end='', file=notes)"
    assert_comes_back(write(project, "ready, notes = False, " + ("0" if kind == "a file" else "None"), inside))


def test_a_rollback_to_before_the_set_up_takes_a_new_process(project):
    job = write(project, "ready = False", f"if not ready:\n    {LAZY['a global hook']}\n    ready = True").start()
    first = job.capture()
    job.run(2)
    assert job.restore(first, expected="failed")["kind"] == "needs_new_process"


def test_so_does_one_to_before_a_large_array_first_changed(project):
    job = write(project, "big = torch.zeros(300_000)", "big.data[7] += step.number > 2").start()
    job.run(2)
    before = job.capture()
    job.run(4)
    assert job.restore(before, expected="failed")["kind"] == "needs_new_process"


@pytest.mark.parametrize("zeroes", ["optimizer.zero_grad()", "optimizer.zero_grad(set_to_none=False)"])
def test_gradients_that_wait_for_an_update_are_carried(project, zeroes):
    project.write(f"""
        for step, _ in troupe.steps(state=state):
            (model if step.number < 4 else model[0])(torch.randn(2)).sum().backward(); step.log(loss=0)
            if step.number % 3 == 0: optimizer.step(); {zeroes}""")
    assert_comes_back(project, stops=(2, 3, 4))


def test_gradients_that_were_used_are_not_saved(project):
    write(project, "", "").straight(2)
    assert not [name for name, *_ in project.job.captured["tensors"] if name.startswith("state.")]


@pytest.mark.parametrize("name", NAMED)
def test_what_cannot_be_carried_is_warned_of_once_and_named_when_a_step_follows_a_restart(project, name):
    job = write(project, *NAMED[name]).start()
    for until in (3, 4):
        job.run(until)
        saved = job.capture()
    assert [f"`{name}`" in warning for warning in job.warnings] == [True]
    assert job.inexact == []
    job = project.start()
    job.restore(saved)
    assert job.inexact == []
    job.run(5)
    assert [(one["cause"], one["name"], one["step"]) for one in job.inexact] == [("not_restored", name, 5)]


@pytest.mark.parametrize(
    ("first", "inside"),
    [
        ("None", ""),
        ("None", "rows.table = re.compile(str(step.number))"),
        ("re.compile('')", "step.number == 1 or setattr(rows, 'table', re.compile('a'))"),
    ],
)
def test_what_the_data_opens_by_itself_is_not_named_and_what_the_loop_gives_it_is(project, first, inside):
    before = f"""
import re
class Rows(Dataset):
    def __init__(self): self.table = {first}
    def __len__(self): return 9
    def __getitem__(self, index): self.table = self.table or re.compile("rows"); return index
rows = Rows()"""
    write(project, before, inside, "DataLoader(rows)").straight(3)
    assert ["`rows.table in main()`" in warning for warning in project.job.warnings] == [True] * bool(inside)


def test_a_counter_around_the_loop_is_named(project):
    project.write("for index, (step, _) in enumerate(troupe.steps(state=state)): train(step, scale=index)").straight(2)
    assert "enumerate(troupe.steps(...))" in project.job.warnings[0]


@pytest.mark.parametrize("given", ["numbers", "'numbers'"])
def test_what_is_ignored_is_left_alone(project, given):
    job = write(project, f"numbers = itertools.count(); troupe.ignore({given})", "step.log(n=next(numbers))").start()
    job.run(2)
    saved = job.capture()
    job.run(3)
    job.restore(saved)
    assert job.run(3)["logged"]["n"] == [3]
    assert (job.warnings, job.inexact) == ([], [])


def test_a_healthy_script_draws_no_warning_and_keeps_its_timers(project):
    before = """
import logging
began = last = time.time(); logger = logging.getLogger(); nan = float("nan"); took = []; when = datetime.datetime.now()
weights = list(model.parameters()); group = optimizer.param_groups[0]; view = model.state_dict()
loader = DataLoader(range(3), shuffle=True, generator=torch.Generator())"""
    inside = """
took.append(time.time() - last); step.log(last=last); last = time.time(); when = datetime.datetime.now()
with open(os.devnull, "w") as file: print(when, began, nan, weights, view, logger, file=file)
group["lr"] /= 2"""
    job = write(project, before, inside, "loader").start()
    job.run(2)
    saved = job.capture()
    latest = job.run(4)["logged"]["last"][-1]
    job.restore(saved)
    assert job.run(3)["logged"]["last"][0] > latest
    assert (job.warnings, job.inexact) == ([], [])


def test_an_error_in_the_first_step_after_a_restore_says_what_was_carried(project):
    saved = write(project, "count = 0", "count += 1; assert not step.restored").straight(2)
    job = project.start()
    job.restore(saved)
    assert "Carried outside `state`: count in main()." in job.run(3, expected="failed")["text"]


def test_the_code_after_the_loop_has_its_variables_in_a_process_that_made_no_step(project):
    project.write("""
        for step, _ in troupe.steps(state=state, max_steps=2):
            loss = train(step)
        print(step.number, loss.item())""")
    saved = project.straight(2)
    output = project.job.finish(saved)["output"]
    assert output.startswith("2 ")
    assert project.start().finish(saved)["output"] == output


def test_in_a_fork_a_value_that_the_script_begins_with_wins_and_a_rate_changes_in_proportion(project):
    before = "args = types.SimpleNamespace(lr=float(sys.argv[1]), phase=sys.argv[2], count=0)"
    inside = "step.log(lr=args.lr, is_b=args.phase == 'b', count=args.count)\n"
    inside += "args.lr /= 2; args.phase = 'c'; args.count += 1"
    saved = write(project, before, inside).straight(2, args=["8", "a"])
    for fork_step, wanted in ((None, [[2], [0], [2]]), (2, [[1], [1], [2]])):
        job = project.start(args=["4", "b"], fork_step=fork_step)
        job.restore(saved)
        logged = job.run(3)["logged"]
        assert [logged[name] for name in ("lr", "is_b", "count")] == wanted
    assert "the fork changes `args.lr in main()` from 2.0 to 1.0" in job.warnings


def test_a_set_up_that_differs_between_processes_is_named(project):
    saved = write(project, "rows = np.random.default_rng(os.getpid()).permutation(500)", "scale = rows[0]").straight(2)
    job = project.start()
    job.restore(saved)
    job.run(3)
    assert [(one["cause"], one["name"]) for one in job.inexact] == [("set_up_differs", "rows in main()")]


def test_a_million_rows_that_never_change_are_not_saved(project):
    before = "rows = [(n, n / 2) for n in range(1_000_000)]; table = torch.rand(1_000_000, 4)"
    assert write(project, before, "scale = rows[1][1] + table[0, 0]").straight(2).stat().st_size < 10_000
