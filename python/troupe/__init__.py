"""Keep your own training loop, and let troupe supervise it.

    for step, (x, y) in troupe.steps(loader, state={"model": model, "optimizer": optimizer}, max_epochs=10):
        ...
        step.log(loss=loss)

The script runs under `troupe run train.py`, and in one process under `python train.py`. `troupe.open(DIR)` reads a run
afterwards. Importing this package does not import PyTorch.
"""

from ._api.framework import Session, recorded
from ._api.job import Job, job
from ._api.loop import cycle, ignore, load, steps
from ._api.media import audio, image
from ._api.runs import Run
from ._api.runs import open as open  # Not in __all__, where a * would hide the built-in.
from ._api.scorers import decoder, evaler
from ._base.errors import Misuse
from ._training.scorers import Checkpoint
from ._training.step import Batches, Step

__all__ = [
    "Batches",
    "Checkpoint",
    "Job",
    "Misuse",
    "Run",
    "Session",
    "Step",
    "audio",
    "cycle",
    "decoder",
    "evaler",
    "ignore",
    "image",
    "job",
    "load",
    "recorded",
    "steps",
]
