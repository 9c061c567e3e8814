"""What a store costs, against the tests' S3 server on this machine."""

import contextlib
import importlib
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from bench.measuring import ROOT, WORKLOADS, Figures, run


@contextlib.contextmanager
def served(folder: Path) -> Iterator[Any]:
    sys.path.append(str(ROOT / "tests/end_to_end"))
    (folder / "server").mkdir()
    bucket = importlib.import_module("bucket").Bucket(folder / "server")
    # The tests have the client give up at once.
    del bucket.variables["AWS_MAX_ATTEMPTS"]
    try:
        with mock.patch.dict(os.environ, bucket.variables):
            yield bucket
    finally:
        bucket.close()


def cost(folder: Path) -> Figures:
    """Both run at once, each on one core, which its evaler and its uploads share. The server has none of its own."""
    sets = ["--set=train.threads=1", "--set=train.max_steps=10000", "--set=checkpoint.every_steps=1000"]

    def rate(core: int, store: list[str]) -> float:
        os.sched_setaffinity(0, {core})
        return run(WORKLOADS / "mlp.toml", folder / str(core), *sets, *store).steps_per_second()

    with served(folder), ThreadPoolExecutor() as pool:
        without, stored = pool.map(rate, sorted(os.sched_getaffinity(0)), [[], ["--store=s3://runs/one"]])
    return {"without a store, steps/s": without, "with one, steps/s": stored, "times as long": without / stored}


def upload(folder: Path) -> Figures:
    """A finished run with a checkpoint and an export of 384 MiB each, from the claim to the command's exit."""
    for name in "xy":
        np.save(folder / f"{name}.npy", np.random.default_rng(0).random((8, 2048), np.float32))
    (config := folder / "stall.toml").write_bytes((WORKLOADS / "stall.toml").read_bytes())
    run(config, folder / "run", "--set=train.max_steps=1")
    files = [str(one) for one in (folder / "run/trials").rglob("*.safetensors")]
    with served(folder) as bucket:
        # Four requests at a time, as troupe makes. With its default of 20, this server fails some.
        put = f"files.put({files}, [f'runs/alone/{{number}}' for number in range({len(files)})], max_concurrency=2)"
        timed = f"import time; start = time.time(); {put}; print(files.du('runs/alone') / (time.time() - start))"
        before = float(bucket.call(timed))
        done = run(config, folder / "run", "--set=train.max_steps=1", "--store=s3://runs/one")
        secs = done.started + done.seconds - done.events("run_started")[-1]["time"]
        ours, alone = float(bucket.call("print(files.du('runs/one'))")) / secs, max(before, float(bucket.call(timed)))
    return {"troupe, MB/s": ours / 1e6, "s3fs alone, MB/s": alone / 1e6, "as a share of that": ours / alone}
