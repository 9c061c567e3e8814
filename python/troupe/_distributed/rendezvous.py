"""The c10d store through which a job's replicas find each other, as they would through torchrun's."""

import os
import socket
from datetime import timedelta
from typing import Any

import torch

from .._base.errors import Misuse
from .._private_apis import probes
from .._protocol.frames import Address, Start
from .._protocol.link import Link

# Its classes are absent from some builds of PyTorch, and are not typed.
dist: Any = torch.distributed
# Hangs are the supervisor's to notice.
PATIENCE = timedelta(days=20)


def open_store(address: Address, start: Start, link: Link) -> Any:
    """Rank 0 serves it. In an inspection it also forks the other ranks, and in those this changes `start`."""
    if not dist.is_available():
        fix = "install a PyTorch that has it, or remove train.replicas"
        raise Misuse("train.replicas is set, and this PyTorch was built without torch.distributed", fix)
    probes.require(probes.Feature.REPLICAS)
    host, port, listener = address["host"], address["port"], None
    if start["rank"] == 0:
        # Left to itself, a TCPStore listens on every interface.
        listener = listen_at(host)
        port = listener.getsockname()[1]
        link.send({"type": "store", "port": port})
    os.environ["MASTER_PORT"] = str(port)
    if start["inspecting"]:
        _fork_ranks(start)
    if listener is not None and start["rank"] == 0:
        # Before PyTorch 2.6, only the server without libuv takes a socket.
        options = {"master_listen_fd": listener.detach(), "use_libuv": False, "wait_for_workers": False}
        return dist.TCPStore(host, port, None, True, PATIENCE, **options)
    return dist.TCPStore(host, port, None, False, PATIENCE)


def listen_at(host: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, 0), family=family, backlog=socket.SOMAXCONN)


def _fork_ranks(start: Start) -> None:
    for rank in range(1, start["replicas"]):
        if os.fork() == 0:
            start["rank"] = rank
            os.environ.update(dict.fromkeys(("RANK", "LOCAL_RANK", "ROLE_RANK"), str(rank)))
            return
