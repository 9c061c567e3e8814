"""The built-in models, against the same in the last release."""

import os
import subprocess
from pathlib import Path

from bench.measuring import ROOT, WORKLOADS, Figures, output_of, seconds_for

RELEASE = "ea4ea20"


def _released_troupe() -> Path:
    """It is built once, in an environment of its own, unless RELEASED_TROUPE names it."""
    source = ROOT / ".deps/released"
    troupe = Path(os.environ.get("RELEASED_TROUPE", source / "build/bin/troupe"))
    if not troupe.exists():
        source.mkdir(exist_ok=True)
        output_of("git", "archive", f"--output={source}/source.tar", RELEASE)
        output_of("tar", "-xf", source / "source.tar", "-C", source)
        path = os.pathsep.join(one for one in os.get_exec_path() if not one.startswith(str(ROOT)))
        outside = {name: value for name, value in os.environ.items() if str(ROOT) not in value} | {"PATH": path}
        subprocess.run([source / "dev", "build", "troupe", "troupe-worker"], env=outside, check=True)
    return troupe


def built_in(folder: Path) -> Figures:
    """The release runs before and after, so that a drift of the machine's speed counts for neither."""
    released = _released_troupe()
    figures: Figures = {}
    for model in ("mlp", "cnn"):
        secs = [
            seconds_for(troupe, "run", WORKLOADS / f"{model}.toml", "--dir", folder / f"{model}-{turn}")
            for turn, troupe in enumerate((released, "troupe", "troupe", released))
        ]
        then, now = (secs[0] + secs[3]) / 2, (secs[1] + secs[2]) / 2
        figures |= {f"{model}, s": now, f"{model} at {RELEASE}, s": then, f"{model}, times as long": now / then}
    return figures
