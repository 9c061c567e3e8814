"""Reading a large table, and moving a large checkpoint."""

from pathlib import Path

import numpy as np

from bench.measuring import Figures, figures_from


def table(folder: Path) -> Figures:
    numbers = np.random.default_rng(0).standard_normal((10_000, 19))
    block = "".join(",".join(f"{number:.6f}" for number in row) + f",{'ab'[int(row[0] > 0)]}\n" for row in numbers)
    loads = []
    for blocks in (100, 10):
        file = folder / "table.csv"
        file.write_text("".join(f"x{column}," for column in range(19)) + "label\n" + block * blocks)
        loads.append(figures_from("bench-table", file))
    return {
        "1,000,000 rows of 20 columns, s": loads[0]["seconds"],
        "peak memory over that of its tensors": loads[0]["memory_ratio"],
        "time for a tenth of the rows, as a share": loads[1]["seconds"] / loads[0]["seconds"],
    }


def transfer(folder: Path) -> Figures:
    found = figures_from("bench-transfer", folder)
    return {
        "384 MiB over a bare TLS stream, s": found["bare"],
        "speed to the run directory, verified and synced, as a share": found["bare"] / found["up"],
        "speed to a node's cache, verified, as a share": found["bare"] / found["down"],
        "extra memory at both ends together, MB": found["megabytes"],
    }
