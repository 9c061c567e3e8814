"""Shows that each private part is there and does what troupe takes it to, before a result can depend on that.

A probe draws no random number, starts no thread and touches no GPU.
"""

import argparse
import atexit
import enum
import functools
import importlib
import inspect
import os
import platform
import random
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from multiprocessing import spawn, util
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer, lr_scheduler
from torch.utils.data import DataLoader, dataloader

from .._base.errors import Misuse
from . import bytecode, cpython, loaders, pytorch


class Feature(enum.Enum):
    """troupe cannot do without the first two. It turns the others off."""

    TRAINING = "training"
    REPLICAS = "training on several ranks"
    LIVENESS = "leaving out of checkpoints the variables that no later step reads"
    SEEDED_SET_UP = "seeding the NumPy generators that are made with no seed"
    EARLY_BREAK = "noticing a `break` at once"
    SLOW_REPLICA = "naming the rank that holds the others up"
    KERNEL_NAMES = "insisting on deterministic kernels"
    SPINNING = "noticing a wait that spins"
    GRAPH_SHAPES = "noticing that torch.compile has made a graph for all shapes"
    RECORDED_DATA = "resuming a framework's loader"
    SHARED_IMPORTS = "sharing imports between jobs"


def require(feature: Feature) -> None:
    if lacking := missing(feature):
        what = f"{_versions()} are newer than troupe knows: {feature.value} needs {', '.join(lacking)}"
        raise Misuse(what, "upgrade troupe, or set task.python to an environment with PyTorch 2.5 to 2.14")


def allows(feature: Feature, warn: Callable[[str], None]) -> bool:
    if lacking := missing(feature):
        warn(f"{feature.value} is turned off, since {_versions()} lack {', '.join(lacking)}")
    return not lacking


@functools.cache
def missing(feature: Feature) -> tuple[str, ...]:
    return tuple(name for name, probe in PROBES[feature].items() if not _holds(probe))


def _holds(probe: Callable[[], object]) -> bool:
    try:
        return bool(probe())
    except Exception:
        return False


def _versions() -> str:
    return f"this PyTorch ({torch.__version__}) and Python ({platform.python_version()})"


def _uses(function: Any, name: str) -> bool:
    """Whether its own code has that attribute or keyword."""
    code = inspect.unwrap(function).__code__
    return name in (*code.co_names, *code.co_consts, *code.co_varnames)


def _zeros() -> torch.Tensor:
    return torch.zeros(2, device="cpu")


def _copies_each() -> bool:
    target = _zeros()
    pytorch.copy_each([target], [_zeros() + 1], False)
    return target.tolist() == [1, 1]


def _counts_writes() -> bool:
    with torch.inference_mode(False):
        return pytorch.count_of_writes(_zeros().add_(1)) > pytorch.count_of_writes(_zeros())


def _identifies_storage() -> bool:
    one, other = _zeros(), _zeros()
    return pytorch.storage_identity(one) == pytorch.storage_identity(one[:0]) != pytorch.storage_identity(other)


def _has_module_tables() -> bool:
    module = nn.Module()
    module.child, module.weight = nn.Module(), nn.Parameter(_zeros())
    module.register_buffer("cache", _zeros(), persistent=False)
    tables = (pytorch.children_of, pytorch.parameters_of, pytorch.buffers_of, pytorch.transient_buffers_of)
    return [list(table(module)) for table in tables] == [["child"], ["weight"], ["cache"], ["cache"]]


def _knows_compiled_wrapper() -> bool:
    try:
        wrapper = importlib.import_module("torch._dynamo.eval_frame").OptimizedModule
    except Exception as error:
        # Where the compiler is there and broken, no script has such a wrapper.
        has_moved = isinstance(error, AttributeError) or str(getattr(error, "name", "")).startswith("torch._dynamo")
        return not has_moved
    return _uses(wrapper.__init__, pytorch.COMPILED_CHILD)


def _knows_dtensor() -> bool:
    kind = getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", None)
    return kind is None or hasattr(kind, "_local_tensor")


def _optimizer() -> Optimizer:
    # A class of its own, since making an optimizer patches its class.
    kind = type("Probe", (Optimizer,), {"step": lambda self: None})
    optimizer: Optimizer = kind([_zeros()], {"lr": 1.0})
    return optimizer


def _sees_optimizer_hooks() -> bool:
    for when in ("state_dict_pre", "state_dict_post", "load_state_dict_pre", "load_state_dict_post"):
        optimizer = _optimizer()
        had_any = pytorch.has_state_dict_hooks(optimizer)
        getattr(optimizer, f"register_{when}_hook")(print)
        if had_any or not pytorch.has_state_dict_hooks(optimizer):
            return False
    return True


def _sees_into_schedulers() -> bool:
    optimizer = _optimizer()
    stages: list[Any] = [lr_scheduler.ConstantLR(optimizer, 0.5), lr_scheduler.ConstantLR(optimizer, 1.0)]
    both = lr_scheduler.SequentialLR(optimizer, stages, [3])
    return pytorch.stages_of(both) == (stages, [3]) and pytorch.last_rates(both) == both.get_last_lr() != []


def _can_end_workers() -> bool:
    return _uses(DataLoader.__iter__, "_iterator") and callable(
        dataloader._MultiProcessingDataLoaderIter._shutdown_workers
    )


def _names_kernels() -> bool:
    """Call it while PyTorch only warns of them."""
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        _zeros().put_(torch.zeros(1, dtype=torch.int64, device="cpu"), _zeros()[:1])
    return any(pytorch.kernel_named_in(str(one.message)) == "put_" for one in heard)


def _sees_main_thread() -> bool:
    """Call it on that thread."""
    probe = cpython.MainThreadProbe()
    probe.has_moved()
    return any(probe.has_moved() for _ in range(100)) and bool(cpython.frames_of_threads())


def _observed_loop() -> list[object]:
    """What the bytecode says of a small loop as that begins, and as `break` leaves it."""
    seen: list[object] = []

    def items() -> Iterator[int]:
        frame = cpython.caller_frame(1)
        seen.append(bytecode.uses_from_loop(frame))
        try:
            yield 1
        except GeneratorExit:
            seen.append(bytecode.is_dropping_iterator(frame))
            raise

    def loop(total: int) -> int:
        for item in items():
            total += item
            if total:
                break
        return total

    loop(0)
    return seen


def _follows_bytecode() -> bool:
    uses: Any = _observed_loop()[0]
    return bool(uses.written == {"item", "total"} and uses.live == {"total"} | (uses.live & {"items"}))


def _sees_tensor_hooks() -> bool:
    with torch.inference_mode(False):
        tensor = _zeros().requires_grad_()
    tensor.register_hook(print)
    tensor.register_post_accumulate_grad_hook(print)
    return [list(table.values()) for table in list(pytorch.settings_of(tensor).values())[1:]] == [[print], [print]]


def _writes_locals() -> bool:
    variable = 1
    cpython.write_locals(cpython.caller_frame(), {"variable": 2})
    return variable == 2


def _knows_layouts() -> bool:
    items: list[object] = [None] * 1000
    counter = iter(items)
    first = cpython.own_memory(counter)
    next(counter)
    compared = [cpython.have_same_items(items, other) for other in (items.copy(), [*items[1:], 0])]
    return compared == [True, False] and cpython.own_memory(counter) != first


def _replaces_entropy() -> bool:
    if (numpy := sys.modules.get("numpy")) is None:
        return True
    usual = numpy.random.bit_generator.randbits
    pytorch.replace_numpy_entropy(numpy, lambda bits: 7)
    try:
        return bool(numpy.random.SeedSequence().entropy == 7)
    finally:
        pytorch.replace_numpy_entropy(numpy, usual)


def _notes_variables() -> bool:
    with cpython.noting_variables() as read:
        os.getenv("TROUPE_PROBE")
    return ("TROUPE_PROBE", __name__) in read


def _has_numpy_generator() -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is None or numpy.random.random.__self__ is pytorch.numpy_global_generator(numpy)


_torch: Any = torch
_ddp: Any = DistributedDataParallel

PROBES: dict[Feature, dict[str, Callable[[], object]]] = {
    Feature.TRAINING: {
        "torch.cuda._is_in_bad_fork": lambda: isinstance(pytorch.is_in_bad_fork(), bool),
        "torch.cuda._lazy_call(seed_all=)": lambda: _uses(torch.cuda._lazy_call, "seed_all"),
        "torch._C._get_privateuse1_backend_name": pytorch.custom_device_type,
        "torch._foreach_copy_": _copies_each,
        "Tensor._version": _counts_writes,
        "Tensor._backward_hooks": _sees_tensor_hooks,
        "the loader's _num_yielded": lambda: _uses(dataloader._BaseDataLoaderIter.__next__, "_num_yielded"),
        "a way to write a function's variables": _writes_locals,
        "the layout of a list and of an iterator": _knows_layouts,
        "the flags of a class": lambda: (
            [cpython.is_written_in_python(kind) for kind in (Misuse, functools.partial, torch.Generator)]
            == [True, False, False]
        ),
        "UntypedStorage._cdata": _identifies_storage,
        "Tensor._indices and _values": lambda: _torch.Tensor._indices and _torch.Tensor._values,
        "DTensor._local_tensor": _knows_dtensor,
        "Module._modules, _parameters and _buffers": _has_module_tables,
        "OptimizedModule._orig_mod": _knows_compiled_wrapper,
        "the optimizer's tables of state_dict hooks": _sees_optimizer_hooks,
        "LRScheduler._last_lr, _schedulers and _milestones": _sees_into_schedulers,
        "DataLoader._get_iterator": lambda: pytorch.iterates_as_usual(DataLoader),
        "DataLoader._iterator and _shutdown_workers": _can_end_workers,
        "torch.utils.data._utils.pin_memory": lambda: pytorch.pinned(7) == 7,
        "numpy.random.mtrand._rand": _has_numpy_generator,
        "random._inst": lambda: random.random.__self__ is cpython.global_generator(),  # type: ignore[attr-defined]
        "threading._shutdown": lambda: vars(threading)["_shutdown"],
        "atexit._run_exitfuncs": lambda: vars(atexit)["_run_exitfuncs"],
        "ArgumentParser._actions": lambda: cpython.actions_of(argparse.ArgumentParser("probe")),
        "multiprocessing.util.register_after_fork": lambda: util.register_after_fork,
        "multiprocessing.spawn.get_preparation_data": lambda: spawn.get_preparation_data,
        "multiprocessing.spawn._fixup_main_from_path": lambda: _uses(spawn.prepare, "_fixup_main_from_path"),
    },
    Feature.REPLICAS: {
        "DistributedDataParallel._ddp_init_helper": lambda: _uses(_ddp.__init__, "_ddp_init_helper"),
        "Reducer._push_all_rebuilt_params": lambda: _torch.distributed.Reducer._push_all_rebuilt_params,
        "DistributedDataParallel.require_forward_param_sync": lambda: _uses(
            _ddp.will_sync_module_buffers, "require_forward_param_sync"
        ),
    },
    Feature.LIVENESS: {"bytecode that troupe can follow": _follows_bytecode},
    Feature.SEEDED_SET_UP: {"numpy.random.bit_generator.randbits": _replaces_entropy},
    Feature.EARLY_BREAK: {"bytecode that troupe can follow": lambda: _observed_loop()[1] is True},
    Feature.SLOW_REPLICA: {
        "_world.pg_map": lambda: pytorch.count_collectives() >= 0,
        "ProcessGroup._get_sequence_number_for_group": lambda: (
            _torch.distributed.ProcessGroup._get_sequence_number_for_group
        ),
    },
    Feature.KERNEL_NAMES: {"the usual text of their warnings": _names_kernels},
    Feature.SPINNING: {"Py_AddPendingCall": _sees_main_thread},
    Feature.GRAPH_SHAPES: {
        "CompilationMetrics.graph_input_count": lambda: (
            {"compile_id", "graph_input_count"} <= _torch._dynamo.utils.CompilationMetrics.__annotations__.keys()
        ),
        "torch._dynamo.pgo": lambda: (
            callable(_torch._dynamo.pgo.get_code_state)
            and _torch._dynamo.pgo.FrameStateSizeEntry().size is not _torch._dynamo.pgo.auto_dynamic
            and not _torch._dynamo.pgo.CodeState().automatic_dynamic
        ),
    },
    Feature.RECORDED_DATA: loaders.PROBES,
    Feature.SHARED_IMPORTS: {"a class of os.environ that can be replaced": _notes_variables},
}
