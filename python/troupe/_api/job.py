"""Which job this process is."""

import os
from pathlib import Path

from .._script_files.intercept import direct
from .._session.session import current


class Job:
    """The job that is running the script. Under plain `python` it is the trainer of trial 0."""

    def __repr__(self) -> str:
        return repr(current().job).replace("JobFacts", "Job", 1)

    @property
    def name(self) -> str:
        """One of "trainer", "evaler.NAME" and "decoder.NAME"."""
        return current().job.name

    @property
    def trial(self) -> int:
        """The trial's number in its sweep, from 0."""
        return current().job.trial

    @property
    def rank(self) -> int:
        """The rank of this process among the trainer's, from 0."""
        return current().job.rank

    @property
    def is_main(self) -> bool:
        """True in rank 0 of a trainer that is there to train, for set-up that should happen once."""
        return current().job.is_main

    @property
    def id(self) -> str:
        """The same in all jobs of a trial and after every restart, and in no other trial."""
        return current().job.id

    @property
    def seed(self) -> int:
        """The trial's seed, for a script that seeds itself. Each repeat in a sweep has another."""
        return current().job.seed

    @property
    def dir(self) -> Path:
        """The trial's folder for the script's own files. Under plain `python` it is the working folder."""
        folder = current().job.dir
        with direct:
            os.makedirs(folder, exist_ok=True)
        return Path(folder).absolute()


job = Job()
