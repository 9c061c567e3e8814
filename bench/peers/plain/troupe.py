"""Stands in for the package, so that a script runs as the loop that its author would write without troupe.

It evaluates between epochs and saves nothing. The last line that it prints is its rate.
"""

import itertools
import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

_evalers: list[Callable[[], object]] = []
evaler = _evalers.append


class _Step:
    def log(self, **values: object) -> None:
        pass


def steps(data: Iterable[Any], *, state: dict[str, Any], max_epochs: int, **_: object) -> Iterator[tuple[_Step, Any]]:
    numbers, started = itertools.count(), time.perf_counter()
    for epoch in range(max_epochs):
        for evaluate in _evalers if epoch else []:
            state["model"].eval()
            with torch.no_grad():
                evaluate()
            state["model"].train()
        for batch in data:
            next(numbers)
            yield _Step(), batch
    print(json.dumps({"steps_per_second": next(numbers) / (time.perf_counter() - started)}))
    sys.exit()
