"""The adapter for Lightning's Trainer, under either of its package's names. lightning_fit.py turns its loop."""

import contextlib
import importlib
import inspect
import os
import sys
from collections.abc import Callable
from typing import Any

import torch

from .._base.errors import Misuse
from .._private_apis import probes
from .lightning_fit import Fit, check_hooks
from .lightning_logs import count_csv_rows
from .patches import wrap
from .setting import Setting, version_of
from .watcher import Watcher

Plain = Callable[..., Any]

_OLDEST, _FIRST_UNKNOWN = (2, 2), (3, 0)
_STRATEGIES = ("SingleDeviceStrategy", "DDPStrategy", "ModelParallelStrategy")


def attach(module: Any, setting: Setting, watcher: Watcher) -> None:
    _Adapter(module, setting, watcher)


class _Adapter:
    def __init__(self, module: Any, setting: Setting, watcher: Watcher) -> None:
        self._setting, self._watcher = setting, watcher
        self._package = module.__name__.removesuffix(".trainer.trainer")
        self._fit: Fit | None = None
        self._has_patched = False
        wrap(module.Trainer, "__init__", self._construct)
        wrap(module.Trainer, "fit", self._launch)
        # Its package is only half imported by now.
        for kind, name in (
            (getattr(module, "TensorBoardLogger", None), "TensorBoard"),
            (getattr(module, "CSVLogger", None), "CSV"),
        ):
            if hasattr(kind, "_get_next_version"):
                wrap(kind, "__init__", self._make_logger)
                wrap(kind, "_get_next_version", lambda plain, logger, name=name: self._version(plain, logger, name))

    @property
    def _name(self) -> str:
        return f"Lightning {sys.modules[self._package].__version__}"

    def _part(self, name: str) -> Any:
        return importlib.import_module(f"{self._package}.{name}")

    def _make_logger(self, plain: Plain, logger: Any, *arguments: Any, **options: Any) -> None:
        bound = inspect.signature(plain).bind(logger, *arguments, **options)
        if "save_dir" in bound.arguments:
            bound.arguments["save_dir"] = self._setting.own_place(bound.arguments["save_dir"])
        plain(*bound.args, **bound.kwargs)

    def _version(self, plain: Plain, logger: Any, kind: str) -> Any:
        return self._setting.as_at_first(f"version of a {kind} logger", lambda: plain(logger))

    def _construct(self, plain: Plain, trainer: Any, *arguments: Any, **options: Any) -> None:
        devices, nodes = options.get("devices"), options.get("num_nodes", 1)
        if isinstance(devices, str) and devices.replace(",", "").strip().isdigit():
            devices = [int(one) for one in devices.split(",") if one.strip()] if "," in devices else int(devices)
        count = len(devices) if isinstance(devices, list | tuple) else devices if isinstance(devices, int) else 1
        if count * nodes > 1 and self._setting.start["store"] is None and not _spawns(options.get("strategy")):
            self._setting.start_again_as(count * nodes)
        if isinstance(devices, list | tuple) and devices:
            # The job sees only the GPUs that it was given, and those are numbered from 0.
            options["devices"] = count
        options["default_root_dir"] = self._setting.own_place(options.get("default_root_dir") or os.getcwd())
        plain(trainer, *arguments, **options)

    def _launch(self, plain: Plain, trainer: Any, *arguments: Any, **options: Any) -> Any:
        if self._fit is not None or self._watcher.is_watching or self._setting.supervisor.is_forked:
            return plain(trainer, *arguments, **options)
        if _spawns(trainer.strategy):
            self._refuse("its strategy starts processes inside the script", 'write strategy="ddp"')
        if trainer.world_size != (replicas := self._setting.start["replicas"]):
            fix = "remove train.replicas, since troupe goes by `devices` and `num_nodes`"
            self._refuse(f"the Trainer has {trainer.world_size} devices, and train.replicas is {replicas}", fix)
        model = arguments[0] if arguments else options.get("model")
        if reason := self._why_not(trainer, model):
            self._watcher.take_over(self._name, reason)
            return plain(trainer, *arguments, **options)
        self._patch_once()
        with contextlib.closing(Fit(trainer, self._name, self._part, self._setting)) as self._fit:
            try:
                with self._watcher.held_off():
                    return plain(trainer, *arguments, **options)
            finally:
                self._fit = None

    def _refuse(self, what: str, fix: str) -> None:
        self._setting.supervisor.fail(Misuse(f"troupe cannot run this Lightning script: {what}", fix))

    def _why_not(self, trainer: Any, model: Any) -> str:
        """Why it cannot be resumed, or ""."""
        if not _OLDEST <= version_of(self._name) < _FIRST_UNKNOWN:
            return f"troupe knows Lightning from 2.2 up to 3, and this is {self._name}"
        try:
            absent = check_hooks(trainer, self._part)
        except (AttributeError, ImportError) as error:
            absent = str(error)
        if absent := absent or ", ".join(probes.missing(probes.Feature.RECORDED_DATA)):
            return f"{self._name} with PyTorch {torch.__version__} lacks {absent}"
        strategies = [
            kind.__name__ for kind in type(trainer.strategy).__mro__ if kind.__module__.startswith(self._package)
        ]
        step = inspect.signature(getattr(model, "training_step", print))
        reasons = {
            f"troupe cannot save the state of {type(trainer.strategy).__name__}": strategies[0] not in _STRATEGIES,
            "it sets reload_dataloaders_every_n_epochs": trainer.reload_dataloaders_every_n_epochs,
            "it validates by the clock": getattr(trainer, "_val_check_time_interval", None) is not None,
            "its training_step takes dataloader_iter": "dataloader_iter" in step.parameters,
        }
        return next((reason for reason, holds in reasons.items() if holds), "")

    def _patch_once(self) -> None:
        if self._has_patched:
            return
        self._has_patched = True
        # Its handler would end the script in the middle of troupe's own save.
        self._part("trainer.connectors.signal_connector")._SignalConnector.register_signal_handlers = lambda _: None
        wrap(self._part("callbacks").ModelCheckpoint, "setup", self._place_checkpoints)
        count_csv_rows(self._part("loggers.csv_logs").ExperimentWriter)

    def _place_checkpoints(self, plain: Plain, callback: Any, *arguments: Any, **options: Any) -> None:
        callback.dirpath = self._setting.own_place(callback.dirpath)
        plain(callback, *arguments, **options)


def _spawns(strategy: Any) -> bool:
    if isinstance(strategy, str):
        return any(word in strategy for word in ("spawn", "fork", "notebook"))
    return getattr(strategy, "_start_method", "popen") != "popen"
