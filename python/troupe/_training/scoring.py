"""Calls an evaler or a decoder on the checkpoint that is in the state."""

import json
import math
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from typing import Any

import torch

from .._base.blame import acts_for_script
from .._base.errors import Misuse
from .._determinism.kernels import naming_kernels
from .._determinism.seeds import Stream, seed_all
from .._protocol.link import finite_json
from .._state.tensors import TensorSource
from .scored_weights import watching_weights
from .scorers import Checkpoint, Scorer
from .training import Training

_MAX_METRICS = 1000
MAX_ROW_BYTES = 4_000_000


def score(
    scorer: Scorer, training: Training, tree: Any, source: TensorSource, on_row: Callable[[str], None] | None
) -> tuple[dict[str, float], int]:
    """Returns the metrics and the number of rows. A trainer has to restore its own state afterwards.

    With no `on_row` the result is of no account, as that of any replica but the first is.
    """
    state, carrier = training.state, training.carrier
    modes = [(part, part.training) for module in state.modules for part in module.modules()]
    gradients = [(parameter, parameter.grad) for parameter in state.parameters()]
    for parameter, _ in gradients:
        parameter.grad = None
    # What eval mode did to the weights last time, such as merging an adapter, is undone before they are replaced.
    for module in state.modules:
        module.train()
    reading, loader = carrier.reading_of(scorer.function), state.loader_for(tree, source)
    is_own_step = training.trains and loader.load(tree["position"])["number"] == training.number
    with carrier.scoring(tree.get("carried"), loader, reading, not training.trains, is_own_step):
        position = state.restore(
            tree, loader, scorer.needs_optimizers or any(map(reading.names_object, state.optimizers))
        )
    losses = carrier.losses
    for module in state.modules:
        module.eval()
    seed_all(Stream(training.seed_for_scorers(position), "score").at(0))
    arguments = (
        [Checkpoint(position["number"] - training.phase.steps_before, position["epoch"])]
        if scorer.takes_checkpoint
        else []
    )
    watching = watching_weights(state, training.swapping, losses) if scorer.job.startswith("evaler.") else nullcontext()
    with torch.no_grad(), watching, naming_kernels(scorer.job):
        returned, rows = scorer.function(*arguments), 0
        if on_row is None:
            # A decoder's collectives are between its rows.
            for _ in returned if isinstance(returned, Iterator) else ():
                pass
        elif scorer.job.startswith("decoder."):
            returned, rows = _decode(scorer.job, returned, on_row)
        metrics = {} if on_row is None else _metrics(scorer.job, returned)
    for module in state.modules:
        module.train()
    for part, mode in modes:
        part.training = mode
    for parameter, gradient in gradients:
        parameter.grad = gradient
    training.report_losses(position["number"], losses, scorer.job)
    return metrics, rows


@acts_for_script
def _decode(job: str, rows: Any, on_row: Callable[[str], None]) -> tuple[Any, int]:
    fix = 'yield one dict a row, as in `yield {"text": text}`'
    if not isinstance(rows, Iterable) or isinstance(rows, Mapping | str):
        raise Misuse(f"{job} returned {_kind(rows)} and yielded nothing", fix)
    iterator, count = iter(rows), 0
    while True:
        try:
            row = next(iterator)
        except StopIteration as end:
            return {"rows": count} if end.value is None or end.value == {} else end.value, count
        if not isinstance(row, Mapping):
            raise Misuse(f"{job} yielded {_kind(row)}, not a dict", fix)
        if row.get("row", count) != count:
            raise Misuse(f'{job} yielded the key "row", under which troupe numbers the rows', "give it another name")
        try:
            line = json.dumps(finite_json({"row": count, **row}), ensure_ascii=False, allow_nan=False)
            size = len(line.encode())
        except (TypeError, ValueError, RecursionError) as error:
            fix = "yield text, numbers, tensors, arrays, and lists or dicts of those"
            raise Misuse(f"row {count} of {job} cannot be written as JSON: {error}", fix) from None
        if size > MAX_ROW_BYTES:
            what = f"row {count} of {job} has {size} bytes as JSON, and the most is {MAX_ROW_BYTES}"
            raise Misuse(what, "write it to a file in troupe.job.dir, and yield the file's name")
        on_row(line)
        count += 1


def _metrics(job: str, returned: Any) -> dict[str, float]:
    fix = 'return a dict of numbers, as in `return {"loss": loss}`'
    if not isinstance(returned, Mapping):
        raise Misuse(f"{job} returned {_kind(returned)}, not a dict", fix)
    if not 0 < len(returned) <= _MAX_METRICS:
        raise Misuse(f"{job} returned {len(returned)} metrics, and must return from 1 to {_MAX_METRICS}", fix)
    metrics = {}
    for name, value in returned.items():
        if not isinstance(name, str) or not 0 < len(name) <= 128:
            raise Misuse(
                f"{job} returned a metric named {name!r:.140}", "name it with a string of up to 128 characters"
            )
        number = value.item() if hasattr(value, "item") and math.prod(getattr(value, "shape", ())) == 1 else value
        if not isinstance(number, numbers.Real):
            raise Misuse(f"{job} returned {_kind(value)} as `{name}`, not one number", fix)
        metrics[name] = float(number)
    return metrics


def _kind(value: object) -> str:
    return "None" if value is None else f"a {type(value).__name__}"
