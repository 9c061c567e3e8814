"""Whether TPE finds better values than a random search does."""

import os
import statistics
from pathlib import Path
from unittest.mock import patch

import numpy as np

from bench.measuring import Figures, run

SEEDS, TRIALS = 10, 40
CONFIG = f"""
task = {{ kind = "regressor", hidden = [32] }}
data.train = {{ inputs = "x.npy", targets = "y.npy" }}
data.valid = {{ inputs = "valid_x.npy", targets = "valid_y.npy" }}
train = {{ max_steps = 150, batch_size = 32 }}
checkpoint.every_steps = 150
optimizer.name = "sgd"
evaler.valid = {{}}
objective.metric = "evaler.valid/mse"
[sweep]
max_trials = {TRIALS}
[sweep.space]
"optimizer.learning_rate" = {{ log_uniform = [1e-5, 3] }}
"optimizer.params.momentum" = {{ uniform = [0.0, 0.99] }}
"optimizer.l2" = {{ log_uniform = [1e-6, 1] }}
"""


def tpe(folder: Path) -> Figures:
    generator = np.random.default_rng(0)
    for prefix in ("", "valid_"):
        x = generator.standard_normal((2000, 4), dtype=np.float32)
        np.save(folder / f"{prefix}x.npy", x)
        np.save(folder / f"{prefix}y.npy", np.sin(2 * x[:, 0]) + x[:, 1] * x[:, 2])
    (folder / "search.toml").write_text(CONFIG)

    def best(search: str, seed: int) -> float:
        sets = [f"--set=sweep.search={search}", f"--set=seed={seed}", "--slots=1"]
        ends = run(folder / "search.toml", folder / f"{search}-{seed}", *sets).events("trial_ended")
        return min(float(end["best"]["value"]) for end in ends if end["outcome"] == "completed")

    with patch.dict(os.environ, TROUPE_PYTHON=os.environ["PEER_PYTHON"]):
        steered, blind = ([best(search, seed) for seed in range(SEEDS)] for search in ("tpe", "random"))
    return {
        f"median best error of {TRIALS} trials, TPE": statistics.median(steered),
        "the same, random search": statistics.median(blind),
        f"seeds of {SEEDS} on which TPE does better": sum(
            one < other for one, other in zip(steered, blind, strict=True)
        ),
    }
