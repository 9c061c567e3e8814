"""Observes the steps that its worker names, and says what it has found in each."""

import contextlib
import copy
import math
import os
import struct
from collections.abc import Callable, Generator, Mapping
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from .._distributed.replicas import Replicas
from .._private_apis import pytorch
from .._protocol.control_page import LOADING
from .._protocol.frames import BlamedRow, Examine, Examined, Findings
from .._script_files.intercept import direct
from .._state.encode import is_stateful
from .._state.modules import unwrap
from .._state.tensors import Copies
from .._training.training import Training
from .batches import KeptBatch
from .blame import MOST_BLAMED, guilty_rows
from .debugger import Debugger
from .layers import Names, Norms
from .observation import Observation
from .values import fault_in

# Of the files that it writes.
_FORMAT = 1
_MOST_ROWS_LISTED = 256
# As a multiple of the step before's.
_HIGH_LOSS = 2

Logged = Mapping[str, list[float | None]]


class _Step:
    """All that is kept of one."""

    def __init__(self, order: Examine, number: int) -> None:
        self.order, self.number = order, number
        self.batches: list[KeptBatch] = []
        self.norms = Norms()
        self.loss: float | None = None
        self.began_earlier = False

    def rows(self) -> list[tuple[KeptBatch, int]]:
        return [(batch, row) for batch in self.batches for row in range(batch.size)]


class Examiner:
    _step: _Step
    _observation: Observation

    def __init__(self, training: Training, replicas: Replicas | None, send: Callable[[Examined], None]) -> None:
        self._training, self._replicas, self._send = training, replicas, send
        self._before: _Step | None = None
        self._order: Examine | None = None
        self._debugger: Debugger | None = None
        self._watching = contextlib.ExitStack()
        self._work: Generator[bool, None, None] | None = None
        self._is_under_way = self._is_busy = False
        training.show_batches_to(self._keep)

    def expect(self, order: Examine, descriptors: list[int]) -> None:
        self._order, self._debugger = order, Debugger(descriptors[0]) if descriptors else None

    def begin_step(self) -> None:
        """Once it is granted. Nothing happens unless it is expected."""
        order, self._order, training = self._order, None, self._training
        if order is None:
            return
        self._step, self._is_under_way = _Step(order, training.number + 1), True
        self._names = Names(training.state)
        self._step.began_earlier = not order["debugs"] and bool(training.state.first_non_finite())
        saved = training.save()
        self._tree, self._copies = saved.tree, Copies.of(saved.tensors)
        self._trained = [(one, saved.saver.name_of(one)) for one in training.state.parameters() if one.requires_grad]
        self._state_dicts = self._copy_state_dicts() if order["state_file"] else {}
        training.logbook.is_careful = True
        self._observation = Observation(self._names.modules, lambda: self._is_busy or bool(training.control[LOADING]))
        if not order["debugs"]:
            self._watching.enter_context(pytorch.without_compiler())
            self._watching.callback(register_optimizer_step_pre_hook(self._before_update).remove)
            self._watching.enter_context(self._observation)

    def stop_watching(self) -> None:
        self._watching.close()
        if self._debugger is not None:
            self._debugger.disarm()

    def end_step(self, logged: Logged) -> None:
        if self._is_under_way:
            self._is_under_way, self._work = False, self._conclude(logged)

    def goes_on(self) -> bool:
        """Whether the script has to make the step once more."""
        return self._work is not None and next(self._work, False)

    def on_error(self, error: BaseException) -> None:
        """A script that checks its own values raises at the very step that is wanted."""
        if not self._is_under_way:
            return
        self._is_under_way = False
        with contextlib.suppress(Exception):
            self.stop_watching()
            if self._debugger is not None:
                self._debugger.after_error(error)
            findings = self._findings({"loss": [*map(float, self._training.logbook.step_losses)]}, has_raised=True)
            self._tell(findings, is_final=False, is_bad=True)

    def _keep(self, batch: Any, indices: Any) -> None:
        if not self._is_under_way:
            return
        self._is_busy = True
        self._step.batches.append(KeptBatch(batch, indices))
        self._is_busy = False
        if self._debugger is not None:
            self._debugger.arm()

    def _before_update(self, optimizer: Optimizer, args: object, kwargs: object) -> None:
        self._is_busy = True
        for parameter in (one for group in optimizer.param_groups for one in group["params"] if one.grad is not None):
            if id(parameter) in self._names.layers:
                self._step.norms.add_gradient(self._names.layers[id(parameter)], parameter.grad)
            if value := fault_in(parameter.grad):
                self._observation.note_bad_gradient(self._names.parameters.get(id(parameter), "a parameter"), value)
        self._is_busy = False

    def _conclude(self, logged: Logged) -> Generator[bool, None, None]:
        step, findings = self._step, self._findings(logged)
        is_bad, is_high, step.began_earlier, is_settled = self._any(
            findings["fault"] in ("loss", "weights"),
            findings["fault"] == "high_loss" and step.order["is_last"],
            step.began_earlier,
            findings["blamed"] or step.order["debugs"] or not (step.batches and self._training.can_repeat),
        )
        if (is_bad or is_high) and not (is_settled or step.began_earlier):
            self._tell(findings, is_final=False, is_bad=is_bad)
            counts = self._gather(len(step.rows()))
            first = sum(counts[: self._replicas.rank if self._replicas else 0])
            guilty = yield from guilty_rows(
                sum(counts), lambda rows: self._trial({r - first for r in rows}), not is_bad
            )
            own = [row - first for row in guilty if 0 <= row - first < len(step.rows())]
            findings["blamed"], findings["rows_were_tried"] = self._described(own), not guilty
        if (is_bad or step.order["is_last"]) and not step.began_earlier:
            self._save_files(findings)
        self._tell(findings, is_final=True, is_bad=is_bad)
        self._before = step

    def _findings(self, logged: Logged, has_raised: bool = False) -> Findings:
        step, before = self._step, self._before
        step.loss, has_bad_loss = _loss_in(logged)
        spoilt = self._training.state.first_non_finite()
        for parameter, name in self._trained:
            if name is not None and id(parameter) in self._names.layers:
                step.norms.add_update(self._names.layers[id(parameter)], parameter, self._copies.read(name))
        usual = before.loss if before else None
        is_high = usual is not None and step.loss is not None and 0 < _HIGH_LOSS * usual < step.loss
        origin = self._observation.origin(has_bad_loss or has_raised) if has_bad_loss or spoilt or has_raised else None
        is_bad = has_bad_loss or bool(spoilt) or origin is not None
        holding = sorted(self._holding())[:MOST_BLAMED] if is_bad else []
        is_from_batch = bool(holding) and (origin is None or origin["kind"] == "elsewhere")
        blamed = self._described(holding if is_from_batch or has_raised or not self._training.can_repeat else [])
        if is_from_batch:
            origin = {"kind": "input", "value": blamed[0]["holds"], "operation": "", "module": "", "place": None}
        findings: Findings = {
            "rank": 0,
            "step": step.number,
            "fault": "weights"
            if spoilt and not has_bad_loss
            else "loss"
            if is_bad
            else "high_loss"
            if is_high
            else "none",
            "loss": step.loss,
            "loss_before": usual,
            "spoilt": spoilt.removeprefix("model.")[:300],
            "row_count": len(step.rows()),
            "rows": [str(index)[:100] for batch in step.batches for index in batch.indices][:_MOST_ROWS_LISTED],
            "blamed": blamed,
            "rows_were_tried": False,
            "origin": origin,
            "layers": step.norms.standing_out_against(before.norms) if before and not is_bad else [],
            "batch_file": "",
            "failure": "",
        }
        if has_raised:
            self._save_files(findings)
        return findings

    def _holding(self) -> dict[int, tuple[str, str]]:
        """For each row with a value that is not finite, that and its part. A part that always has some is fine."""
        usual = {part for batch in (self._before.batches if self._before else ()) for part in batch.faults()}
        found: dict[int, tuple[str, str]] = {}
        first = 0
        for batch in self._step.batches:
            for part, rows in batch.faults().items():
                found = {first + row: (value, part) for row, value in rows.items() if part not in usual} | found
            first += batch.size
        return found

    def _described(self, places: list[int]) -> list[BlamedRow]:
        rows, holding = self._step.rows(), self._holding() if places else {}
        described: list[BlamedRow] = []
        for place in places:
            (batch, row), (value, part) = rows[place], holding.get(place, ("", ""))
            index = str(batch.indices[row])[:100] if batch.indices else ""
            described.append({"place": place, "index": index, "holds": value, "input": part})
        return described

    def _trial(self, kept: set[int]) -> Generator[bool, None, float]:
        """All replicas give the same answer."""
        chosen, first = [], 0
        for batch in self._step.batches:
            chosen.append((batch, [row for row in range(batch.size) if first + row in kept]))
            first += batch.size
        # A batch that loses all its rows is replaced by one that is known to be, or is being tried as, fine.
        others = (self._before.batches if self._before else None) or self._step.batches
        spare = next((one for one in chosen if one[1]), (others[0], list(range(others[0].size))))
        batches = [batch.with_only(rows) if rows else spare[0].with_only(spare[1]) for batch, rows in chosen]
        if self._training.repeat(self._tree, self._copies, batches):
            yield True
        logbook = self._training.logbook
        logbook.end_step(0, 0.0, 0)
        loss, has_bad_loss = _loss_in(logbook.take().logged)
        own = math.inf if has_bad_loss or self._training.state.first_non_finite() else loss or 0.0
        bits = self._gather(struct.unpack("q", struct.pack("d", own))[0])
        return float(sum(struct.unpack("d", struct.pack("q", one))[0] for one in bits))

    def _save_files(self, findings: Findings) -> None:
        step = self._step
        contents = {
            "format": _FORMAT,
            "step": step.number,
            "batches": [batch.plain() for batch in step.batches],
            "rows": [[one if type(one) is int else str(one) for one in batch.indices] for batch in step.batches],
        }
        with direct:
            if step.order["state_file"]:
                torch.save(contents | {"state": self._state_dicts}, step.order["state_file"])
            if (file := step.order["batch_file"]) and any(one is not None for one in contents["batches"]):  # type: ignore[attr-defined]
                with contextlib.suppress(OSError, RuntimeError):
                    os.makedirs(os.path.dirname(file), exist_ok=True)
                    torch.save(contents, file)
                    findings["batch_file"] = file

    def _copy_state_dicts(self) -> dict[str, Any]:
        entries = self._training.state.entries.items()
        bare = {name: unwrap(one) if isinstance(one, torch.nn.Module) else one for name, one in entries}
        return {name: copy.deepcopy(one.state_dict()) for name, one in bare.items() if is_stateful(one)}

    def _tell(self, findings: Findings, is_final: bool, is_bad: bool) -> None:
        earlier = self._step.began_earlier
        self._send(
            {"type": "examined", "findings": findings, "began_earlier": earlier, "is_final": is_final, "is_bad": is_bad}
        )

    def _any(self, *flags: object) -> list[bool]:
        return self._replicas.any(*flags) if self._replicas else list(map(bool, flags))

    def _gather(self, number: int) -> list[int]:
        return self._replicas.gather(number) if self._replicas else [number]


def _loss_in(logged: Logged) -> tuple[float | None, bool]:
    """The step's, and whether any that it has logged is not finite."""
    losses = [one for name, values in logged.items() if name.endswith("loss") for one in values if one is not None]
    return next((one for one in logged.get("loss", ()) if one is not None), None), not all(map(math.isfinite, losses))
