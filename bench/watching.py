"""What the views cost."""

import contextlib
import ctypes
import itertools
import json
import os
import pty
import re
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import BinaryIO

from bench.measuring import WORKLOADS, Figures, cpu_seconds, endless_run, run, seconds_for
from tools.browser import LOCAL, Browser


def lengthen(directory: Path, events: int) -> None:
    """Makes the first 250 steps of a run's journal repeat, with their checkpoint and result, until the run's end."""
    xxh3 = ctypes.CDLL(str(Path(sys.prefix) / "lib" / "libxxhash.so.0")).XXH3_64bits
    xxh3.restype, xxh3.argtypes = ctypes.c_uint64, [ctypes.c_char_p, ctypes.c_size_t]
    file = directory / "events.jsonl"
    real = [json.loads(line) for line in file.read_text().splitlines()]
    names = ("progress", "checkpoint_saved", "eval_started", "eval_done", "checkpoint_removed")
    period = [event for event in real if event["event"] in names and 0 < event["step"] <= 250]
    opening = real[: next(index for index, event in enumerate(real) if event["event"] == "progress")]
    turns = (
        {**event, "step": event["step"] + 250 * turn, "time": event["time"] + turn}
        for turn in itertools.count()
        for event in period
    )
    ending = [{**event, "time": event["time"] + events} for event in real if event["event"].endswith("_ended")]
    with file.open("wb") as out:
        for seq, event in enumerate(itertools.chain(opening, itertools.islice(turns, events), ending), start=1):
            fields = {key: value for key, value in {**event, "seq": seq}.items() if key != "check"}
            covered = json.dumps(fields, separators=(",", ":")).encode()[:-1]
            out.write(b'%s,"check":"%08x"}\n' % (covered, xxh3(covered, len(covered)) >> 32))


def long_run(directory: Path) -> Path:
    run(WORKLOADS / "mlp.toml", directory, "--set=train.max_steps=1250")
    lengthen(directory, 1_000_000)
    return directory


def long_journal(folder: Path) -> Figures:
    directory = long_run(folder / "run")
    status = seconds_for("troupe", "status", directory)
    with Browser() as browser:
        start = time.perf_counter()
        with subprocess.Popen(
            ["troupe", "dashboard", directory], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as server:
            assert server.stdout is not None
            try:
                browser.open(server.stdout.readline().decode().strip())
                browser.until("!!document.querySelector('#charts canvas')")
                drawn = time.perf_counter() - start
            finally:
                server.terminate()
    return {"1,000,000 events: troupe status, s": status, "troupe dashboard typed to charts drawn, s": drawn}


def many_long_runs(folder: Path) -> Figures:
    """The runs' files are links to those of one, which spares the disk. Its command is repeated, for its digest."""
    original = long_run(folder / "original")
    run(WORKLOADS / "mlp.toml", original, "--set=train.max_steps=1250")
    for number in range(200):
        (copy := folder / "runs" / str(number)).mkdir(parents=True)
        for name in ("config.toml", "events.jsonl", "digest.json"):
            (copy / name).hardlink_to(original / name)
    command = ["env", f"XDG_CACHE_HOME={folder / 'cache'}", "troupe", "list", folder / "runs"]
    return {
        "troupe list of 200 runs of 1,000,000 events, s": seconds_for(*command),
        "the second time, s": seconds_for(*command),
    }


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
