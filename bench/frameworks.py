"""An unedited script of a framework, under troupe and under plain `python`."""

import os
import shutil
import subprocess
from pathlib import Path

from bench.measuring import LONGEST_RUN_SECS, WORKLOADS, Figures
from bench.side_by_side import peer_python


def undisturbed(script: str, folder: Path) -> Figures:
    """Each side has one core, which on troupe's side the worker and the coordinator share with the script."""
    python = peer_python(modules="lightning, transformers.trainer")
    commands = {"python": [python, script], "troupe": ["troupe", "run", script, f"--set=task.python={python}"]}
    cores, sides = sorted(os.sched_getaffinity(0)), []
    for core, (side, command) in zip(cores, commands.items(), strict=False):
        (place := folder / side).mkdir()
        for name in (script, "stopwatch.py", "news.py"):
            shutil.copy(WORKLOADS / name, place)
        variables = {"STOPWATCH_FOLDER": str(folder), "STOPWATCH_SIDE": side, "OMP_NUM_THREADS": "1"}
        with (folder / f"{side}.log").open("w") as log:
            pinned = ["taskset", "--cpu-list", str(core), *command]
            sides.append(subprocess.Popen(pinned, cwd=place, env=os.environ | variables, stdout=log, stderr=log))
    if any([one.wait(LONGEST_RUN_SECS) for one in sides]):  # noqa: C419
        raise RuntimeError("".join(log.read_text()[-2000:] for log in folder.glob("*.log")))
    plain, ours = (float((folder / f"{side}.done").read_text()) for side in commands)
    return {"plain python, s": plain, "troupe, s": ours, "times as long": ours / plain}
