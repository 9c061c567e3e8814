import json
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
WORKLOADS = ROOT / "bench" / "workloads"

type Event = dict[str, Any]
type Figures = dict[str, float]
type Benchmark = Callable[[Path], Figures]


def journal(directory: Path, name: str) -> list[Event]:
    file = directory / "events.jsonl"
    lines = file.read_text().split("\n")[:-1] if file.exists() else []
    return [event for event in map(json.loads, lines) if event["event"] == name]


@dataclass
class Finished:
    directory: Path
    started: float
    seconds: float

    def events(self, name: str) -> list[Event]:
        return journal(self.directory, name)

    def steps_per_second(self) -> float:
        first, *_, last = self.events("progress")
        return float((last["step"] - first["step"]) / (last["time"] - first["time"]))


def run_command(config: Path, directory: Path, *more: str) -> list[str]:
    return ["troupe", "run", str(config), "--dir", str(directory), *more]


def run(config: Path, directory: Path, *more: str) -> Finished:
    started = time.time()
    subprocess.run(run_command(config, directory, *more), check=True, capture_output=True)
    return Finished(directory, started, time.time() - started)


def figures_from(*command: object) -> Figures:
    """Runs a program that prints its figures as JSON."""
    found: Figures = json.loads(subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout)
    return found
