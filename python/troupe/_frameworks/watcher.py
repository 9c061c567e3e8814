"""Takes steps, rates and losses from `backward` and the optimizers, for a script whose loop troupe cannot turn."""

import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor

from .._base.project_files import PACKAGE, own_imports
from .._carry.baseline import names_in
from .._private_apis import cpython
from .._protocol.control_page import LOADING
from .._script_files.pinned_code import compile_source
from .._session.session import current
from .._training.limits import NEVER, Request
from .._training.recorded import TRAINING_LOSS, Framework
from .patches import wrap
from .setting import Setting

_HAS_NO_LOOP = "it has neither a loop over troupe.steps nor a Trainer of Lightning or Hugging Face"


class Stopped(BaseException):
    """Ends a watched script whose trial is over."""


class Watcher:
    """A step begins with the first backward pass after an update."""

    def __init__(self, setting: Setting) -> None:
        self._setting = setting
        self._place = os.getpid(), threading.get_ident()
        self._training: Any = None
        self._framework, self._reason = "", _HAS_NO_LOOP
        self._is_held_off = self._is_in_backward = False
        # The last loss that a GradScaler has scaled, and what it was before.
        self._scaled: tuple[weakref.ref[Tensor], Tensor] | None = None
        self._undo = [
            wrap(
                torch.autograd,
                "backward",
                torch.compiler.disable(lambda *given, **options: self._backward(*given, **options)),
            ),
            wrap(torch.amp.GradScaler, "scale", self._scale),
        ]

    @property
    def is_watching(self) -> bool:
        return self._training is not None or bool(self._framework)

    def take_over(self, framework: str, reason: str) -> None:
        """From an adapter that cannot resume its framework."""
        if current().has_begun and self._training is None:
            self._setting.supervisor.warn(f"a later loop of {framework} runs unsupervised, since {reason}")
        elif not self.is_watching:
            self._framework, self._reason = framework, reason

    @contextlib.contextmanager
    def held_off(self) -> Iterator[None]:
        """While a framework that has an adapter is at work."""
        before, self._is_held_off = self._is_held_off, True
        try:
            yield
        finally:
            self._is_held_off = before

    def end(self) -> None:
        """The script has run to its end."""
        if self._training is not None and not current().has_ended:
            self._training.is_stopped = True
            while current().boundary() is not None:
                self._training.is_stopped = True

    def _scale(self, plain: Callable[..., Any], scaler: Any, outputs: Any) -> Any:
        scaled = plain(scaler, outputs)
        if isinstance(outputs, Tensor):
            self._scaled = weakref.ref(scaled), outputs.detach()
        return scaled

    def _backward(self, plain: Callable[..., Any], tensors: Any, *more: Any, **options: Any) -> Any:
        is_nested, self._is_in_backward = self._is_in_backward, True
        try:
            if not is_nested and (os.getpid(), threading.get_ident()) == self._place:
                self._note(tensors)
            return plain(tensors, *more, **options)
        finally:
            self._is_in_backward = is_nested

    def _note(self, tensors: Any) -> None:
        if self._training is None and not self._begin():
            return
        training = self._training
        if training.has_updated and training.is_in_step:
            self._pass_boundary()
        loss = self._scaled[1] if self._scaled and self._scaled[0]() is tensors else tensors
        if isinstance(loss, Tensor) and loss.numel() == 1 and not loss.is_complex():
            training.log({"loss": loss})
        if training.logbook.has_bad_loss():
            # Before the script can save what this would do to its weights.
            self._pass_boundary()

    def _begin(self) -> bool:
        caller = cpython.caller_frame(1)
        if self._is_held_off and not self._framework and not current().has_begun:
            return False
        if current().has_begun or (not self._framework and _has_loop_to_come(caller)):
            # Nothing is in the way of a loop that troupe turns.
            for undo in self._undo:
                undo()
            self._undo, self._is_held_off = [], True
            return False
        objective = {"job": TRAINING_LOSS, "metric": "loss", "maximise": False}
        threads = self._setting.usual_threads if self._setting.start["replicas"] == 1 else None
        framework = Framework(self._framework, None, objective, [], threads, self._reason)  # type: ignore[arg-type]
        request = Request(None, {}, None, None, None, NEVER, True)
        self._training = current().begin(request, caller, framework)
        self._pass_boundary()
        return True

    def _pass_boundary(self) -> None:
        if current().has_ended or current().boundary() is None:
            raise Stopped
        # Whatever the script does between two steps is part of one, so only standing still is a hang.
        self._training.control[LOADING] = 1


def _has_loop_to_come(frame: FrameType | None) -> bool:
    """Whether any of its code names troupe's loop, in which case this backward pass is part of the set-up."""
    files = set(own_imports())
    while frame is not None:
        files.add(frame.f_code.co_filename)
        frame = frame.f_back
    codes: list[CodeType] = []
    for file in files:
        if not file.startswith((f"{PACKAGE}/", *torch.__path__)):
            with contextlib.suppress(OSError, SyntaxError):
                codes.append(compile_source(file))
    return any("troupe" in names and names & {"steps", "Session"} for names in map(names_in, codes))
