"""Stands in for the package, so that a script runs as the loop that its author would write without troupe.

It scores between steps. With PLAIN_FOLDER it also saves there, and goes on from what it finds. PLAIN_SAVE_EVERY adds
saves that nothing scores. The last line that it prints has its rate and its last results.
"""

import itertools
import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

_evalers: list[Callable[[], dict[str, Any]]] = []
_decoders: list[Callable[[], Iterable[object]]] = []
evaler, decoder = _evalers.append, _decoders.append
_FILE = Path(os.environ["PLAIN_FOLDER"], "last.pt") if "PLAIN_FOLDER" in os.environ else None


@dataclass
class _Step:
    number: int

    def log(self, **values: object) -> None:
        pass


def steps(
    data: Any = None,
    *,
    state: dict[str, Any],
    max_steps: int = 0,
    max_epochs: int = 0,
    checkpoint_every: int | str = "epoch",
) -> Iterator[tuple[_Step, Any]]:
    first, last = _restore(state) + 1, max_steps or max_epochs * len(data)
    every = checkpoint_every if isinstance(checkpoint_every, int) else len(data)
    save_every = int(os.environ.get("PLAIN_SAVE_EVERY", every))
    batches = itertools.chain.from_iterable(itertools.repeat([None] if data is None else data))
    results, started = [], time.perf_counter()
    for number, batch in zip(range(first, last + 1), batches, strict=False):
        yield _Step(number), batch
        if number == last:
            rate = (last - first + 1) / (time.perf_counter() - started)
        if number % save_every == 0 or number == last:
            _save(state, number)
        if number % every == 0 or number == last:
            results.append(_score(state["model"]))
    print(json.dumps({"steps_per_second": rate, "evaluations": len(results), **results[-1]}))
    sys.exit()


def _restore(state: dict[str, Any]) -> int:
    if _FILE is None or not _FILE.exists():
        return 0
    number, saved = torch.load(_FILE)
    for name, one in state.items():
        one.load_state_dict(saved[name])
    return int(number)


def _save(state: dict[str, Any], number: int) -> None:
    if _FILE is not None and os.environ.get("RANK", "0") == "0":
        torch.save([number, {name: one.state_dict() for name, one in state.items()}], _FILE.with_suffix(".new"))
        _FILE.with_suffix(".new").replace(_FILE)


@torch.inference_mode()
def _score(model: torch.nn.Module) -> dict[str, float]:
    model.eval()
    for decode in _decoders:
        list(decode())
    results = {name: float(value) for evaluate in _evalers for name, value in evaluate().items()}
    model.train()
    return results
