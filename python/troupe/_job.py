"""Which job this process is."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from ._files.intercept import direct


def _rank_under_torchrun() -> int:
    return int(os.environ.get("RANK", "0")) if "TORCHELASTIC_RUN_ID" in os.environ else 0


@dataclass
class Job:
    """The job that is running the script. Under plain `python` it is the trainer of trial 0."""

    name: str = "trainer"
    """"trainer", "evaler.NAME" or "decoder.NAME"."""
    trial: int = 0
    """The trial's number in its sweep, from 0."""
    rank: int = field(default_factory=_rank_under_torchrun)
    """Which of the trainer's replicas this is, from 0."""
    is_main: bool = field(default_factory=lambda: _rank_under_torchrun() == 0)
    """True in rank 0 of a trainer that is there to train, for set-up that should happen once."""
    id: str = field(default_factory=lambda: os.urandom(8).hex())
    """The same in all jobs of a trial and after every restart, and in no other trial."""
    seed: int = 0
    """The trial's seed, for a script that seeds itself. Each repeat in a sweep has another."""
    _dir: str = field(default=".", repr=False)

    @property
    def dir(self) -> Path:
        """The trial's folder for the script's own files. Under plain `python` it is the working folder."""
        with direct:
            os.makedirs(self._dir, exist_ok=True)
        return Path(self._dir).absolute()


job = Job()
