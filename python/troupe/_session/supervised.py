"""The driver of a job's loop: it obeys the worker, one command at a time."""

import contextlib
import os
import threading
from types import FrameType
from typing import Any, NoReturn

import torch

from .._autopsy.examiner import Examiner
from .._base.blame import is_own_bug
from .._base.errors import Bug, Failure, LostPeer, Misuse, NeedsNewProcess, in_child_process, left_early, shortened
from .._base.host import JobFacts, Loss
from .._base.leaving import flush_output, leave
from .._checkpoint_io.reader import LacksOptimizers
from .._checkpoint_io.snapshot import Snapshot
from .._determinism import kernels
from .._devices import accelerator
from .._distributed.replicas import Replicas, is_lost_peer
from .._private_apis import probes
from .._process import openmp
from .._process.failures import as_failure
from .._process.shutdown import OutputTail
from .._protocol.control_page import open_page
from .._protocol.frames import Finish, Metrics, Received, Run, Start
from .._protocol.link import Link, finite_json
from .._script_files import intercept
from .._script_files.job_files import JobFiles
from .._training.declarations import Declarations
from .._training.limits import Request
from .._training.recorded import Framework, RecordedTraining
from .._training.scoring import score
from .._training.seeded import SeededTraining
from .._training.training import FIRST, Phase, Training
from .._training.watched import WatchedTraining
from . import accounts
from .saving import Saving
from .session import Scores
from .top import Top

# With the largest row after it, this still fits in a frame even if JSON escapes every byte.
_ROWS_BYTES = 64 << 10


class Supervised:
    _top: Top
    _saving: Saving

    def __init__(self, link: Link, start: Start, control: int, snapshot: int) -> None:
        self._link = link
        self._start = start
        self._pid = os.getpid()
        self.control = open_page(control)
        self._snapshot = Snapshot(snapshot, self.warn)
        self._files = JobFiles(start["directory"], start["dir"], start["scratch"], start["mirror"])
        self._training: Training | None = None
        self._replicas: Replicas | None = None
        # The ranks that an inspection forks share its link, and speak only to say why they failed.
        self._is_mute = start["inspecting"] and start["rank"] > 0
        self._first_output = os.dup(1)
        self._has_begun = self._notices_break = self._owes_report = self._has_reported = False
        self._is_exact = True
        # A restore that waits for step 1 to be made again.
        self._put_off: Received | None = None
        # Once the loop is over.
        self._finish: Finish | None = None
        self._output: OutputTail | None = None
        # Only in a process that makes steps again.
        self._examiner: Examiner | None = None
        os.register_at_fork(after_in_child=self._note_fork)

    @property
    def is_forked(self) -> bool:
        return os.getpid() != self._pid

    def meet_replicas(self, store: Any) -> None:
        start = self._start
        assert start["store"]
        self._replicas = Replicas(store, start["store"]["host"], start["rank"], start["replicas"], self)

    def watch_top(self, early_variables: dict[str, str]) -> None:
        """Call it just before the script."""
        self._top = Top(self._start, self._files, early_variables, self, self.fail)

    def begin(
        self, request: Request, framework: Framework | None, declared: Declarations, job: JobFacts, caller: FrameType
    ) -> Training:
        if self.is_forked:
            raise in_child_process()
        phase = self._next_phase(declared, caller) if self._has_begun else FIRST
        self._has_begun, self._is_exact = True, request.exact
        self._top.end()
        self._notices_break = probes.allows(probes.Feature.EARLY_BREAK, self.warn)
        start, seed = self._start, torch.initial_seed()
        is_watched = framework is not None and bool(framework.why_only_watched)
        if start["deterministic"] and not is_watched:
            kernels.make_deterministic(start["strict_kernels"], self.warn, self.fail)
        limited = request.overridden(start["max_steps"], start["max_epochs"], start["checkpoint_every"])
        training: Training
        if framework is None:
            training = SeededTraining(limited, declared, job, self, caller, self._replicas, phase)
        else:
            kind = WatchedTraining if is_watched else RecordedTraining
            training = kind(
                limited, framework, declared, job, self, caller, self._replicas, phase, start["has_siblings"]
            )
        self._training = training
        self._saving = Saving(training, self._snapshot, self._files, start, self._replicas, self._step_under_way)
        if self._is_mute:
            threading.Event().wait()
        saved = training.state.save()
        if start["rights"] == "none":
            self._examiner = Examiner(training, self._replicas, lambda frame: self._link.send(finite_json(frame)))
        elif start["job"] == "trainer" and not start["inspecting"]:
            self._saving.reserve(saved)
        if start["rights"] == "once_scoring":
            self._files.overlay.stop_hiding()
        with intercept.direct:
            if start["inspecting"]:
                self._files.inputs.note_files_in_use()
            self._files.inputs.report_to(self._tell_of_files)
            self._link.send(accounts.ready(training, saved, request, seed, start))
        return training

    def attend(self, training: Training) -> bool:
        if self._examiner:
            self._examiner.stop_watching()
        if self._owes_report:
            self._report(training)
        if self._examiner and self._examiner.goes_on():
            return True
        while True:
            command, self._put_off = self._put_off or self._next_command(), None
            if command["type"] == "run":
                self._grant(training, command)
                return True
            if command["type"] not in ("restore", "restore_held", "finish"):
                self._obey(training, command)
            elif not self._restore(command):
                self._put_off = command
                return True
            elif command["type"] == "finish":
                kernels.stop_insisting()
                self._finish, self._output = command, OutputTail()
                return False
            else:
                self._link.send({"type": "restored", "last_step": training.limits.last_step})

    @property
    def is_behind(self) -> bool:
        """Whether the run has long been past what this process is doing, so that it should leave no trace."""
        is_rehearsing = self._training is not None and self._training.is_rehearsing
        is_stand_in = self._start["rights"] == "none"
        return is_stand_in or is_rehearsing or (self._finish is not None and self._finish["is_behind"])

    def leave_log_alone(self, path: str) -> None:
        if self._files.logs is not None:
            self._files.logs.left_alone.add(os.path.realpath(path))

    def left_early(self) -> None:
        if self._notices_break:
            self.fail(left_early())

    def load(self, which: str) -> Scores | None:
        assert self._training is not None
        assert self._finish is not None
        path = self._finish["best"] if which == "best" else self._finish["file"]
        if not path:
            return None
        with self._saving.open(path) as (tree, source):
            self._training.load_weights(tree, source, as_scored=which == "best")
        return {job: _numbers(metrics) for job, metrics in self._finish["results"].items()} if which == "best" else {}

    def warn(self, text: str) -> None:
        if not (self.is_forked or self._is_mute):
            self._link.send({"type": "warning", "text": shortened(text)})

    def report_loss(self, step: int, loss: Loss, scorer: str = "") -> None:
        if self._is_exact and not self.is_forked:
            job, name, text = scorer or self._start["job"], loss.name[:200], shortened(loss.text)
            self._link.send(
                {
                    "type": "inexact",
                    "job": job,
                    "cause": loss.cause,
                    "step": step,
                    "name": name,
                    "text": text,
                    "fix": loss.fix,
                }
            )

    def conditions(self) -> str:
        start = self._start
        return f"{os.path.basename(start['code_copy'])} {start['replicas']}"

    def status(self, text: str) -> None:
        self._link.send({"type": "status", "text": text})

    def result(self, job: str, step: int) -> Metrics:
        if self.is_forked:
            raise in_child_process()
        if step in self._saving.results:
            return self._saving.results[step][job]
        self._link.send({"type": "want_result", "job": job, "step": step})
        answer = self._receive()
        if answer["type"] == "refused":
            raise Misuse(answer["text"], answer["fix"])
        assert answer["type"] == "result"
        return _numbers(answer["metrics"])

    def escalate(self, error: Exception) -> None:
        if isinstance(error, Failure) or is_own_bug(error):
            self.fail(error)

    def fail(self, error: BaseException) -> NoReturn:
        """The one way in which a job ends badly."""
        if self._examiner and not self.is_forked:
            self._examiner.on_error(error)
        if kernel := kernels.refused_in(error):
            kernels.stop_insisting()
            error = NeedsNewProcess(f"{kernel} has no deterministic kernel", kernel=kernel)
        failure, start = as_failure(error), self._start
        if failure.kind == "error" and self._replicas and is_lost_peer(str(failure)):
            failure = LostPeer(str(failure))
        if failure.kind == "error" and start["rights"] == "once_scoring" and self._files.overlay.is_used:
            failure = Failure(
                f"{failure}\nthe files that this job made above the loop are in {start['scratch']}, where only Python"
                " finds them under their own names; make them only `if troupe.job.is_main`"
            )
        if failure.kind == "error" and (training := self._training) and training.is_restored and training.is_in_step:
            failure = Failure(accounts.of_restore(training.carrier) + str(failure))
        is_training = start["job"] == "trainer" and self._finish is None and not self.is_forked
        output = self._output.stop() if self._output is not None and not self.is_forked else ""
        self._link.send(finite_json(accounts.failed(failure, self._training if is_training else None, output)))
        leave(2 if failure.kind == "misuse" else 1)

    def non_finite(self) -> str:
        """The name of what has gone bad in a loop that is under way, if anything has."""
        with contextlib.suppress(Exception):
            if self._training is not None and self._training.is_in_step:
                return self._training.state.first_non_finite() or self._training.logbook.first_non_finite()
        return ""

    def finish(self) -> NoReturn:
        assert self._output is not None
        self._link.send({"type": "finished", "output": self._output.stop()})
        if self._replicas:
            # The others may yet need its store and its connections.
            self._next_command()
        leave(0)

    def _next_phase(self, declared: Declarations, caller: FrameType) -> Phase:
        training, output = self._training, self._output
        if training is None or output is None or isinstance(training, WatchedTraining):
            place = f"{caller.f_code.co_filename}:{caller.f_lineno}"
            fix = "let one loop end before the next begins; to score a checkpoint, define a @troupe.evaler"
            raise Misuse(f"the script begins a second loop over troupe.steps inside the first, at {place}", fix)
        if decoders := [job for job in declared.scorers if job.startswith("decoder.")]:
            fix = "call it after the loop as an ordinary function, or make it an evaler"
            raise Misuse(f"{decoders[0]} is defined for a later loop, and only the first can have decoders", fix)
        output.stop()
        self._finish = self._output = None
        self._has_reported = False
        return Phase(training.phase.loops_before + 1, training.number)

    def _grant(self, training: Training, command: Run) -> None:
        self._saving.forget_capture()
        self._files.begin_training(self._step_under_way)
        if self._replicas:
            self._replicas.start_sampling()
        openmp.let_threads_spin(command["may_spin"])
        training.grant(command)
        if self._examiner:
            self._examiner.begin_step()
        self._owes_report = True

    def _report(self, training: Training) -> None:
        made, _ = training.report()
        if self._replicas:
            made["dwell"] = self._replicas.take_samples()
        made["gpu_use"], made["gpu_bytes"] = accelerator.usage()
        if self._examiner:
            self._examiner.end_step(made["logged"])
        elif not self._has_reported:
            # The optimizers have their state by now.
            self._saving.reserve(training.state.save())
        self._owes_report, self._has_reported = False, True
        self._link.send(finite_json({"type": "steps", **made}))

    def _obey(self, training: Training, command: Received) -> None:
        send, saving = self._link.send, self._saving
        if command["type"] == "capture":
            captured = saving.capture()
            kernels.warn_of_graph_for_any_shape(self.warn)
            send({**captured, "results": finite_json(captured["results"])})
        elif command["type"] == "start":
            self._go_on_as_trainer(training, command)
        elif command["type"] == "foresee":
            with saving.open(command["file"]) as (tree, source):
                send({"type": "foreseen", "fault": "" if tree.get("phase") else training.foresee(tree, source)})
        elif command["type"] == "examine" and self._examiner:
            self._examiner.expect(command, self._link.descriptors)
        elif command["type"] == "hold":
            send({"type": "held", "description": saving.hold()})
        elif command["type"] == "score":
            self._score(training, command["job"], command["file"], command["lacks_optimizers"])
        else:
            raise Bug(f"the worker sent `{command['type']}`, which is no command")

    def _restore(self, command: Received) -> bool:
        """Returns whether it is done."""
        if command["type"] == "restore_held":
            return self._saving.restore_held(command["description"])
        if command["type"] == "finish":
            return self._saving.restore(command["file"], command["is_behind"])
        assert command["type"] == "restore"
        if command["resumed"]:
            return self._saving.restore(command["file"])
        self._saving.take_up_after_scoring(command["file"])
        return True

    def _go_on_as_trainer(self, training: Training, start: Start) -> None:
        """After an inspection. The trainer's log has come with the frame."""
        (log,) = self._link.descriptors
        flush_output()
        for descriptor in (1, 2):
            if os.path.sameopenfile(descriptor, self._first_output):
                os.dup2(log, descriptor)
        os.close(log)
        self._start.update(start)
        self._files.read_pinned(start["code_root"], start["code_copy"])
        self._saving.reserve(training.state.save())

    def _score(self, training: Training, job: str, path: str, lacks_optimizers: bool) -> None:
        if job not in training.scorers:
            raise Misuse(f"the script did not define {job} in this job", "define it whatever troupe.job says")
        rows = _Rows(self._link)
        try:
            with self._saving.open(path, lacks_optimizers) as (tree, source):
                sink = None if self._start["rank"] else rows.add
                metrics, count = score(training.scorers[job], training, tree, source, sink)
        except LacksOptimizers:
            return self._link.send({"type": "want_optimizers"})
        except (Exception, SystemExit) as error:
            fix = f"mend {job}, and go on with --accept-changes; under plain `python` it runs inline, for pdb"
            self._training = None
            raise as_failure(error, f"\n{job} raised this\n  fix: {fix}") from None
        self._files.note_scored(training.number)
        if not training.trains:
            # The trainer may be on the same GPU.
            accelerator.release_cached_memory()
        rows.send()
        return self._link.send({"type": "scored", "metrics": finite_json(metrics), "examples": count})

    def _tell_of_files(self, read: dict[str, int], written: list[str]) -> None:
        self._link.send({"type": "used", "read": read, "written": written})

    def _step_under_way(self) -> int:
        """Between two steps it is the last, and after the loop one more."""
        training = self._training
        return training.number + (training.is_in_step or self._finish is not None) if training else 0

    def _next_command(self) -> Received:
        if self._replicas:
            self._replicas.mark()
        return self._receive()

    def _receive(self) -> Received:
        return self._link.receive() or leave(1)

    def _note_fork(self) -> None:
        if self._training is not None:
            self._training.is_forked = True


class _Rows:
    """A decoder's, which go to the worker many at a time."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._lines: list[str] = []
        self._size = 0

    def add(self, line: str) -> None:
        self._lines.append(f"{line}\n")
        self._size += len(line.encode())
        if self._size >= _ROWS_BYTES:
            self.send()

    def send(self) -> None:
        if self._lines:
            self._link.send({"type": "rows", "lines": "".join(self._lines)})
        self._lines, self._size = [], 0


def _numbers(metrics: Metrics) -> Metrics:
    return {name: float(value) for name, value in metrics.items()}
