"""Keep your own training loop, and let troupe supervise it.

    for step, (x, y) in troupe.steps(loader, state={"model": model, "optimizer": optimizer}, max_epochs=10):
        ...
        step.log(loss=loss)

The script runs under `troupe run train.py`, and in one process under `python train.py`. `troupe.open(DIR)` reads a run
afterwards. Importing this package does not import PyTorch.
"""

from ._job import Job, job
from ._loop import load, steps
from ._misuse import Misuse
from ._runs import Run
from ._runs import open as open  # Not in __all__, where a * would hide the built-in.
from ._scorers import Checkpoint, decoder, evaler
from ._step import Batches, Step

__all__ = ["Batches", "Checkpoint", "Job", "Misuse", "Run", "Step", "decoder", "evaler", "job", "load", "steps"]
