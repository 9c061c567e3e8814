"""What is left of training when a script is killed every ten seconds, under troupe and under torchrun.

A step's own time drifts by more than the kills cost. So each rate is taken as a yield: the steps gained a second, times
what a step took meanwhile.
"""

import contextlib
import math
import os
import signal
import statistics
import struct
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from bench.measuring import ROOT, WITH_LOOPBACK_ALONE, Figures, figures_from, plainly, run_command
from bench.script_peers import CLASSIFY, same_ground
from bench.side_by_side import peer_python

SECS_BETWEEN_KILLS, SECS_BETWEEN_CHECKPOINTS, CALM_SECS, PATIENCE_SECS = 10, 60, 10, 60
_NEWS = struct.Struct("qdqqd")


class News(NamedTuple):
    pid: int
    first_step_at: float
    step: int
    steps_made: int  # By this process,
    busy_secs: float  # in this time.


class Trainer:
    """The script, as its file of news shows it, whoever runs it."""

    def __init__(self, file: Path) -> None:
        self._file = file

    def news(self) -> News:
        return News(*_NEWS.unpack(self._file.read_bytes()))

    def await_other_than(self, pid: int) -> News:
        deadline = time.monotonic() + PATIENCE_SECS
        while self.news().pid == pid:
            if time.monotonic() > deadline:
                raise RuntimeError("the script makes no step")
            time.sleep(0.05)
        return self.news()

    def calm(self) -> tuple[float, float]:
        """Its yield, and its steps a second."""
        before = self.news()
        time.sleep(CALM_SECS)
        after = self.news()
        return (after.busy_secs - before.busy_secs) / CALM_SECS, (after.step - before.step) / CALM_SECS

    def suffer(self, periods: int) -> tuple[float, float]:
        """Its yield from the first kill to the last, and the median time from a kill to a step."""
        start, victims, gaps = time.time(), [], []
        for period in range(periods + 1):
            time.sleep(max(0, start + period * SECS_BETWEEN_KILLS - time.time()))
            victim, killed_at = self.news(), time.time()
            os.kill(victim.pid, signal.SIGKILL)
            victims.append(victim)
            gaps.append(self.await_other_than(victim.pid).first_step_at - killed_at)
        step_secs = sum(one.busy_secs for one in victims[1:]) / sum(one.steps_made for one in victims[1:])
        gained = victims[-1].step - victims[0].step
        return gained * step_secs / (periods * SECS_BETWEEN_KILLS), statistics.median(gaps)


@contextlib.contextmanager
def _training(folder: Path, *command: str) -> Iterator[Trainer]:
    (file := folder / "news").write_bytes(bytes(_NEWS.size))
    quietly = subprocess.DEVNULL
    with subprocess.Popen([*command, f"--news={file}"], cwd=ROOT, stdout=quietly, stderr=quietly) as process:
        try:
            Trainer(file).await_other_than(0)
            yield Trainer(file)
        finally:
            process.terminate()


def _under_troupe(directory: Path, *arguments: str) -> contextlib.AbstractContextManager[Trainer]:
    return _training(directory.parent, *run_command(CLASSIFY, directory, "--set=train.threads=1", "--", *arguments))


def _under_torchrun(folder: Path, save_every: int) -> contextlib.AbstractContextManager[Trainer]:
    plain = plainly(1, f"PLAIN_FOLDER={folder}", f"PLAIN_SAVE_EVERY={save_every}")
    torchrun = [peer_python(), "-m", "torch.distributed.run", "--max-restarts=100", "--monitor-interval=0.01"]
    return _training(folder, *WITH_LOOPBACK_ALONE, *plain, *torchrun, "--master-addr=127.0.0.1", str(CLASSIFY))


def _best_interval(folder: Path, steps_per_second: float) -> int:
    """In steps, by Young's rule: the square root of twice a save's cost times the time between failures."""
    (own := folder / "saving").mkdir()
    saving = plainly(1, f"PLAIN_FOLDER={own}", "PLAIN_SAVE_EVERY=1")
    rate = figures_from(*saving, peer_python(), CLASSIFY, "--steps=200")["steps_per_second"]
    return round(steps_per_second * math.sqrt(2 * (1 / rate - 1 / steps_per_second) * SECS_BETWEEN_KILLS))


def kept(folder: Path) -> Figures:
    with same_ground(folder):
        with _under_troupe(folder / "calm") as trainer:
            our_calm, our_rate = trainer.calm()
        with _under_troupe(folder / "killed", f"--every={round(our_rate * SECS_BETWEEN_CHECKPOINTS)}") as trainer:
            our_yield, our_gap = trainer.suffer(periods=6)
        with _under_torchrun(folder, save_every=10**9) as trainer:
            their_calm, their_rate = trainer.calm()
        interval = _best_interval(folder, their_rate)
        with _under_torchrun(folder, interval) as trainer:
            their_yield, their_gap = trainer.suffer(periods=3)
    return {
        "SIGKILL to the next step, troupe, s": our_gap,
        "SIGKILL to the next step, torchrun, s": their_gap,
        "times as fast as torchrun": their_gap / our_gap,
        "calm, troupe, steps/s": our_rate,
        "calm and never saving, torchrun, steps/s": their_rate,
        "share of the calm rate kept, troupe": our_yield / our_calm,
        "share of the calm rate kept, torchrun": their_yield / their_calm,
        "torchrun saves every, s": interval / their_rate,
    }
