"""The private parts of PyTorch and NumPy that troupe uses, and what differs between their versions.

probes.py checks each. ddp.py has those for DistributedDataParallel.
"""

import contextlib
import importlib
import re
import sys
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader, get_worker_info
from torch.utils.hooks import RemovableHandle

# What nn.Module itself keeps in every instance.
MODULE_ATTRIBUTES = frozenset(vars(nn.Module())) | {"_compiled_call_impl"}
# The name under which torch.compile's wrapper holds its module.
COMPILED_CHILD = "_orig_mod"
# Where a scheduler keeps the rates that it last set.
LAST_RATES = "_last_lr"
LOADER_ITERATOR: type = torch.utils.data.dataloader._BaseDataLoaderIter
# Where a loader keeps the workers that outlive a pass.
PERSISTENT_ITERATOR = "_iterator"
# The packages of the compiler and the like.
MACHINERY = (
    "torch._dynamo.",
    "torch._inductor.",
    "torch._functorch.",
    "torch._ops.",
    "torch._library.",
    "torch._C._distributed",
)
_COMPILERS = (
    *("/torch/_dynamo/convert_frame.py", "/torch/_inductor/compile_fx.py", "/torch/utils/cpp_extension.py"),
    *("/torch/_inductor/runtime/benchmarking.py", "/triton/compiler/compiler.py", "/triton/testing.py"),
)
_TENSOR_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")
_OF_STATE = (
    "training",
    "_buffers",
    "_non_persistent_buffers_set",
    *(name for name in MODULE_ATTRIBUTES if "state_dict" in name),
)


def import_compiler() -> None:
    """The first optimizer imports it, which takes almost as long as PyTorch does."""
    with contextlib.suppress(Exception):
        importlib.import_module("torch._dynamo")


def replace_numpy_entropy(numpy: Any, draw: Callable[[int], int]) -> None:
    """`draw` then gives so many bits to each generator that is made with no seed."""
    numpy.random.bit_generator.randbits = draw


def numpy_global_generator(numpy: Any) -> Any:
    return numpy.random.mtrand._rand


# CUDA


def is_in_bad_fork() -> bool:
    return bool(torch.cuda._is_in_bad_fork())


def seed_when_cuda_starts(seed: Callable[[], None]) -> None:
    """In place of whatever seeding was waiting for that."""
    torch.cuda._lazy_call(seed, seed_all=True)


def custom_device_type() -> str:
    """The name that an extension has given to its device."""
    return str(torch._C._get_privateuse1_backend_name())


def kernel_named_in(message: str) -> str:
    """The operation that a warning or an error says has no deterministic kernel, or ""."""
    found = re.search(r"([^\n]+?) (does not have a deterministic impl|defaults to a non-deterministic alg)", message)
    return found[1].rpartition("Error: ")[2][-200:] if found else ""


def has_compiled_for_any_shape() -> bool:
    """Whether torch.compile has met a second shape for some function, and has made a graph for all."""
    profiles = sys.modules["torch._dynamo.pgo"]
    inputs = (one for code in profiles.get_code_state().values() for one in code.automatic_dynamic.values())
    if not any(isinstance(one.size, tuple) and profiles.auto_dynamic in one.size for one in inputs):
        return False
    # The second shape is noted whatever `dynamic` says, but only a graph for all shapes takes the sizes as inputs.
    first: dict[str, int] = {}
    for one in sys.modules["torch._dynamo.utils"].get_compilation_metrics():
        count = one.graph_input_count
        if count is not None and count > first.setdefault(str(one.compile_id).rpartition("/")[0], count):
            return True
    return False


def without_compiler() -> Any:
    """A block in which compiled code runs as it was written. Before PyTorch 2.6 it stays compiled."""
    stance = getattr(torch.compiler, "set_stance", None)
    return stance("force_eager") if stance else contextlib.nullcontext()


def is_compiling(path: str) -> bool:
    """Whether code in that file runs only while kernels are being made or tuned."""
    return path.endswith(_COMPILERS)


# Tensors


def copy_each(targets: list[Tensor], sources: list[Tensor], non_blocking: bool) -> None:
    torch._foreach_copy_(targets, sources, non_blocking=non_blocking)  # type: ignore[attr-defined, unused-ignore]


def count_of_writes(tensor: Tensor) -> int:
    return tensor._version


def mark_gradients(parameters: list[Tensor]) -> None:
    for parameter in parameters:
        if (gradient := parameter.grad) is not None:
            gradient._writes_when_used = gradient._version  # type: ignore[attr-defined]


def is_as_marked(gradient: Tensor) -> bool:
    return bool(vars(gradient).get("_writes_when_used") == gradient._version)


def settings_of(tensor: Tensor) -> dict[str, Any]:
    """Whether it trains, its hooks, and the attributes that a script has given it."""
    if not tensor.is_leaf:
        return {}
    own = {name: value for name, value in vars(tensor).items() if name[0] != "_"}
    hooks = {name: table for name in _TENSOR_HOOKS if (table := getattr(tensor, name)) is not None}
    return {"requires_grad": tensor.requires_grad, **hooks, **own}


def change_settings(tensor: Tensor, values: dict[str, Any], gone: Iterable[str]) -> None:
    for name in gone:
        if name not in _TENSOR_HOOKS:
            vars(tensor).pop(name, None)
        elif (table := getattr(tensor, name)) is not None:
            # Autograd may hold on to the table itself.
            table.clear()
            setattr(tensor, name, None)
    for name, value in values.items():
        if tensor.is_leaf or name != "requires_grad":
            setattr(tensor, name, value)


def is_about_backward(step: str) -> bool:
    """Whether an attribute holds hooks that only a backward pass calls."""
    return step[1:] in (*_TENSOR_HOOKS, "_backward_pre_hooks")


def keep_hook_numbers_clear(step: str, numbers: list[Any] | None) -> None:
    """A hook that is registered later must not take the number of one that was restored."""
    if numbers and "hooks" in step:
        RemovableHandle.next_id = max(RemovableHandle.next_id, *(one + 1 for one in numbers if type(one) is int), 0)


def storage_identity(tensor: Tensor) -> int:
    """Unlike an address, an empty storage has one too."""
    return int(tensor.untyped_storage()._cdata)


def sparse_parts(tensor: Tensor) -> tuple[Tensor, Tensor]:
    """Its indices and values as they are. The public methods want it coalesced, which changes the order of a sum."""
    return tensor.detach()._indices(), tensor.detach()._values()


def block_of(dtensor: Any) -> Tensor:
    block: Tensor = dtensor._local_tensor
    return block


def sharded_module_class() -> Any:
    """None if the script has not imported `fully_shard`, which was private before PyTorch 2.6."""
    names = ("torch.distributed.fsdp", "torch.distributed._composable.fsdp")
    return next((kind for name in names if (kind := getattr(sys.modules.get(name), "FSDPModule", None))), None)


# Modules


def is_set_up(module: nn.Module) -> bool:
    """Whether nn.Module's own __init__ has run."""
    return "_modules" in vars(module)


def children_of(module: nn.Module) -> dict[str, Any]:
    """This and the next three are the module's own tables, to be changed in place."""
    return module._modules


def parameters_of(module: nn.Module) -> dict[str, Any]:
    return module._parameters


def buffers_of(module: nn.Module) -> dict[str, Any]:
    return module._buffers


def transient_buffers_of(module: nn.Module) -> set[str]:
    return module._non_persistent_buffers_set


def left_to_state(with_parameters: bool) -> tuple[str, ...]:
    """The attributes of a module that `state` restores, or that only FSDP changes."""
    return (*_OF_STATE, "_parameters") if with_parameters else _OF_STATE


def is_compiled_wrapper(kind: type) -> bool:
    return issubclass(kind, getattr(sys.modules.get("torch._dynamo.eval_frame"), "OptimizedModule", ()))


def compiles_its_hooks(module: nn.Module) -> bool:
    return vars(module).get("_compiled_call_impl") is not None


def inside_compiled(module: nn.Module) -> nn.Module | None:
    """None unless it is torch.compile's wrapper."""
    return vars(module)["_modules"][COMPILED_CHILD] if is_compiled_wrapper(type(module)) else None


def wrapped_modules(wrapper: nn.Module) -> dict[str, Any]:
    """Or the tensors of one that TorchScript has compiled."""
    is_scripted = isinstance(wrapper, torch.jit.ScriptModule)
    return dict(wrapper.state_dict(keep_vars=True) if is_scripted else vars(wrapper)["_modules"])


def without_module_tables(path: str) -> str:
    """Turns `model._modules['fc']._parameters['weight']` into `model.fc.weight`."""
    return re.sub(r"\._(?:modules|parameters|buffers)\['([^']*)'\]", r".\1", path)


# Optimizers and schedulers


def has_state_dict_hooks(optimizer: Optimizer) -> bool:
    return any(hooks for name, hooks in vars(optimizer).items() if "state_dict" in name)


def last_rates(scheduler: object) -> list[float]:
    return [float(rate) for rate in getattr(scheduler, LAST_RATES, ())]


def stages_of(scheduler: object) -> tuple[list[Any], list[int]]:
    """The schedulers inside a sequential or a chained one, and the steps at which a sequential one moves on."""
    return list(getattr(scheduler, "_schedulers", ())), list(getattr(scheduler, "_milestones", ()))


# Data


def iterates_as_usual(kind: type[DataLoader[Any]]) -> bool:
    return kind.__iter__ is DataLoader.__iter__ and kind._get_iterator is DataLoader._get_iterator


def end_persistent_workers(loader: Any) -> None:
    if loader._iterator is not None:
        loader._iterator._shutdown_workers()
        loader._iterator = None


def show_in_worker_info(dataset: object) -> None:
    """The worker's info is frozen."""
    object.__setattr__(get_worker_info(), "dataset", dataset)


def pinned(batch: Any) -> Any:
    return torch.utils.data._utils.pin_memory.pin_memory(batch)


def batches_yielded(iterator: object) -> int | None:
    """None unless it is a DataLoader's."""
    count: int | None = getattr(iterator, "__dict__", {}).get("_num_yielded")
    return count


# Replicas


def count_collectives() -> int:
    """How many the script has begun, on all its groups."""
    total = 0
    for group in list(torch.distributed.distributed_c10d._world.pg_map):
        # Not every backend counts them.
        with contextlib.suppress(RuntimeError):
            total += group._get_sequence_number_for_group()  # type: ignore[attr-defined, unused-ignore]
    return total
