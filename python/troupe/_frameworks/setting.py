"""What an adapter needs to know of its job."""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from .._api.job import job
from .._base.errors import Misuse, NeedsNewProcess
from .._protocol.frames import Start
from .._script_files.intercept import direct
from .._session.supervised import Supervised

_CHOICES = ".troupe-choices.json"


class Setting:
    def __init__(self, start: Start, supervisor: Supervised, usual_threads: int | None) -> None:
        """`usual_threads` are those that PyTorch would have taken, unless the script has chosen."""
        self.start, self.supervisor, self.usual_threads = start, supervisor, usual_threads
        self._counts: dict[str, int] = {}

    @property
    def is_main(self) -> bool:
        return self.start["rank"] == 0

    def number(self, what: str) -> int:
        """From 1, of the times that the script has come to such a thing."""
        self._counts[what] = self._counts.get(what, 0) + 1
        return self._counts[what]

    def as_at_first(self, what: str, choose: Callable[[], Any]) -> Any:
        """What the trial's first process chose here. A later one would go by the files that the first has left."""
        key, file = f"{what} {self.number(what)}", job.dir / _CHOICES
        with direct:
            choices = json.loads(file.read_text()) if file.exists() else {}
        if key not in choices:
            choices[key] = choose()
            if self.is_main:
                with direct:
                    file.with_suffix(".partial").write_text(json.dumps(choices))
                    file.with_suffix(".partial").replace(file)
        return choices[key]

    def own_place(self, folder: Any) -> Any:
        """For a folder that the script names for its output.

        Trials must not share one, a check must leave none, and a store must have the checkpoints that it goes back to.
        """
        is_alone = self.start["logs"] and not self.start["has_siblings"] and not self.start["has_store"]
        if is_alone or folder is None or "://" in os.fspath(folder) or self.is_own(folder):
            return folder
        whole, here = Path(os.path.abspath(folder)), Path.cwd()
        return str(job.dir / (whole.relative_to(here) if whole.is_relative_to(here) else whole.relative_to("/")))

    def is_own(self, path: Any) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(job.dir))

    def validates_beside(self, monitored: str | None) -> bool:
        """`monitored` is the result that the script acts on, if any."""
        if self.start["validates_beside"] and (monitored or self.start["replicas"] > 1):
            why = (
                f"the script acts on `{monitored}`, which would come too late" if monitored else "it has several ranks"
            )
            self.supervisor.fail(
                Misuse(f"this script cannot validate beside training: {why}", "remove task.validate_beside")
            )
        return self.start["validates_beside"]

    def start_again_as(self, replicas: int) -> NoReturn:
        self.supervisor.fail(NeedsNewProcess(f"the script asks for {replicas} devices", devices=replicas))


def version_of(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)[:2]))


def lacking(parts: dict[str, tuple[object, str]]) -> str:
    """The first of the attributes, which are named with spaces between, that its object does not have."""
    absent = (
        f"{label}.{name}" for label, (one, names) in parts.items() for name in names.split() if not hasattr(one, name)
    )
    return next(absent, "")
