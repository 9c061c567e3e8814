"""Asks PyTorch for kernels that give the same bits every time."""

import contextlib
import os
import platform
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .._devices import accelerator
from .._private_apis import probes, pytorch

# One of those that sys.monitoring leaves to anybody.
_MONITORING_TOOL = 4
# cuBLAS needs a fixed workspace. NCCL's sums in a switch may be in another order each time.
_VARIABLES = {"CUBLAS_WORKSPACE_CONFIG": ":4096:8", "NCCL_NVLS_ENABLE": "0", "NCCL_COLLNET_ENABLE": "0"}

# Whether it is troupe, and not the script, that has PyTorch refuse the other kernels.
_insists = _is_relaxed = False
_warn: Callable[[str], None] | None = None


def prepare_libraries() -> None:
    """They read these when they are first used."""
    for name, value in _VARIABLES.items():
        os.environ.setdefault(name, value)


def make_deterministic(is_strict: bool, warn: Callable[[str], None], on_refusal: Callable[[Exception], None]) -> None:
    """Unless `is_strict`, an operation with no such kernel takes its usual one, and so does attention."""
    global _insists, _is_relaxed, _warn
    prepare_libraries()
    if torch.backends.cudnn.benchmark:
        torch.backends.cudnn.benchmark = False
        warn("cudnn.benchmark is turned off so that a restart is exact; train.deterministic = false leaves it on")
    if torch.are_deterministic_algorithms_enabled() and not torch.is_deterministic_algorithms_warn_only_enabled():
        return
    if not torch.are_deterministic_algorithms_enabled():
        # It would also fill every new empty tensor, which costs time and only matters to code that is wrong.
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    torch.use_deterministic_algorithms(True, warn_only=True)
    _insists = probes.allows(probes.Feature.KERNEL_NAMES, warn) and is_strict
    _is_relaxed, _warn = not is_strict, warn
    if _insists:
        torch.use_deterministic_algorithms(True)
        _hear_refusals(on_refusal)


def stop_insisting() -> None:
    """For the code after the loop."""
    global _insists
    if _insists and torch.are_deterministic_algorithms_enabled():
        torch.use_deterministic_algorithms(True, warn_only=True)
    _insists = False


def refused_in(error: BaseException) -> str:
    """The operation that has raised this only because troupe insists, or ""."""
    return pytorch.kernel_named_in(f"{error}\n{error.__cause__ or error.__context__}") if _insists else ""


@contextlib.contextmanager
def naming_kernels(job: str) -> Iterator[None]:
    """For a scorer, which changes no weights, and so goes on with any kernel."""
    if _warn is None:
        yield
        return
    warn, insisted, show = _warn, _insists, warnings.showwarning

    def show_or_name(message: Any, *rest: Any, **more: Any) -> None:
        if kernel := pytorch.kernel_named_in(str(message)):
            warn(f"{kernel} has no deterministic kernel, so the results of {job} may differ in their last bits")
        else:
            show(message, *rest, **more)

    with warnings.catch_warnings():
        warnings.filterwarnings("default", "(?s).*does not have a deterministic")
        warnings.showwarning = show_or_name
        if insisted:
            torch.use_deterministic_algorithms(True, warn_only=True)
        try:
            yield
        finally:
            if insisted:
                torch.use_deterministic_algorithms(True)


def may_differ() -> bool:
    """Whether the same step may give other bits another time."""
    return _is_relaxed or (not torch.are_deterministic_algorithms_enabled() and accelerator.started() is not None)


def warn_of_graph_for_any_shape(warn: Callable[[str], None]) -> None:
    if _warn and not probes.missing(probes.Feature.GRAPH_SHAPES) and pytorch.has_compiled_for_any_shape():
        warn(
            "torch.compile has met a second shape and made other kernels, which a restart would not have at first\n"
            "  fix: give it dynamic=False or dynamic=True, or give the loader drop_last=True"
        )


def describe_platform() -> str:
    text = f"PyTorch {torch.__version__}, Python {'.'.join(platform.python_version_tuple()[:2])}"
    return f"{text}, {accelerator.describe() or torch.backends.cpu.get_cpu_capability()}"


def warn_of_other_gpu(saved_on: str, warn: Callable[[str], None]) -> None:
    # A script may first use its GPU inside the loop.
    if saved_on and (now := accelerator.describe()) not in ("", saved_on):
        what = f"the checkpoint is from {saved_on}, and this is {now}"
        warn(f"{what}, so the weights may differ from an undisturbed run's")


def _hear_refusals(on_refusal: Callable[[Exception], None]) -> None:
    """Before a script's `except RuntimeError` can take one for a bad batch. Python can tell that from 3.12 on."""
    if sys.version_info < (3, 12) or sys.monitoring.get_tool(_MONITORING_TOOL) is not None:
        return
    pid = os.getpid()

    def hear(code: object, offset: int, error: BaseException) -> None:
        if type(error) is RuntimeError and os.getpid() == pid and refused_in(error):
            on_refusal(error)

    sys.monitoring.use_tool_id(_MONITORING_TOOL, "troupe")
    sys.monitoring.register_callback(_MONITORING_TOOL, sys.monitoring.events.RAISE, hear)
    sys.monitoring.set_events(_MONITORING_TOOL, sys.monitoring.events.RAISE)
