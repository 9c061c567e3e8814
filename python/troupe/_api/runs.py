"""A run's directory, as plain values."""

import functools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

Rows = list[dict[str, Any]]


class Run:
    """A run as it was when it was opened. Each table is a list of flat dicts, which `pandas.DataFrame` takes.

    Besides the tables, it has `dir`, `outcome`, `reason`, `objective`, `best_trial`, `goodput` and `time`.
    """

    def __init__(self, directory: Path | str, status: dict[str, Any]) -> None:
        self._status = status
        self.dir = directory
        self.outcome: str = status["outcome"]
        self.reason: str = status["verdict"]["reason"]
        self.objective: str | None = status["objective"] and status["objective"]["metric"]
        self.best_trial: int | None = status["best_trial"]
        self.goodput: float | None = status["goodput"]
        self.time: dict[str, float] = status["time"]

    def __repr__(self) -> str:
        return f"<troupe.Run {str(self.dir)!r}: {self.outcome}>"

    @functools.cached_property
    def trials(self) -> Rows:
        """Best first: `trial`, `outcome`, `reason`, `step`, `best`, `best_step`, `goodput`, each swept key, and each
        result at the best step as `JOB/METRIC`."""
        return [
            {
                **{key: trial[key] for key in ("trial", "outcome", "reason", "step")},
                "best": trial["best"] and trial["best"]["value"],
                "best_step": trial["best"] and trial["best"]["step"],
                "goodput": trial["goodput"],
                **trial["params"],
                **{
                    f"{job}/{metric}": float(value)
                    for job, metrics in trial["metrics"].items()
                    for metric, value in metrics.items()
                },
            }
            for trial in self._status["trials"]
        ]

    @functools.cached_property
    def groups(self) -> Rows:
        """With `sweep.repeats`, each configuration, best first: `mean`, `std`, `trials`, and each swept key."""
        return [
            {**{key: one[key] for key in ("mean", "std", "trials")}, **one["params"]} for one in self._status["groups"]
        ]

    @functools.cached_property
    def curves(self) -> Rows:
        """Every logged or scored value that still counts: `trial`, `job`, `metric`, `step`, `secs`, `value`."""
        return _points(self._status["curves"])

    @functools.cached_property
    def results(self) -> Rows:
        """What each evaler and decoder gave for each checkpoint: `trial`, `job`, `step`, and each metric.

        A metric that has one of the first three names gets `metric.` before it.
        """
        own = ("trial", "job", "step")
        rows: dict[tuple[Any, ...], dict[str, Any]] = {}
        for point in _points([curve for curve in self._status["curves"] if curve["job"] != "trainer"]):
            row = rows.setdefault(tuple(point[key] for key in own), {key: point[key] for key in own})
            row[f"metric.{point['metric']}" if point["metric"] in own else point["metric"]] = point["value"]
        return [rows[key] for key in sorted(rows)]

    @functools.cached_property
    def exports(self) -> Rows:
        """`trial`, `name`, `step`, and the `path` of the folder that holds the weights."""
        return [
            {
                "trial": trial["trial"],
                "name": name,
                "step": step,
                "path": f"{self.dir}/trials/{trial['trial']}/exports/{name}",
            }
            for trial in self._status["trials"]
            for name, step in trial["exports"].items()
        ]

    @functools.cached_property
    def incidents(self) -> Rows:
        """`time`, `kind`, `trial`, `job`, `step`, `reason`, `action`, `lost_secs` and `count`."""
        return [{key: value for key, value in one.items() if key != "occurrences"} for one in self._status["incidents"]]


def _points(curves: Rows) -> Rows:
    # JSON spells what is not finite as a text, which float() reads.
    return [
        {
            "trial": curve["trial"],
            "job": curve["job"],
            "metric": curve["metric"],
            "step": step,
            "secs": secs,
            "value": float(value),
        }
        for curve in curves
        for step, secs, value in zip(curve["steps"], curve["secs"], curve["values"], strict=True)
    ]


def _program() -> str:
    """The one that came with this package: in the wheel, or in PREFIX/bin for PREFIX/lib/troupe/python."""
    package = Path(__file__).absolute().parents[1]
    folders = [package / "_bin", os.path.normpath(package / "../../../../bin"), os.environ.get("PATH", "")]
    program = shutil.which("troupe", path=os.pathsep.join(map(str, folders)))
    if program is None:
        raise FileNotFoundError("troupe.open needs the `troupe` command\n  fix: put it on PATH")
    return program


def open(directory: str | os.PathLike[str]) -> Run:
    """Reads a live, finished or killed run, from its directory or its store. Raises ValueError if there is none."""
    name = os.fspath(directory)
    folder = name.rstrip("/") if "://" in name else Path(name).expanduser().absolute()
    variables = {"TROUPE_PYTHON": sys.executable, **os.environ}
    # The command reads the journal, so that what counts after a rollback is decided in one place.
    done = subprocess.run([_program(), "status", "--json", "--curves", folder], capture_output=True, env=variables)
    if done.returncode != 0:
        raise ValueError(done.stderr.decode(errors="replace").strip().removeprefix("error: "))
    return Run(folder, json.loads(done.stdout))
