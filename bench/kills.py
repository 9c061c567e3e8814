"""How many steps a script gains a second, in calm and when it is killed, under troupe and without.

The machine's speed drifts. So where one core is enough, both sides run at once, each on a core of its own. On troupe's
side the worker and the coordinator share that core.
"""

import contextlib
import math
import os
import shutil
import signal
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from bench.measuring import ROOT, WITH_LOOPBACK_ALONE, WORKLOADS, Figures, figures_from, plainly, run_command
from bench.script_peers import CLASSIFY, same_ground
from bench.side_by_side import peer_python
from bench.workloads.news import LAYOUT

SECS_BETWEEN_KILLS, PERIODS, CALM_SECS, PATIENCE_SECS = 10, 3, 8, 120
# Under troupe a checkpoint is a minute or more apart, so all that it keeps comes from its copies in memory.
_RARELY = "--every=40000"


class News(NamedTuple):
    pid: int
    first_step_at: float
    step: int


class Trainer:
    """The script, as its file of news shows it, whoever runs it."""

    def __init__(self, file: Path, command: subprocess.Popen[bytes]) -> None:
        self._file, self._command = file, command

    def news(self) -> News:
        return News(*LAYOUT.unpack(self._file.read_bytes()))

    def await_step(self, step: int = 0, but_for: int = 0) -> News:
        deadline = time.monotonic() + PATIENCE_SECS
        while (news := self.news()).pid == but_for or news.step < step:
            if time.monotonic() > deadline or self._command.poll() is not None:
                raise RuntimeError("the script makes no step")
            time.sleep(0.05)
        return news

    def calm_rate(self) -> float:
        before = self.news()
        time.sleep(CALM_SECS)
        return (self.news().step - before.step) / CALM_SECS

    def kill(self) -> tuple[News, float]:
        victim, killed_at = self.news(), time.time()
        os.kill(victim.pid, signal.SIGKILL)
        return victim, killed_at

    def secs_to_step_after_kill(self) -> float:
        victim, killed_at = self.kill()
        return self.await_step(but_for=victim.pid).first_step_at - killed_at

    def suffer(self) -> tuple[float, float]:
        """The steps gained a second from the first kill to the last, and the median time from a kill to a step."""
        start, steps, gaps = time.time(), [], []
        for period in range(PERIODS + 1):
            time.sleep(max(0, start + period * SECS_BETWEEN_KILLS - time.time()))
            steps.append(self.news().step)
            if period < PERIODS:
                gaps.append(self.secs_to_step_after_kill())
        return (steps[-1] - steps[0]) / (PERIODS * SECS_BETWEEN_KILLS), statistics.median(gaps)


@contextlib.contextmanager
def _training(file: Path, command: list[str], core: int | None = None, place: Path = ROOT) -> Iterator[Trainer]:
    if not file.exists():
        file.write_bytes(bytes(LAYOUT.size))
    pinned = [] if core is None else ["taskset", "--cpu-list", str(sorted(os.sched_getaffinity(0))[core])]
    variables, quietly = os.environ | {"NEWS_FILE": str(file)}, subprocess.DEVNULL
    with subprocess.Popen([*pinned, *command], cwd=place, env=variables, stdout=quietly, stderr=quietly) as process:
        try:
            yield Trainer(file, process)
        finally:
            process.terminate()


def _under_troupe(directory: Path, ranks: int = 1) -> list[str]:
    sets = ["--set=train.threads=1", f"--set=train.replicas={ranks}", f"--slots={ranks}"]
    return run_command(CLASSIFY, directory, *sets, "--", _RARELY)


def _under_torchrun(folder: Path, save_every: int, ranks: int) -> list[str]:
    plain = plainly(1, f"PLAIN_FOLDER={folder}", f"PLAIN_SAVE_EVERY={save_every}")
    torchrun = [peer_python(), "-m", "torch.distributed.run", "--max-restarts=100", "--monitor-interval=0.01"]
    options = ["--master-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
    return [*WITH_LOOPBACK_ALONE, *plain, *torchrun, *options, str(CLASSIFY)]


def _secs_of_a_save(folder: Path) -> float:
    (own := folder / "saving").mkdir()
    rates = [
        figures_from(*plainly(1, f"PLAIN_FOLDER={own}", f"PLAIN_SAVE_EVERY={every}"), peer_python(), CLASSIFY, steps)
        for every, steps in ((1, "--steps=200"), (10**9, "--steps=1200"))
    ]
    return 1 / rates[0]["steps_per_second"] - 1 / rates[1]["steps_per_second"]


def _at_once[Result](ours: Trainer, theirs: Trainer, act: Callable[[Trainer], Result]) -> list[Result]:
    for side in (ours, theirs):
        side.await_step(1000)
    with ThreadPoolExecutor() as threads:
        return list(threads.map(act, (ours, theirs)))


def _suffer_alone(file: Path, command: list[str]) -> tuple[float, float]:
    with _training(file, command) as trainer:
        trainer.await_step(1000)
        return trainer.suffer()


def calm(folder: Path) -> Figures:
    """Both sides share one core, so whatever slows the machine slows them alike."""
    with (
        same_ground(folder),
        _training(folder / "ours", _under_troupe(folder / "run"), core=0) as ours,
        _training(folder / "plain", [*plainly(1), peer_python(), str(CLASSIFY)], core=0) as plain,
    ):
        our_rate, plain_rate = _at_once(ours, plain, Trainer.calm_rate)
    return {"troupe, steps/s": our_rate, "the loop alone, steps/s": plain_rate, "as a share": our_rate / plain_rate}


def busy(folder: Path) -> Figures:
    """With a thread for each core: first alone, and then beside as many other processes that never rest."""
    cores, rates = len(os.sched_getaffinity(0)), {}
    commands = {
        "troupe": run_command(CLASSIFY, folder / "run", f"--set=train.threads={cores}", "--", _RARELY),
        "the plain loop": [*plainly(cores), peer_python(), str(CLASSIFY)],
    }
    with same_ground(folder):
        for name, command in commands.items():
            with _training(folder / name, command) as trainer, contextlib.ExitStack() as others:
                trainer.await_step(200)
                rates[f"alone on the machine, {name}, steps/s"] = trainer.calm_rate()
                for _ in range(cores):
                    others.enter_context(_training(folder / "other", ["sh", "-c", "while :; do :; done"]))
                # troupe looks at the machine between two stretches of 100 steps.
                trainer.await_step(trainer.news().step + 200)
                rates[f"beside the others, {name}, steps/s"] = trainer.calm_rate()
    return rates


def killed(ranks: int, folder: Path) -> Figures:
    """torchrun saves as Young's rule says: every square root of twice a save's cost times the time between kills."""
    with same_ground(folder), contextlib.ExitStack() as running:
        between_saves = math.sqrt(2 * _secs_of_a_save(folder) * SECS_BETWEEN_KILLS)
        with _training(folder / "calm", _under_torchrun(folder, 10**9, ranks)) as trainer:
            trainer.await_step(200)
            interval = round(trainer.calm_rate() * between_saves)
        commands = {"ours": _under_troupe(folder / "run", ranks), "theirs": _under_torchrun(folder, interval, ranks)}
        if ranks == 1:
            ours, theirs = (
                running.enter_context(_training(folder / name, commands[name], core))
                for core, name in enumerate(commands)
            )
            found = _at_once(ours, theirs, Trainer.suffer)
        else:
            found = [_suffer_alone(folder / name, command) for name, command in commands.items()]
    (our_rate, our_gap), (their_rate, their_gap) = found
    return {
        "steps gained a second, troupe": our_rate,
        "steps gained a second, torchrun": their_rate,
        "times as many": our_rate / their_rate,
        "torchrun saves every, s": between_saves,
        **_gaps("torchrun", our_gap, their_gap),
    }


def framework(script: str, first_save: int, folder: Path) -> Figures:
    """Each side is killed a little after the framework's first checkpoint, and its own resume is started at once."""
    python, news = peer_python(modules="lightning, transformers.trainer"), folder / "news"
    for side in ("troupe", "python"):
        shutil.copytree(WORKLOADS, folder / side)
    command = ["troupe", "run", script, f"--set=task.python={python}", "--set=train.threads=1"]
    with _training(folder / "our-news", command, place=folder / "troupe") as trainer:
        trainer.await_step(first_save + 20)
        our_gap = trainer.secs_to_step_after_kill()
    command = ["env", "OMP_NUM_THREADS=1", python, script]
    with _training(news, command, place=folder / "python") as trainer:
        trainer.await_step(first_save + 20)
        victim, killed_at = trainer.kill()
    with _training(news, [*command, "--resume"], place=folder / "python") as trainer:
        again = trainer.await_step(but_for=victim.pid)
    if again.step <= first_save:
        raise RuntimeError(f"{script} has not gone on from its checkpoint")
    return _gaps("its own resume", our_gap, again.first_step_at - killed_at)


def _gaps(peer: str, ours: float, theirs: float) -> Figures:
    return {
        "kill to next step, troupe, s": ours,
        f"kill to next step, {peer}, s": theirs,
        "times as fast": theirs / ours,
    }
