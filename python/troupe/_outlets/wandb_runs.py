"""A run in Weights & Biases for each trial."""

import glob
import os
import shutil
from typing import Any

from .._base.errors import Misuse
from .._protocol.frames import Track
from .libraries import imported

_open: dict[str, Any] = {}


def track(request: Track) -> None:
    wandb = imported("wandb")
    if tuple(map(int, wandb.__version__.split(".")[:2])) < (0, 20):
        raise Misuse(f"wandb {wandb.__version__} cannot have several runs open", "upgrade it to 0.20 or later")
    if not request["id"]:
        return
    if request["id"] not in _open:
        _open[request["id"]] = _take_up(wandb, request)
    run = _open[request["id"]]
    next_step = run.step
    for row in request["rows"]:
        if row["step"] >= next_step:
            run.log({name: float(value) for name, value in row["values"].items()}, step=row["step"], commit=True)
    if request["ending"]:
        _open.pop(request["id"]).finish(exit_code=int(request["ending"] == "failed"))


def _take_up(wandb: Any, request: Track) -> Any:
    entity, _, project = request["place"].rpartition("/")
    # A run that is offline cannot be resumed, so it is written again from its start.
    for earlier in glob.glob(f"{glob.escape(request['folder'])}/wandb/offline-run-*-{request['id']}"):
        shutil.rmtree(earlier)
    os.makedirs(request["folder"], exist_ok=True)
    # What it would record by itself is of this process, and not of the trainer.
    quiet = {"console": "off", "silent": True, "x_disable_stats": True, "x_disable_meta": True, "save_code": False}
    return wandb.init(
        entity=entity or None,
        project=project,
        id=request["id"],
        name=request["name"],
        group=request["group"],
        config=request["params"],
        dir=request["folder"],
        resume="allow",
        reinit="create_new",
        allow_val_change=True,
        settings=wandb.Settings(**quiet),
    )
