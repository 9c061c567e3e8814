"""A run in MLflow for each trial."""

import functools
import os
import re
from dataclasses import dataclass
from typing import Any

from .._protocol.frames import Track
from .libraries import imported

_STATUSES = {"finished": "FINISHED", "failed": "FAILED", "stopped": "KILLED"}
_MOST_METRICS, _MOST_PARAMS = 1000, 100


@dataclass
class _Run:
    id: str
    # For each metric.
    last_steps: dict[str, int]


_open: dict[str, _Run] = {}


def track(request: Track) -> None:
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    # The coordinator tries again itself.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
    entities = imported("mlflow").entities
    if not request["id"]:
        return
    client = _client(request["place"])
    # If this fails, it is asked anew what it has.
    run = _open.pop(request["id"], None) or _take_up(client, request)
    metrics = [
        entities.Metric(_key(name), float(value), int(1000 * row["time"]), row["step"])
        for row in request["rows"]
        for name, value in row["values"].items()
        if row["step"] > run.last_steps.get(_key(name), -1)
    ]
    for first in range(0, len(metrics), _MOST_METRICS):
        client.log_batch(run.id, metrics[first : first + _MOST_METRICS], synchronous=True)
    if request["ending"]:
        client.set_terminated(run.id, _STATUSES[request["ending"]])
    else:
        _open[request["id"]] = run


@functools.cache
def _client(uri: str) -> Any:
    return imported("mlflow").MlflowClient(uri)


def _take_up(client: Any, request: Track) -> _Run:
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or request["group"]
    known = client.get_experiment_by_name(name)
    experiment = known.experiment_id if known else client.create_experiment(name)
    found = client.search_runs([experiment], f"tags.`troupe.id` = '{request['id']}'")
    run = found[0] if found else client.create_run(experiment, None, {"troupe.id": request["id"]}, request["name"])
    number, param = run.info.run_id, imported("mlflow").entities.Param
    client.update_run(number, "RUNNING")
    # One that it has cannot be changed.
    params = {_key(name): text for name, text in request["params"].items()}
    new = [param(key, text) for key, text in params.items() if key not in run.data.params]
    for first in range(0, len(new), _MOST_PARAMS):
        client.log_batch(number, params=new[first : first + _MOST_PARAMS], synchronous=True)
    histories = {key: client.get_metric_history(number, key) for key in run.data.metrics}
    return _Run(number, {key: max(one.step for one in history) for key, history in histories.items()})


def _key(name: str) -> str:
    """MLflow takes few signs, and a name has to be a plain relative path."""
    parts = re.sub(r"[^\w\-. /]", "_", name)[:250].split("/")
    return "/".join(re.sub(r"^\.*$|^\.\.", "_", part) for part in parts)
