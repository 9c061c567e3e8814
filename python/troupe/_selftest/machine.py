"""What the machine has, and how fast it trains without troupe. Both run in a process that then lets go of the GPU."""

import importlib
import platform
import time
from typing import Any, TypedDict

_WARM_UP_STEPS = 5


class Machine(TypedDict):
    device: str
    gpus: int
    has_fsdp2: bool
    versions: dict[str, str]


def describe(preloads: list[str]) -> Machine:
    torch, accelerator = _imported(preloads)
    device = accelerator.available_type()
    torch.zeros(1, device=device)
    versions = {"python": platform.python_version(), "torch": str(torch.__version__), "system": platform.platform()}
    versions["device"] = accelerator.describe() or f"CPU with {torch.backends.cpu.get_cpu_capability()}"
    if device == "cuda" and torch.distributed.is_nccl_available():
        versions["nccl"] = ".".join(map(str, torch.cuda.nccl.version()))
    has_fsdp2 = torch.distributed.is_available() and hasattr(
        importlib.import_module("torch.distributed.fsdp"), "fully_shard"
    )
    return {"device": device, "gpus": accelerator.count(), "has_fsdp2": has_fsdp2, "versions": versions}


def step_secs(preloads: list[str], size_name: str, is_bf16: bool, is_deterministic: bool, secs: float) -> float:
    torch, accelerator = _imported(preloads)
    from .._determinism import kernels
    from .transformer import SIZES, loss_of, make_model, make_tokens

    if is_deterministic:
        kernels.make_deterministic(True, print, lambda error: None)
    torch.set_num_threads(1)
    device, size = accelerator.available_type(), SIZES[size_name]
    model = make_model(size, device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    loader = torch.utils.data.DataLoader(make_tokens(size, 64 * size.rows), size.rows, pin_memory=device == "cuda")
    start, made = 0.0, -_WARM_UP_STEPS
    while True:
        for batch in loader:
            loss = loss_of(model, batch.to(device, non_blocking=True), torch.bfloat16 if is_bf16 else torch.float32)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            made += 1
            if made == 0 or (made > 1 and time.perf_counter() - start > secs):
                loss.item()
                if made:
                    return (time.perf_counter() - start) / made
                start = time.perf_counter()


def _imported(preloads: list[str]) -> tuple[Any, Any]:
    torch = importlib.import_module("torch")
    for name in preloads:
        importlib.import_module(name)
    return torch, importlib.import_module(".._devices.accelerator", __package__)
