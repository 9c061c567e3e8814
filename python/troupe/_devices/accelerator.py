"""The GPU, or whatever else a script trains on, through the module that PyTorch has for its kind."""

import contextlib
import functools
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._private_apis import pytorch

_PORTABLE = 1  # cudaHostRegisterPortable


def _modules() -> dict[str, Any]:
    """By the device type. Looking at one starts nothing."""
    kinds = ("cuda", "xpu", pytorch.custom_device_type())
    return {kind: vars(torch)[kind] for kind in kinds if kind in vars(torch)}


def started() -> Any:
    """The module of the device that this process has used, or None."""
    return next((module for module in _modules().values() if module.is_initialized()), None)


def available_type() -> str:
    """Unlike all else here, it may start the driver."""
    return next((kind for kind, module in _modules().items() if module.is_available()), "cpu")


def count() -> int:
    kind = available_type()
    return 0 if kind == "cpu" else int(_modules()[kind].device_count())


def usable(device: str) -> str:
    """That device, or the CPU in a job that has none of its kind."""
    module = _modules().get(device.partition(":")[0])
    return device if module is not None and module.is_available() else "cpu"


def generators() -> list[torch.Generator]:
    """Those that draws on a device come from. There are none until it has started."""
    return [one for module in _modules().values() for one in getattr(module, "default_generators", ())]


def seed_when_started(seed: Callable[[], None]) -> None:
    if torch.backends.cuda.is_built() and not torch.cuda.is_initialized():
        pytorch.seed_when_cuda_starts(seed)


def portable_name(device: torch.device) -> str:
    """A replica's own device has another number in each of them, and in an evaler."""
    module = _modules().get(device.type)
    return device.type if module is not None and device.index == module.current_device() else str(device)


def synchronize(device: torch.device) -> None:
    """Waits for all its streams."""
    if (module := _modules().get(device.type)) is not None:
        module.synchronize(device)


def release_cached_memory() -> None:
    if (module := started()) is not None:
        module.empty_cache()


def usage() -> tuple[float | None, int | None]:
    """The share of the last second in which it was busy, and the bytes that PyTorch holds on it. None for no device."""
    if (module := started()) is None:
        return None, None
    return _busy_share(module, int(time.monotonic())), module.memory_reserved()


@functools.lru_cache(maxsize=1)
def _busy_share(module: Any, second: int) -> float | None:
    """PyTorch asks NVML, through a package that may be missing."""
    with contextlib.suppress(Exception):
        return float(module.utilization()) / 100
    return None


def is_full(error: BaseException | None) -> bool:
    """cuBLAS, cuDNN and NCCL report that in their own words."""
    signs = ("CUDA error: out of memory", "CUBLAS_STATUS_ALLOC_FAILED", "CUDNN_STATUS_ALLOC_FAILED", "'out of memory'")
    for _ in range(8):
        if error is None:
            break
        if isinstance(error, torch.OutOfMemoryError) or (
            isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs)
        ):
            return True
        error = error.__cause__
    return False


def describe() -> str:
    """Empty unless the script has used one."""
    if (module := started()) is None:
        return ""
    libraries = f", CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}" if module is torch.cuda else ""
    return f"{module.get_device_name()}{libraries}"


def pin(memory: Tensor, device: torch.device) -> str:
    """Lets the device copy into memory that is mapped already. Returns why it could not, if so."""
    if device.type != "cuda":
        return ""
    if status := int(torch.cuda.cudart().cudaHostRegister(memory.data_ptr(), memory.nbytes, _PORTABLE)):
        # CUDA keeps the error for the next launch to raise, which must not be the script's.
        with contextlib.suppress(RuntimeError):
            torch.ones(1, device=device)
    return f"CUDA error {status}" if status else ""


def unpin(memory: Tensor, device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.cudart().cudaHostUnregister(memory.data_ptr())
