"""Asks PyTorch for kernels that give the same bits every time."""

import os
import platform
import warnings
from collections.abc import Callable
from typing import Any

import torch

from .._private_apis import probes, pytorch

_MAX_WARNINGS = 20
# The kernels that this process has used, and that are not deterministic.
_told: set[str] = set()


def prepare_libraries() -> None:
    """cuBLAS reads this when it is first used."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")


def make_deterministic(warn: Callable[[str], None]) -> None:
    prepare_libraries()
    if torch.backends.cudnn.benchmark:
        torch.backends.cudnn.benchmark = False
        warn("cudnn.benchmark is turned off so that a restart is exact; train.deterministic = false leaves it on")
    if torch.are_deterministic_algorithms_enabled():
        return
    torch.use_deterministic_algorithms(True, warn_only=True)
    # That would also fill every new empty tensor, which costs time and only matters to code that is wrong.
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    if not probes.allows(probes.Feature.KERNEL_NAMES, warn):
        return
    show = warnings.showwarning

    def show_once(message: Any, *rest: Any, **more: Any) -> None:
        text = str(message)
        if not pytorch.is_about_determinism(text):
            show(message, *rest, **more)
        elif (first := text.split(", but ")[0].split(". ")[0][:200]) not in _told and len(_told) < _MAX_WARNINGS:
            _told.add(first)
            # Attention has a deterministic kernel, which PyTorch picks only when it is told to insist.
            can_insist = "warn_only=False" in text
            fix = (
                "call torch.use_deterministic_algorithms(True) in the script" if can_insist else "use another operation"
            )
            warn(f"{first}, so a restart may not be exact\n  fix: {fix}, or set train.deterministic = false")

    warnings.showwarning = show_once


def may_differ() -> bool:
    """Whether the same step may give other bits another time. CUDA has no generators until it has started."""
    return bool(_told) or (bool(torch.cuda.default_generators) and not torch.are_deterministic_algorithms_enabled())


def describe_platform() -> str:
    text = f"PyTorch {torch.__version__}, Python {'.'.join(platform.python_version_tuple()[:2])}"
    return f"{text}, {describe_gpu() or torch.backends.cpu.get_cpu_capability()}"


def describe_gpu() -> str:
    """Empty unless the script has used one."""
    if not torch.cuda.is_initialized():
        return ""
    return f"{torch.cuda.get_device_name()}, CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}"


def warn_of_other_gpu(saved_on: str, warn: Callable[[str], None]) -> None:
    # A script may first use its GPU inside the loop.
    if saved_on and (now := describe_gpu()) not in ("", saved_on):
        what = f"the checkpoint is from {saved_on}, and this is {now}"
        warn(f"{what}, so the weights may differ from an undisturbed run's")
