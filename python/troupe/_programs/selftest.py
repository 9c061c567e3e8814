"""`troupe selftest`."""

import argparse
import contextlib
import dataclasses
import itertools
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from .._selftest import machine, rows
from .._selftest.runs import Runs

_NAME_WIDTH = 36


def main(_: int, arguments: list[str]) -> NoReturn:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda heard, frame: sys.exit(128 + heard))
    program, options = arguments[0], _parse(arguments[1:])
    os.environ["TROUPE_PYTHON"] = sys.executable
    try:
        found = rows.apart(machine.describe, options.preload)
    except Exception as error:
        fix = "install PyTorch there, or set TROUPE_PYTHON to a Python that has it"
        print(f"error: {sys.executable} cannot train: {type(error).__name__}: {error}\n  fix: {fix}", file=sys.stderr)
        sys.exit(2)
    version = subprocess.run([program, "--version"], capture_output=True, text=True).stdout.split()[1:2]
    versions = {"troupe": "".join(version), **found["versions"]}
    table = sys.stderr if options.json else sys.stdout
    gpus = f"{found['gpus']} x " if found["gpus"] else ""
    print(
        f"{gpus}{versions['device']}; PyTorch {versions['torch']}; troupe {versions['troupe']}", file=table, flush=True
    )
    done = []
    with _folder(options.dir, is_shared=bool(options.listen)) as folder:
        runs = Runs(program, folder, found["device"], options.preload)
        groups = {
            "one": rows.on_one_device(runs, found),
            "replicas": rows.on_replicas(runs, found, options.replicas, options.listen),
            "costs": rows.costs(runs, found, options.preload, "gpu" if found["device"] == "cuda" else "cpu"),
        }
        chosen = [group for name, group in groups.items() if options.only in (None, name)]
        for row in itertools.chain(*chosen, rows.costs(runs, found, options.preload, "large") if options.large else ()):
            detail = row.detail.replace("\n", "\n    ")
            print(f"{row.name:{_NAME_WIDTH}} {row.outcome:9} {detail}", file=table, flush=True)
            done.append(row)
    has_failed = any(row.outcome == "FAILED" for row in done)
    if options.json:
        listed = [dataclasses.asdict(row) | {"outcome": row.outcome.lower()} for row in done]
        report = {"format": 1, "passed": not has_failed, "versions": versions, "gpus": found["gpus"], "rows": listed}
        print(json.dumps(report, indent=1))
    elif has_failed and not options.dir:
        print("to keep the runs and their logs, add --dir; for a bug report, add --json")
    sys.exit(has_failed)


def _parse(arguments: list[str]) -> argparse.Namespace:
    about = "Trains a small transformer on what this machine has, kills it, and says what holds. It needs no network."
    parser = argparse.ArgumentParser("troupe selftest", description=about)
    parser.add_argument("--json", action="store_true", help="print a report with the versions, for a bug report")
    parser.add_argument("--large", action="store_true", help="also time a billion parameters; it needs 40 GiB on a GPU")
    parser.add_argument("--only", choices=("one", "replicas", "costs"), help="run only those rows")
    parser.add_argument("--dir", type=Path, help="keep the runs in this new folder")
    parser.add_argument("--replicas", type=int, metavar="N", help="for DDP and FSDP2 [this machine's GPUs, or 2]")
    parser.add_argument("--listen", default="", metavar="HOST:PORT", help="run those on nodes, which join here")
    parser.add_argument("--preload", action="append", default=[], metavar="MODULE", help="one that adds a device")
    options = parser.parse_args(arguments)
    if options.listen and options.replicas is None:
        parser.error("--listen needs --replicas, which is the number of GPUs on all the nodes")
    if options.dir and options.dir.exists() and (not options.dir.is_dir() or any(options.dir.iterdir())):
        parser.error(f"{options.dir} is in use; name a new folder")
    return options


@contextlib.contextmanager
def _folder(given: Path | None, is_shared: bool) -> Iterator[Path]:
    """Nodes have to read the join file, so theirs is in the working folder."""
    if given is not None:
        given.mkdir(parents=True, exist_ok=True)
        yield given.absolute()
        return
    with tempfile.TemporaryDirectory(prefix="troupe-selftest-", dir="." if is_shared else None) as name:
        yield Path(name).absolute()
