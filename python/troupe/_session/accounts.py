"""What a job tells its worker when it has reached its loop, and when it fails."""

import contextlib

from torch.utils.data import DataLoader

from .._base.errors import Failure, Misuse, NeedsNewProcess, shortened
from .._base.project_files import import_folders, own_imports, package_versions
from .._carry.carrier import Carrier
from .._determinism import kernels
from .._protocol.frames import Failed, Ready, Start
from .._state.state import Saved
from .._training.limits import Limits, Request
from .._training.recorded import RecordedTraining
from .._training.training import FIRST, Training
from .memory import snapshot_sizes

_MOST_NAMED = 20


def ready(training: Training, saved: Saved, own_request: Request, seed: int, start: Start) -> Ready:
    """`own_request` is the script's, without the config's limits."""
    limits, sizes, own_last_step = training.limits, saved.whole_bytes(), None
    framework = training.framework if isinstance(training, RecordedTraining) else None
    is_first = training.phase == FIRST
    is_inspecting = start["inspecting"] and is_first
    # The config may override limits that make no sense.
    with contextlib.suppress(Misuse):
        own_last_step = framework.last_step if framework else Limits(own_request, training.data_length).last_step
    objective = framework.objective if framework else None
    if not is_first and (judge := next(iter(training.scorers), None)):
        objective = {"job": judge, "metric": "loss", "maximise": False}
    reporters = [] if is_first else list(training.scorers)
    if framework and framework.validate is None:
        reporters = [framework.objective["job"]]
    whole_bytes, follower_bytes = snapshot_sizes(training.state, saved, start["replicas"])
    return {
        "type": "ready",
        "framework": framework.name if framework else "",
        "why_only_watched": framework.why_only_watched if framework else "",
        "reporters": reporters,
        "objective": objective,
        "threads": framework.threads if framework else None,
        "snapshot_bytes": whole_bytes,
        "follower_bytes": follower_bytes,
        "never_finite": sorted(training.state.never_finite),
        "loader_workers": next((one.num_workers for one in training.loaders() if isinstance(one, DataLoader)), None),
        "scorers": list(training.scorers) if is_first else [],
        "last_step": limits.last_step,
        "own_last_step": own_last_step,
        "checkpoint_every": limits.checkpoint_every if is_first else None,
        "has_epochs": own_request.data is not None,
        "data_length": training.data_length,
        "exact": own_request.exact,
        "state": training.state.description,
        "parameters": training.state.count_parameters(),
        "checkpoint_bytes": sum(sizes.values()),
        "export_bytes": sum(sizes[name] for names in saved.exports.values() for name in names.values()),
        "imported": own_imports(),
        "seed": str(seed),
        "rates": training.first_values.rates(),
        "platform": kernels.describe_platform(),
        "settings": training.first_values.settings() if is_inspecting else {},
        "import_folders": import_folders() if is_inspecting else [],
        "packages": package_versions() if is_inspecting else {},
    }


def of_restore(carrier: Carrier) -> str:
    """To go before an error in the first step after a restore, which may have left the script half set up."""
    if not (carrier.carried_names or carrier.losses):
        return ""
    carried, lost = (
        ", ".join(names[:_MOST_NAMED]) or "nothing"
        for names in (carrier.carried_names, [one.name for one in carrier.losses])
    )
    return f"In the first step after a restore. Carried outside `state`: {carried}. Not restored: {lost}.\n"


def failed(failure: Failure, training: Training | None = None, output: str = "") -> Failed:
    """With as much of a training that is under way as can still be read. After a device-side assert, little can."""
    terms = failure if isinstance(failure, NeedsNewProcess) else NeedsNewProcess("")
    frame: Failed = {
        "type": "failed",
        "kind": failure.kind,
        "text": shortened(str(failure)),
        "steps": None,
        "step": 0,
        "next_batch": 0,
        "non_finite": "",
        "loss": None,
        "output": output,
        "early_variables": terms.early_variables,
        "devices": terms.devices,
        "kernel": terms.kernel,
    }
    if training is None:
        return frame
    frame["step"], frame["next_batch"] = training.number + 1 if training.is_in_step else 0, training.behind_after_step()
    if training.is_unread_anywhere:
        # Another replica may have had an earlier bad step. The next attempt checks each one, and finds out.
        return frame
    with contextlib.suppress(Exception):
        # A second loss of the step under way is in no other field.
        pending = training.logbook.first_non_finite(only_under_way=True)
        frame["steps"], frame["loss"] = training.report(is_whole=False)
        if failure.kind in ("error", "needs_new_process") and not terms.kernel:
            frame["non_finite"] = training.state.first_non_finite() or pending
    return frame
