"""The loop of a job: it obeys the worker, one command at a time."""

import contextlib
import json
import mmap
import os
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NoReturn

import torch

from . import _early_variables, _failures, _kernels, _scorers
from ._checkpoint_files import CheckpointFiles
from ._ending import OutputTail
from ._environment import import_folders, own_imports, package_versions
from ._feed import NeedsNewProcess
from ._files import intercept
from ._files.job_files import JobFiles
from ._flags import Flags
from ._frames import Frame, Link, finite_json, flush_output
from ._limits import Limits, Request
from ._loop import Results
from ._misuse import Misuse, in_child_process, left_early
from ._replicas import Replicas, is_lost_peer
from ._scoring import score
from ._snapshot import Snapshot
from ._state import Saved
from ._step import Step
from ._training import Training

_CONTROL_BYTES = 4096
# With the largest row after it, this is still under 1 MiB even if JSON escapes every byte.
_ROWS_BYTES = 64 << 10


class Supervised:
    def __init__(self, link: Link, start: Frame, control: int, snapshot: int) -> None:
        self._link = link
        self._start = start
        self._pid = os.getpid()
        self.control = memoryview(mmap.mmap(control, _CONTROL_BYTES)).cast("q")
        self._snapshot = Snapshot(snapshot, self.warn)
        self._files = JobFiles(start["directory"], start["dir"], start["scratch"], start["mirror"])
        self._flags = Flags(start["false_flags"], start["swept_flags"], start["args"])
        self._stop_watching_variables: Callable[[], None] = lambda: None
        self._training: Training | None = None
        self._replicas: Replicas | None = None
        # The ranks that an inspection forks share its link, and speak only to say why they failed.
        self._is_mute = start["inspecting"] and start["rank"] > 0
        self._first_output = os.dup(1)
        self._finish: Frame = {}
        self._output: OutputTail | None = None
        self.has_begun = self.has_ended = False
        os.register_at_fork(after_in_child=self._note_fork)

    @property
    def is_forked(self) -> bool:
        return os.getpid() != self._pid

    def meet_replicas(self, store: Any) -> None:
        rank, count = self._start["rank"], self._start["replicas"]
        self._replicas = Replicas(store, rank, count, self.control, lambda text: self.fail("lost_peer", text))

    def watch_top(self, early_variables: dict[str, str]) -> None:
        """Call it just before the script."""
        start, files = self._start, self._files
        files.read_pinned(start["code_root"], start["code_copy"])
        if start["rights"] != "all":
            files.protect_existing(may_create=start["rights"] != "once_scoring")
        if start["logs"]:
            files.keep_logs(start["logs"], start["rank"], self.warn)
        intercept.hand_to(files)
        if not start["knows_early"]:
            self._stop_watching_variables = _early_variables.watch(early_variables, self._start_again_with)

    def loop(self, request: Request, caller: FrameType) -> Iterator[tuple[Step, Any]]:
        try:
            training = self._begin(request, caller)
            while (command := self._next_command())["type"] != "finish":
                if command["type"] == "run":
                    yield from self._run(training, command)
                else:
                    self._obey(training, command)
            self._restore(training, command["file"], is_resumed=True)
            training.end()
        except Misuse as mistake:
            self.refuse(mistake)
        except NeedsNewProcess:
            self.fail(
                "error", "the data is an iterator, which only a new process can take back", needs_new_process=True
            )
        self._finish, self._output, self.has_ended = command, OutputTail(), True

    def left_early(self) -> None:
        self.refuse(left_early())

    def load(self, which: str) -> Results | None:
        path = self._finish["best" if which == "best" else "file"]
        if not path:
            return None
        assert self._training is not None
        with self._checkpoint(path) as files:
            self._training.state.restore_modules(files.tree, files)
        return {job: _numbers(metrics) for job, metrics in self._finish["results"].items()} if which == "best" else {}

    def warn(self, text: str) -> None:
        if not (self.is_forked or self._is_mute):
            self._link.send("warning", text=_failures.shortened(text))

    def status(self, text: str) -> None:
        self._link.send("status", text=text)

    def result(self, job: str, step: int) -> dict[str, float]:
        if self.is_forked:
            self.refuse(in_child_process())
        self._link.send("want_result", job=job, step=step)
        answer = self._receive()
        if answer["type"] != "result":
            self.fail("misuse", answer["text"])
        return _numbers(answer["metrics"])

    def refuse(self, mistake: Misuse) -> NoReturn:
        self.fail("misuse", str(mistake))

    def fail(self, kind: str, text: str, **more: Any) -> NoReturn:
        fields = {"steps": None, "step": 0, "next_batch": 0, "non_finite": "", "loss": None, **more}
        if kind == "error" and self._replicas and is_lost_peer(text):
            kind = "lost_peer"
        if kind == "error" and self._start["rights"] == "once_scoring" and self._files.overlay.is_used:
            text += f"\nthe files that this job made above the loop are in {self._start['scratch']}, where only Python"
            text += " finds them under their own names; make them only `if troupe.job.is_main`"
        if self._training is not None and self._start["job"] == "trainer" and not (self.has_ended or self.is_forked):
            fields.update(_account_of(self._training, looks_for_nan=kind == "error"))
        if self._output is not None and not self.is_forked:
            fields["output"] = self._output.stop()
        self._link.send("failed", kind=kind, text=_failures.shortened(text), **finite_json(fields))
        os._exit(2 if kind == "misuse" else 1)

    def non_finite(self) -> str:
        """The name of what has gone bad in a loop that is under way, if anything has."""
        with contextlib.suppress(Exception):
            if self._training is not None and self._training.is_in_step:
                return self._training.state.first_non_finite() or self._training.logbook.first_non_finite()
        return ""

    def finish(self) -> NoReturn:
        assert self._output is not None
        self._link.send("finished", output=self._output.stop())
        if self._replicas:
            # The others may yet need its store and its connections.
            self._next_command()
        os._exit(0)

    def _begin(self, request: Request, caller: FrameType) -> Training:
        if self.is_forked:
            raise in_child_process()
        if self.has_begun:
            fix = "keep one loop, and choose the phase by step.number; to score a checkpoint, define a @troupe.evaler"
            raise Misuse(f"the script has a second loop over troupe.steps, at {_place(caller)}", fix)
        self.has_begun = _scorers.is_too_late = True
        self._stop_watching_variables()
        self._flags.check_all_seen()
        start, own_request, seed = self._start, request, torch.initial_seed()
        if start["deterministic"]:
            _kernels.make_deterministic(self.warn)
        request = request.overridden(start["max_steps"], start["max_epochs"], start["checkpoint_every"])
        training = self._training = Training(request, _scorers.defined, self, caller, self._replicas)
        if self._is_mute:
            threading.Event().wait()
        saved, limits = training.save(), training.limits
        sizes = saved.whole_bytes()
        if start["job"] == "trainer" and not start["inspecting"]:
            self._snapshot.reserve(saved.tensors)
        if start["rights"] == "once_scoring":
            self._files.overlay.stop_hiding()
        with intercept.direct:
            if start["inspecting"]:
                self._files.inputs.note_files_in_use()
            self._files.inputs.report_to(lambda read, written: self._link.send("used", read=read, written=written))
            inspected = _of_inspection(own_request, training) if start["inspecting"] else {}
        self._link.send(
            "ready",
            scorers=list(training.scorers),
            last_step=limits.last_step,
            steps_per_epoch=limits.steps_per_epoch,
            checkpoint_every=limits.checkpoint_every,
            checkpoint_at_epochs=limits.at_epochs,
            data_length=training.feed.length,
            exact=request.exact,
            state=training.state.description,
            parameters=training.state.count_parameters(),
            checkpoint_bytes=sum(sizes.values()),
            export_bytes=sum(sizes[name] for names in saved.exports.values() for name in names.values()),
            imported=own_imports(),
            seed=str(seed),
            rates=training.first_values.rates(),
            platform=_kernels.describe_platform(),
            **inspected,
        )
        return training

    def _start_again_with(self, early_variables: dict[str, str]) -> NoReturn:
        text = f"the script sets {', '.join(early_variables) or 'no variable'} above `import torch`"
        self.fail("error", text, needs_new_process=True, early_variables=early_variables)

    def _go_on_as_trainer(self, training: Training, start: Frame) -> None:
        """After an inspection. The trainer's log has come with the frame."""
        (log,) = self._link.descriptors
        flush_output()
        for descriptor in (1, 2):
            if os.path.sameopenfile(descriptor, self._first_output):
                os.dup2(log, descriptor)
        os.close(log)
        self._start.update(start)
        self._files.read_pinned(start["code_root"], start["code_copy"])
        self._snapshot.reserve(training.save().tensors)

    def _step_under_way(self) -> int:
        """Between two steps it is the last, and after the loop one more."""
        training = self._training
        return training.number + (training.is_in_step or self.has_ended) if training else 0

    def _run(self, training: Training, command: Frame) -> Iterator[tuple[Step, Any]]:
        self._files.begin_training(self._step_under_way)
        training.logbook.alarm_above = float("inf" if command["alarm_above"] is None else command["alarm_above"])
        training.logbook.is_careful = command["careful"]
        training.rate_scale.set(command["rate_scale"])
        is_first = not training.checks.has_seen_step
        if self._replicas:
            self._replicas.start_sampling()
        yield from training.run(command["until"], command["next_batch"])
        report = training.report()
        if self._replicas:
            report["dwell"] = self._replicas.take_samples()
        del report["loss"]
        if is_first:
            # The optimizers have their state by now.
            self._snapshot.reserve(training.save().tensors)
        self._link.send("steps", **finite_json(report))

    def _obey(self, training: Training, command: Frame) -> None:
        kind = command["type"]
        if kind == "capture":
            self._capture(training)
        elif kind == "start":
            self._go_on_as_trainer(training, command)
        elif kind == "foresee":
            with self._checkpoint(command["file"]) as files:
                self._link.send("foreseen", fault=training.foresee(files.tree, files))
        elif kind == "restore":
            self._restore(training, command["file"], command["resumed"])
            self._link.send("restored", last_step=training.limits.last_step)
        elif kind == "hold":
            self._link.send("held", description=self._hold(training) if training.can_be_held() else None)
        elif kind == "restore_held":
            tree, layout, owes_leaks = json.loads(command["description"])
            training.restore(tree, self._snapshot.read(layout), is_resumed=True)
            self._files.restore(training.number, tree.get("files", {}), self._step_under_way)
            training.checks.owes_leaks = owes_leaks
            self._link.send("restored", last_step=training.limits.last_step)
        elif kind == "score":
            self._score(training, command["job"], command["file"])
        elif kind == "leaks":
            self._link.send("leaks", found=training.checks.leaks.find(with_new=True))
        else:
            self.fail("error", f"the worker sent the command `{kind}`, which this version of the package does not know")

    def _capture(self, training: Training) -> None:
        self._files.begin_training(self._step_under_way)
        training.check_checkpoint()
        saved = self._save(training, is_durable=True)
        with self._snapshot.writing(saved.tensors) as layout:
            state, exports = _as_text(saved.tree), _as_text(saved.exports)
            frozen = training.state.frozen(saved)
            if shards := saved.saver.shards:
                layout = [[*entry, *shards.get(entry[0], ())] for entry in layout]
        parameters = training.state.parameter_names(saved) if self._replicas else None
        self._link.send("captured", tensors=layout, state=state, exports=exports, frozen=frozen, parameters=parameters)

    def _save(self, training: Training, is_durable: bool) -> Saved:
        saved = training.save()
        if lengths := self._files.lengths(is_durable):
            saved.tree["files"] = lengths
        return saved

    def _hold(self, training: Training) -> str:
        saved = self._save(training, is_durable=False)
        with self._snapshot.writing(saved.tensors) as layout:
            return _as_text([saved.tree, layout, training.checks.owes_leaks])

    def _checkpoint(self, path: str) -> "contextlib.closing[CheckpointFiles]":
        return contextlib.closing(CheckpointFiles(path, self._start["rank"]))

    def _restore(self, training: Training, path: str, is_resumed: bool) -> None:
        with self._checkpoint(path) as files:
            training.restore(files.tree, files, is_resumed, self._start["fork_step"])
            if is_resumed:
                self._files.restore(training.number, files.tree.get("files", {}), self._step_under_way)

    def _score(self, training: Training, job: str, path: str) -> None:
        if job not in training.scorers:
            raise Misuse(f"the script did not define {job} in this job", "define it whatever troupe.job says")
        lines: list[str] = []
        size = 0

        def send_rows() -> None:
            nonlocal size
            if lines:
                self._link.send("rows", lines="".join(lines), count=len(lines))
            lines.clear()
            size = 0

        def on_row(line: str) -> None:
            nonlocal size
            lines.append(f"{line}\n")
            size += len(line.encode())
            if size >= _ROWS_BYTES:
                send_rows()

        try:
            with self._checkpoint(path) as files:
                sink = None if self._start["rank"] else on_row
                metrics, rows = score(training.scorers[job], training.state, files.tree, files, sink)
        except Misuse:
            raise
        except (Exception, SystemExit) as error:
            if mistake := _failures.shared_memory_mistake(error):
                raise mistake from None
            fix = f"mend {job}, and go on with --accept-changes; under plain `python` it runs inline, for pdb"
            self._training = None
            self.fail("error", f"{_failures.describe(error)}\n{job} raised this\n  fix: {fix}")
        self._files.note_scored(training.number)
        send_rows()
        self._link.send("scored", metrics=finite_json(metrics), examples=rows)

    def _next_command(self) -> Frame:
        if self._replicas:
            self._replicas.mark()
        return self._receive()

    def _receive(self) -> Frame:
        frame = self._link.receive()
        if frame is None:
            flush_output()
            os._exit(1)
        return frame

    def _note_fork(self) -> None:
        if self._training is not None:
            self._training.is_forked = True


def _of_inspection(own_request: Request, training: Training) -> Frame:
    own_last_step = None
    # The config may override limits that make no sense.
    with contextlib.suppress(Misuse):
        own_last_step = Limits(own_request, training.feed.length).last_step
    return {
        "own_last_step": own_last_step,
        "settings": training.first_values.settings(),
        "import_folders": import_folders(),
        "packages": package_versions(),
    }


def _account_of(training: Training, looks_for_nan: bool) -> Frame:
    """As much as can still be read. After a device-side assert, that is nothing on the GPU."""
    fields: Frame = {"step": training.number + 1 if training.is_in_step else 0}
    fields["next_batch"] = training.behind_after_step()
    if training.is_unread_anywhere:
        # Another replica may have had an earlier bad step. The next attempt checks each one, and finds out.
        return fields
    with contextlib.suppress(Exception):
        # A second loss of the step under way is in no other field.
        pending = training.logbook.first_non_finite(only_under_way=True)
        report = training.report(is_whole=False)
        fields.update(loss=report.pop("loss"), steps=report)
        if looks_for_nan:
            fields["non_finite"] = training.state.first_non_finite() or pending
    return fields


def _as_text(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), check_circular=False)


def _numbers(metrics: dict[str, Any]) -> dict[str, float]:
    return {name: float(value) for name, value in metrics.items()}


def _place(frame: FrameType) -> str:
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
