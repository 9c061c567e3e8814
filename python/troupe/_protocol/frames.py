"""Every frame that Python sends or receives. docs/development/script-protocol.md says what each means.

The C++ has a struct for each, and tests/frames.json holds the two together.
A `float` that is not finite travels as text.
"""

from typing import Any, Literal, TypedDict

from .._base.errors import FailureKind
from .._base.host import InexactCause

Metrics = dict[str, float]

# A program of the package, to the C++ that has started it


class Started(TypedDict):
    type: Literal["started"]


class Unusable(TypedDict):
    type: Literal["unusable"]
    text: str
    was_killed: bool


# The fork server, and a job's keeper


class Serve(TypedDict):
    type: Literal["serve"]


class Fork(TypedDict):
    type: Literal["fork"]
    env: dict[str, str]


class Forked(TypedDict):
    type: Literal["forked"]
    pid: int
    keeper: int


class Exited(TypedDict):
    type: Literal["exited"]
    code: int


# The search


class TriedPoint(TypedDict):
    values: dict[str, Any]
    running: bool
    result: float | None


class Search(TypedDict):
    type: Literal["search"]
    seed: int
    maximise: bool
    space: dict[str, Any]
    tried: list[TriedPoint]


class Chosen(TypedDict):
    type: Literal["chosen"]
    values: dict[str, Any]


# A store, notices and trackers


class StoreCall(TypedDict):
    type: Literal["store_call"]
    verb: Literal["put", "create", "get", "list", "remove"]
    url: str
    key: str


class Notify(TypedDict):
    type: Literal["notify"]
    url: str
    title: str
    body: str
    is_bad: bool


class TrackedRow(TypedDict):
    step: int
    time: float
    values: Metrics


class Track(TypedDict):
    type: Literal["track"]
    tracker: Literal["mlflow", "wandb"]
    place: str
    id: str
    group: str
    name: str
    folder: str
    params: dict[str, str]
    rows: list[TrackedRow]
    ending: Literal["", "finished", "failed", "stopped"]


class OutletDone(TypedDict):
    type: Literal["outlet_done"]
    found: bool
    names: list[str]


# From a worker to its job


class Address(TypedDict):
    host: str
    port: int


class Start(TypedDict):
    type: Literal["start"]
    job: str
    inspecting: bool
    trial: int
    rank: int
    replicas: int
    store: Address | None
    is_main: bool
    id: str
    dir: str
    rights: Literal["all", "once_restored", "new_files", "once_scoring", "none"]
    scratch: str
    logs: str
    mirror: str
    false_flags: list[str]
    swept_flags: list[str]
    file: str
    module: str
    args: list[str]
    directory: str
    seed: int
    threads: int
    deterministic: bool
    strict_kernels: bool
    hang_timeout_secs: float
    has_siblings: bool
    has_store: bool
    validates_beside: bool
    code_root: str
    code_copy: str
    fork_step: int | None
    max_steps: int | None
    max_epochs: float | None
    checkpoint_every: int | None
    knows_early: bool
    before_early: dict[str, str | None]


class Run(TypedDict):
    type: Literal["run"]
    until: int
    next_batch: int | None
    rate_scale: float
    alarm_above: float
    careful: bool
    may_spin: bool


class Examine(TypedDict):
    type: Literal["examine"]
    is_last: bool
    batch_file: str
    state_file: str
    debugs: bool


class Foresee(TypedDict):
    type: Literal["foresee"]
    file: str


class Capture(TypedDict):
    type: Literal["capture"]


class Restore(TypedDict):
    type: Literal["restore"]
    file: str
    resumed: bool


class Hold(TypedDict):
    type: Literal["hold"]


class RestoreHeld(TypedDict):
    type: Literal["restore_held"]
    description: str


class Score(TypedDict):
    type: Literal["score"]
    job: str
    file: str
    lacks_optimizers: bool


class Finish(TypedDict):
    type: Literal["finish"]
    file: str
    best: str
    results: dict[str, Metrics]
    is_behind: bool


class Result(TypedDict):
    type: Literal["result"]
    metrics: Metrics


class Refused(TypedDict):
    type: Literal["refused"]
    text: str
    fix: str


# From a job to its worker


class Store(TypedDict):
    type: Literal["store"]
    port: int


class Objective(TypedDict):
    job: str
    metric: str
    maximise: bool


class Ready(TypedDict):
    type: Literal["ready"]
    scorers: list[str]
    last_step: int | None
    checkpoint_every: int | None
    has_epochs: bool
    data_length: int | None
    exact: bool
    state: dict[str, str]
    parameters: int
    checkpoint_bytes: int
    export_bytes: int
    imported: list[str]
    import_folders: list[str]
    packages: dict[str, str]
    platform: str
    rates: dict[str, float]
    settings: dict[str, str]
    own_last_step: int | None
    seed: str
    framework: str
    why_only_watched: str
    reporters: list[str]
    objective: Objective | None
    threads: int | None
    snapshot_bytes: int
    follower_bytes: int
    never_finite: list[str]
    loader_workers: int | None


class StepsMade(TypedDict):
    first: int
    next_batches: list[int]
    logged: dict[str, list[float | None]]
    epoch: int
    learning_rates: list[float]
    digests: list[int]
    last: bool
    wants_checkpoint: bool
    last_step: int | None
    non_finite: str
    dwell: dict[str, int]
    data_secs: float
    gpu_use: float | None
    gpu_bytes: int | None


class Steps(StepsMade):
    type: Literal["steps"]


class CodePlace(TypedDict):
    file: str
    line: int
    function: str
    text: str


class BlamedRow(TypedDict):
    place: int
    index: str
    holds: str
    input: str


class Origin(TypedDict):
    kind: Literal["input", "output", "gradient", "elsewhere"]
    value: str
    operation: str
    module: str
    place: CodePlace | None


class LayerChange(TypedDict):
    name: str
    gradient: float
    update: float


class Findings(TypedDict):
    rank: int
    step: int
    fault: Literal["none", "high_loss", "loss", "weights"]
    loss: float | None
    loss_before: float | None
    spoilt: str
    row_count: int
    rows: list[str]
    blamed: list[BlamedRow]
    rows_were_tried: bool
    origin: Origin | None
    layers: list[LayerChange]
    batch_file: str
    failure: str


class Examined(TypedDict):
    type: Literal["examined"]
    findings: Findings
    began_earlier: bool
    is_final: bool
    is_bad: bool


class Foreseen(TypedDict):
    type: Literal["foreseen"]
    fault: str


class Captured(TypedDict):
    type: Literal["captured"]
    tensors: list[list[Any]]
    state: str
    exports: str
    frozen: list[list[str]]
    parameters: list[str] | None
    as_in_leader: list[str]
    export_files: dict[str, str]
    results: dict[str, Metrics]


class Restored(TypedDict):
    type: Literal["restored"]
    last_step: int | None


class Held(TypedDict):
    type: Literal["held"]
    description: str


class Rows(TypedDict):
    type: Literal["rows"]
    lines: str


class Scored(TypedDict):
    type: Literal["scored"]
    metrics: Metrics
    examples: int


class Inexact(TypedDict):
    type: Literal["inexact"]
    job: str
    cause: InexactCause
    step: int
    name: str
    text: str
    fix: str


class Finished(TypedDict):
    type: Literal["finished"]
    output: str


class Warned(TypedDict):
    type: Literal["warning"]
    text: str


class Status(TypedDict):
    type: Literal["status"]
    text: str


class Used(TypedDict):
    type: Literal["used"]
    read: dict[str, int]
    written: list[str]


class WantResult(TypedDict):
    type: Literal["want_result"]
    job: str
    step: int


class WantOptimizers(TypedDict):
    type: Literal["want_optimizers"]


class Failed(TypedDict):
    type: Literal["failed"]
    kind: FailureKind
    text: str
    steps: StepsMade | None
    step: int
    next_batch: int
    non_finite: str
    loss: float | None
    output: str
    early_variables: dict[str, str] | None
    devices: int | None
    kernel: str


Command = Start | Run | Examine | Foresee | Capture | Restore | Hold | RestoreHeld | Score | Finish
Received = Command | Result | Refused | Serve | Fork | Search | StoreCall | Notify | Track
Answer = Ready | Steps | Examined | Foreseen | Captured | Restored | Held | Rows | Scored | WantOptimizers | Finished
News = Store | Warned | Inexact | Status | Used | WantResult | Failed
Sent = Answer | News | Started | Unusable | Forked | Exited | Chosen | OutletDone
