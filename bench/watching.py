"""What the views cost."""

import contextlib
import json
import os
import pty
import re
import subprocess
import threading
import time
from pathlib import Path
from typing import BinaryIO

from bench.measuring import WORKLOADS, Figures, cpu_seconds, endless_run, output_of, run
from tools.browser import LOCAL, Browser


def lengthen(directory: Path, events: int) -> None:
    """Replaces a run's journal by one in which its first 250 steps repeat, with their checkpoint and result."""
    file = directory / "events.jsonl"
    real = [json.loads(line) for line in file.read_text().splitlines()]
    names = ("progress", "checkpoint_saved", "eval_started", "eval_done", "checkpoint_removed")
    period = [event for event in real if event["event"] in names and 0 < event["step"] <= 250]
    lines = real[: next(index for index, event in enumerate(real) if event["event"] == "progress")]
    for turn in range((events - len(lines)) // len(period) + 1):
        lines += [{**event, "step": event["step"] + 250 * turn, "time": event["time"] + turn} for event in period]
    with file.open("w") as out:
        for seq, event in enumerate(lines, start=1):
            out.write(json.dumps({key: value for key, value in {**event, "seq": seq}.items() if key != "check"}) + "\n")


def long_journal(folder: Path) -> Figures:
    directory = run(WORKLOADS / "mlp.toml", folder / "run", "--set=train.max_steps=1250").directory
    lengthen(directory, 1_000_000)
    start = time.perf_counter()
    output_of("troupe", "status", directory)
    status = time.perf_counter() - start
    with Browser() as browser:
        start = time.perf_counter()
        with subprocess.Popen(
            ["troupe", "dashboard", directory], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as server:
            assert server.stdout is not None
            try:
                browser.open(server.stdout.readline().decode().strip())
                browser.until("document.querySelector('#charts canvas')")
                drawn = time.perf_counter() - start
            finally:
                server.terminate()
    return {"1,000,000 events: troupe status, s": status, "troupe dashboard typed to charts drawn, s": drawn}


def drain(stream: BinaryIO) -> None:
    with contextlib.suppress(OSError):
        stream.read()


def coordinator_share(directory: Path, watched: bool) -> float:
    """The coordinator's CPU time over wall time, while training goes on. All the views run in that process."""
    screen, terminal = pty.openpty()
    options, stderr = (["--dashboard=0"], terminal) if watched else ([], subprocess.DEVNULL)
    with endless_run(WORKLOADS / "mlp.toml", directory, *options, stderr=stderr) as running:
        if watched:
            shown = b""
            while not (address := re.search(rb"http://\S+/", shown)):
                shown += os.read(screen, 4096)
            for stream in (os.fdopen(screen, "rb"), LOCAL.open(address[0].decode() + "events")):
                threading.Thread(target=drain, args=[stream], daemon=True).start()
        running.wait_for("eval_done", 250)
        before, span = cpu_seconds(running.coordinator.pid), 6
        time.sleep(span)
        return (cpu_seconds(running.coordinator.pid) - before) / span


def cost(folder: Path) -> Figures:
    """Training speed varies by more than watching could change it, so the CPU time that watching takes is measured."""
    plain, watched = coordinator_share(folder / "plain", False), coordinator_share(folder / "watched", True)
    return {
        "coordinator, output to a file, % of one core": 100 * plain,
        "with the live panel and an open page, % of one core": 100 * watched,
    }
