"""The adapter for the Trainer of transformers. hugging_face_train.py turns its loop."""

import contextlib
import inspect
import os
import sys
from collections.abc import Callable
from typing import Any

import torch

from .._private_apis import probes
from .hugging_face_train import LOOPS, Train
from .own_checkpoints import OwnCheckpoints
from .patches import wrap
from .setting import Setting, lacking, version_of
from .watcher import Watcher

Plain = Callable[..., Any]

_OLDEST, _FIRST_UNKNOWN = (4, 57), (6, 0)
_HOOKS = "get_batch_samples training_step _maybe_log_save_evaluate _evaluate _save_checkpoint _load_rng_state"


def attach(module: Any, setting: Setting, watcher: Watcher) -> None:
    _Adapter(module, setting, watcher)


class _Adapter:
    def __init__(self, module: Any, setting: Setting, watcher: Watcher) -> None:
        self._module, self._setting, self._watcher = module, setting, watcher
        self._is_training = False
        wrap(module.Trainer, "__init__", self._construct)
        wrap(module.Trainer, "train", self._train)

    @property
    def _name(self) -> str:
        return f"transformers {sys.modules['transformers'].__version__}"

    def _construct(self, plain: Plain, trainer: Any, *arguments: Any, **options: Any) -> None:
        self._move_output(arguments[1] if len(arguments) > 1 else options.get("args"))
        plain(trainer, *arguments, **options)
        self._move_output(trainer.args)

    def _move_output(self, args: Any) -> None:
        for name in ("output_dir", "logging_dir"):
            if getattr(args, name, None):
                setattr(args, name, self._setting.own_place(getattr(args, name)))

    def _train(self, plain: Plain, trainer: Any, *arguments: Any, **options: Any) -> Any:
        if self._is_training or self._watcher.is_watching or self._setting.supervisor.is_forked:
            return plain(trainer, *arguments, **options)
        call = inspect.signature(plain).bind(trainer, *arguments, **options)
        if reason := self._why_not(trainer, call.arguments.get("trial")):
            self._watcher.take_over(self._name, reason)
            return plain(trainer, *arguments, **options)
        files = OwnCheckpoints(self._setting, f"train-{self._setting.number('train')}")
        given = call.arguments.get("resume_from_checkpoint")
        source = self._setting.as_at_first("checkpoint to resume from", lambda: self._resolved(given, trainer))
        call.arguments["resume_from_checkpoint"] = files.locate(source) if isinstance(source, str) else source
        self._keep_tensorboard_folder(trainer)
        self._is_training = True
        try:
            with (
                contextlib.closing(Train(trainer, self._name, self._module, self._setting, files)),
                self._watcher.held_off(),
            ):
                return plain(*call.args, **call.kwargs)
        finally:
            self._is_training = False

    def _resolved(self, source: Any, trainer: Any) -> Any:
        if source is True:
            return self._module.get_last_checkpoint(trainer.args.output_dir) or True
        return os.fspath(source) if source else None

    def _keep_tensorboard_folder(self, trainer: Any) -> None:
        """Its usual name has the time in it."""
        args, setting = trainer.args, self._setting
        for callback in trainer.callback_handler.callbacks:
            if type(callback).__name__ != "TensorBoardCallback":
                continue
            if hasattr(callback, "logging_dir"):
                usual = sys.modules[type(callback).__module__].default_logdir
                named = callback.logging_dir or os.path.join(args.output_dir, usual())
                callback.logging_dir = setting.as_at_first("TensorBoard folder", lambda: setting.own_place(named))  # noqa: B023
            else:
                args.logging_dir = setting.as_at_first("TensorBoard folder", lambda: args.logging_dir)

    def _why_not(self, trainer: Any, trial: object) -> str:
        """Why it cannot be resumed, or ""."""
        if not _OLDEST <= version_of(self._name) < _FIRST_UNKNOWN:
            return f"troupe knows transformers from 4.57 up to 6, and this is {self._name}"
        usual = self._module.Trainer
        loops = {name: getattr(usual, name) for name in LOOPS if hasattr(usual, name)}
        codes = [inspect.unwrap(one).__code__ for one in loops.values()]
        absent = lacking({"Trainer": (trainer, _HOOKS)}) or ", ".join(probes.missing(probes.Feature.RECORDED_DATA))
        if not any(
            {"step", "epoch"} <= {*one.co_varnames} and {"iter", "get_batch_samples"} <= {*one.co_names}
            for one in codes
        ):
            absent = absent or "the loop that troupe knows"
        if absent:
            return f"{self._name} with PyTorch {torch.__version__} lacks {absent}"
        plugin = getattr(trainer.accelerator.state, "fsdp_plugin", None)
        reasons = {
            "its Trainer has a loop of its own": any(
                getattr(type(trainer), name) is not one for name, one in loops.items()
            ),
            "troupe cannot save the state of DeepSpeed": trainer.is_deepspeed_enabled,
            "troupe can save FSDP only from its version 2 on": trainer.is_fsdp_enabled
            and getattr(plugin, "fsdp_version", 1) < 2,
            "auto_find_batch_size starts its training again by itself": trainer.args.auto_find_batch_size,
            "it searches for hyperparameters by itself": trial is not None,
        }
        return next((reason for reason, holds in reasons.items() if holds), "")
