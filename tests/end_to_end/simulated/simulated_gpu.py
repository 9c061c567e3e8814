"""Importing this gives PyTorch the device `sim`, whose tensors have values, and which is like a GPU in four ways.

It refuses to mix devices. A copy to the host that does not block is made only once it is waited for. It has a random
generator of its own. And its memory, which processes share, runs out at SIM_MEMORY_BYTES.
CUDA_VISIBLE_DEVICES says which GPUs there are.
"""

import contextlib
import mmap
import os
import sys
import types
import weakref
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

aten = torch.ops.aten
_COPIES = (aten.copy_.default, aten._to_copy.default, aten._foreach_copy_.default)
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
_IN_LOW_PRECISION = ("linear", "matmul", "scaled_dot_product_attention")


class Marker:
    """A stream or an event. All work is done in order, and at once."""

    def __init__(self, *_, **__):
        pass

    def record_event(self, *_):
        return self

    def wait_stream(self, *_):
        pass

    wait_event = record = wait = synchronize = wait_stream


class Module(types.ModuleType):
    Stream = Event = Marker

    def __init__(self):
        super().__init__("torch.sim")
        self.default_generators, self.pending, self.index = (), [], 0

    def start(self):
        if not self.default_generators:
            # Like CUDA's, it begins with whatever seed was set before.
            self.default_generators = (torch.Generator().manual_seed(torch.initial_seed() ^ 0x51),)

    def ids(self):
        return [one for one in os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",") if one]

    def device_count(self):
        return len(self.ids())

    def is_available(self):
        return self.device_count() > 0

    def is_initialized(self):
        return bool(self.default_generators)

    def current_device(self):
        return 0

    def set_device(self, index):
        self.index = index if isinstance(index, int) else self.index

    def get_device_name(self):
        return "Simulated GPU"

    def synchronize(self, device=None):
        while self.pending:
            target, values = self.pending.pop(0)
            target.copy_(values)

    def memory_reserved(self):
        return 3 << 20

    def utilization(self):
        return 25

    def empty_cache(self):
        MEMORY.give_back()

    def manual_seed_all(self, seed):
        for generator in self.default_generators:
            generator.manual_seed(seed ^ 0x51)

    def get_rng_state(self, device=None):
        self.start()
        return self.default_generators[0].get_state()

    def set_rng_state(self, state, device=None):
        self.default_generators[0].set_state(state)

    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]

    def current_stream(self, device=None):
        return Marker()

    def stream(self, stream):
        return contextlib.nullcontext()

    def _is_in_bad_fork(self):
        return False


class Memory:
    """Like PyTorch's allocator, it keeps the most that it has needed. Each process shows that in a file."""

    def __init__(self):
        self.used, self.storages, self.shown = 0, set(), None

    def take(self, storage):
        if "SIM_MEMORY_BYTES" not in os.environ or id(storage) in self.storages:
            return
        folder = Path(os.environ["SIM_MEMORY_FOLDER"], DEVICE.ids()[DEVICE.index])
        if self.shown is None:
            os.makedirs(folder, exist_ok=True)
            with open(folder / f"{os.getpid()}.lock", "w+b") as file:
                file.truncate(8)
                self.shown = memoryview(mmap.mmap(file.fileno(), 8)).cast("q")
        size = storage.nbytes()
        if self.used + size > self.shown[0]:
            living = (
                one
                for one in folder.iterdir()
                if one.stem != str(os.getpid()) and os.path.exists(f"/proc/{one.stem}/exe")
            )
            others = sum(int.from_bytes(one.read_bytes(), sys.byteorder) for one in living)
            if others + self.used + size > int(os.environ["SIM_MEMORY_BYTES"]):
                raise torch.OutOfMemoryError(f"sim out of memory. Tried to allocate {size} bytes")
            self.shown[0] = self.used + size
        self.used += size
        self.storages.add(id(storage))
        weakref.finalize(storage, self._free, id(storage), size)

    def give_back(self):
        if self.shown is not None:
            self.shown[0] = self.used

    def _free(self, identity, size):
        self.storages.remove(identity)
        self.used -= size


class Sim(torch.Tensor):
    """Its bytes are those of `_host`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    @torch.compiler.disable
    def __new__(cls, host):
        if not DEVICE.is_available():
            raise RuntimeError("No sim GPUs are available")
        DEVICE.start()
        MEMORY.take(host.untyped_storage())
        layout = host.shape, host.stride(), host.storage_offset()
        made = torch.Tensor._make_wrapper_subclass(cls, *layout, dtype=host.dtype, device="sim:0")
        made._host = host
        return made

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, other):
        torch.Tensor.data.__set__(self, other)
        self._host = other._host

    def __repr__(self):
        return f"Sim({self._host!r})"

    def tolist(self):
        DEVICE.synchronize()
        return self._host.tolist()

    def data_ptr(self):
        return self._host.data_ptr()

    def untyped_storage(self):
        return self._host.untyped_storage()

    @classmethod
    @torch.compiler.disable
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return run(op, args, dict(kwargs or {}))


def run(op, args, kwargs):
    tensors = [one for one in tree_leaves((args, kwargs)) if isinstance(one, torch.Tensor)]
    if any(type(one) not in (Sim, torch.Tensor, torch.nn.Parameter) for one in tensors):
        return NotImplemented
    strays = [one for one in tensors if not isinstance(one, Sim) and one.dim()]
    if strays and op not in _COPIES and op.overloadpacket not in _INDEXING:
        raise RuntimeError(f"Expected all tensors to be on the same device, but found sim:0 and cpu in {op}")
    if op in (aten.copy_.default, aten._foreach_copy_.default) and (*args[2:], kwargs.get("non_blocking"))[0]:
        pairs = list(zip(tree_leaves(args[0]), tree_leaves(args[1]), strict=True))
        if not any(isinstance(target, Sim) for target, _ in pairs):
            DEVICE.pending += [(target, source._host.clone()) for target, source in pairs]
            return args[0] if op is aten.copy_.default else None
    to = kwargs.get("device")
    if to is not None and to.type == "sim":
        kwargs["device"] = torch.device("cpu")
    given = {id(one._host if isinstance(one, Sim) else one): one for one in tensors}
    args, kwargs = tree_map(lambda one: one._host if isinstance(one, Sim) else one, (args, kwargs))
    with own_generator() if torch.Tag.nondeterministic_seeded in op.tags else contextlib.nullcontext():
        out = op(*args, **kwargs)
    if to is not None and to.type != "sim":
        return out

    def on_device(one):
        if not isinstance(one, torch.Tensor):
            return one
        is_given = id(one) in given and op._schema.is_mutable
        return given[id(one)] if is_given or (op.namespace == "c10d" and id(one) in given) else Sim(one)

    return tree_map(on_device, out)


@contextlib.contextmanager
def own_generator():
    DEVICE.start()
    (own,), hosts = DEVICE.default_generators, torch.default_generator.get_state()
    torch.default_generator.set_state(own.get_state())
    try:
        yield
    finally:
        own.set_state(torch.default_generator.get_state())
        torch.default_generator.set_state(hosts)


def in_low_precision(op):
    def cast(*args, **kwargs):
        dtype = torch.get_autocast_dtype("sim")
        with torch.autocast("sim", enabled=False):
            return op(*(one.to(dtype) if isinstance(one, torch.Tensor) else one for one in args), **kwargs)

    return cast


DEVICE, MEMORY = Module(), Memory()
_setup_privateuseone_for_python_backend("sim", DEVICE)
_kernels, _fallbacks = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
_kernels.impl("empty.memory_format", lambda size, dtype=None, **_: Sim(torch.empty(size, dtype=dtype)), "PrivateUse1")
_kernels.impl(
    "empty_strided",
    lambda size, stride, dtype=None, **_: Sim(torch.empty_strided(size, stride, dtype=dtype)),
    "PrivateUse1",
)
_kernels.impl("_copy_from", lambda source, target, *_: run(aten.copy_.default, (target, source), {}), "PrivateUse1")
_fallbacks.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
for _name in _IN_LOW_PRECISION:
    _kernels.impl(_name, in_low_precision(getattr(aten, _name).default), "AutocastPrivateUse1")
if torch.distributed.is_available():
    # Its collectives come to `run` like any other operation, and go on from there with the host's tensors.
    torch.distributed.Backend.default_device_backend_map["sim"] = "gloo"
    torch.distributed.Backend.backend_capability["gloo"].append("sim")
