"""Serves the coordinator's requests to a store, a notice's service or a tracker, each on a socket of its own."""

import os
import threading
from typing import NoReturn

from .._base.errors import Misuse, shortened
from .._base.leaving import leave
from .._outlets import mlflow_runs, notices, store, wandb_runs
from .._protocol.frames import Received
from .._protocol.link import Link


def main(descriptor: int, _: list[str]) -> NoReturn:
    # Training comes first.
    os.nice(5)
    link = Link(descriptor)
    while (request := link.receive()) is not None:
        threading.Thread(target=_answer, args=(request, *link.descriptors), daemon=True).start()
    leave(0)


def _answer(request: Received, descriptor: int, content: int | None = None) -> None:
    link = Link(descriptor)
    try:
        found, names = True, list[str]()
        if request["type"] == "store_call":
            found, names = store.call(request, content)
        elif request["type"] == "notify":
            notices.send(request)
        elif request["type"] == "track":
            (mlflow_runs if request["tracker"] == "mlflow" else wandb_runs).track(request)
        link.send({"type": "outlet_done", "found": found, "names": names}, or_leave=False)
    except Exception as error:
        text = str(error) if isinstance(error, Misuse) else f"{type(error).__name__}: {error}"
        link.send({"type": "unusable", "text": shortened(text), "was_killed": False}, or_leave=False)
    finally:
        link.socket.close()
        if content is not None:
            os.close(content)
