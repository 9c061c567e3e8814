"""One call of Lightning's `Trainer.fit`, with a boundary before each step's first fetch."""

import inspect
import math
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .._api.framework import Session, recorded
from .._api.loop import ignore
from .._data_position import worker_states
from .._data_position.recorded import Recorded
from .._determinism.generators import global_generators
from .._determinism.seeds import undisturbed
from .._training.recorded import Turn
from .event_files import EventFiles
from .lightning_logs import EpochSums, cut_csv
from .own_checkpoints import OwnCheckpoints
from .patches import wrap
from .setting import Setting, lacking

Plain = Callable[..., Any]


def check_hooks(trainer: Any, part: Callable[[str], Any]) -> str:
    """The first of those that `Fit` needs and that is absent, or ""."""
    fit_loop, epoch_loop = trainer.fit_loop, trainer.fit_loop.epoch_loop
    return lacking(
        {
            "Trainer": (trainer, "_run _run_stage _logger_connector _signal_connector"),
            "fit_loop": (fit_loop, "on_advance_start advance on_advance_end on_run_end _data_fetcher _combined_loader"),
            "epoch_loop": (epoch_loop, "advance reset on_run_start _should_accumulate _results _batches_that_stepped"),
            "val_loop": (epoch_loop.val_loop, "run setup_data _results _combined_loader _data_fetcher _max_batches"),
            "logger_connector": (trainer._logger_connector, "log_metrics"),
            "_PrefetchDataFetcher": (part("loops.fetchers")._PrefetchDataFetcher(), "done length _combined_loader"),
        }
    )


class _Moved(BaseException):
    """The state has been restored in the middle of an epoch, or the run is over, so that epoch is left."""


class _Batches:
    """The training fetcher as it is without troupe."""

    def __init__(self, fetcher: Any, start: Plain, fetch: Plain) -> None:
        self.fetcher, self._start, self._fetch = fetcher, start, fetch

    def __len__(self) -> int:
        return self.fetcher.length  # type: ignore[no-any-return]

    def __iter__(self) -> Iterator[Any]:
        self._start(self.fetcher)
        return self

    def __next__(self) -> Any:
        if self.fetcher.length is not None:
            # It is told when its epoch is done, which after a rollback takes more batches.
            self.fetcher.done = False
        return self._fetch(self.fetcher)


class Fit:
    def __init__(self, trainer: Any, name: str, part: Callable[[str], Any], setting: Setting) -> None:
        self._trainer, self._name, self._part, self._setting = trainer, name, part, setting
        self._fit_loop, self._epoch_loop = trainer.fit_loop, trainer.fit_loop.epoch_loop
        self._files = OwnCheckpoints(setting, f"fit-{setting.number('fit')}")
        self._events = EventFiles(lambda: [vars(one).get("_experiment") for one in trainer.loggers])
        # Before the sanity check starts any.
        worker_states.follow()
        self._session: Session | None = None
        self._data: Recorded[Any] | None = None
        self._monitor: str | None = None
        self._results: dict[str, Any] = {}
        # The last boundary's, until the loop has gone on from it.
        self._turn: Turn | None = None
        self._has_batch = self._is_mid_epoch = self._is_over = False
        self._is_beside = self._is_scoring = self._wants_validation = False
        fetcher = part("loops.fetchers")._PrefetchDataFetcher
        self._plain_fetch = fetcher.__next__
        self._undo = [wrap(fetcher, "__iter__", self._open), wrap(fetcher, "__next__", self._fetch)]
        self._hook(trainer, "_run", self._resume_as_at_first)
        self._hook(trainer, "_run_stage", self._run)

    def close(self) -> None:
        while self._undo:
            self._undo.pop()()

    def _hook(self, one: Any, name: str, hook: Plain) -> None:
        """On its class, so that the object itself can still be copied."""

        def hook_own(plain: Plain, caller: Any, *arguments: Any, **options: Any) -> Any:
            if caller is not one:
                return plain(caller, *arguments, **options)
            return hook(plain.__get__(one), *arguments, **options)

        self._undo.append(wrap(type(one), name, hook_own))

    def _resume_as_at_first(self, plain: Plain, model: Any, ckpt_path: Any = None, **options: Any) -> Any:
        source = self._setting.as_at_first("checkpoint to resume from", lambda: ckpt_path and os.fspath(ckpt_path))
        return plain(model, ckpt_path=self._files.locate(source), **options)

    def _run(self, plain: Plain) -> Any:
        """Only now, since a tuner runs the loop too, before the fit itself."""
        trainer, fit_loop, epoch_loop = self._trainer, self._fit_loop, self._epoch_loop
        self._hook(fit_loop, "on_advance_start", self._begin_epoch)
        self._hook(fit_loop, "advance", self._run_epoch)
        self._hook(fit_loop, "on_advance_end", self._end_epoch)
        self._hook(fit_loop, "on_run_end", self._end_run)
        self._hook(epoch_loop, "reset", self._unless_mid_epoch)
        self._hook(epoch_loop, "on_run_start", self._unless_mid_epoch)
        self._hook(epoch_loop, "advance", self._advance)
        self._hook(epoch_loop.val_loop, "run", self._validate)
        self._hook(trainer.strategy, "backward", self._backward)
        self._hook(trainer.strategy, "save_checkpoint", self._save_checkpoint)
        self._hook(trainer.strategy, "remove_checkpoint", self._remove_checkpoint)
        self._hook(trainer._logger_connector, "log_metrics", self._log)
        return plain()

    # The data

    def _open(self, plain: Plain, fetcher: Any) -> Any:
        if fetcher is not self._fit_loop._data_fetcher:
            return plain(fetcher)
        if self._data is None or self._data.data.fetcher is not fetcher:  # type: ignore[attr-defined]
            trainer, batches = self._trainer, _Batches(fetcher, plain, self._plain_fetch)
            apart = [trainer, trainer.lightning_module, *trainer.optimizers]
            self._data = recorded(batches, parts=list(fetcher.combined_loader.flattened), apart=apart)
            # The batch comes with its index and its loader's.
            self._data.batch_in = lambda item: item[0]
        iter(self._data)
        return fetcher

    def _fetch(self, plain: Plain, fetcher: Any) -> Any:
        data = self._data
        if data is None or fetcher is not self._fit_loop._data_fetcher:
            return plain(fetcher)
        batch, self._has_batch = next(data), True
        if data.length is not None:
            fetcher.done = data.given >= data.length
        return batch

    # The loop

    def _begin_epoch(self, plain: Plain) -> None:
        self._turn = self._turn or self._pass_boundary("epoch")
        turn, self._turn = self._turn, None
        self._is_mid_epoch = turn.restored and turn.note["at"] == "step"
        if turn.is_over or (turn.restored and not self._is_mid_epoch and self._fit_loop.done):
            raise StopIteration
        if not self._is_mid_epoch:
            plain()

    def _run_epoch(self, plain: Plain) -> None:
        try:
            plain()
        except _Moved:
            # The loop's own test of whether it is done may come first, and end it.
            return

    def _end_epoch(self, plain: Plain) -> None:
        if self._turn is None:
            plain()
            assert self._data is not None
            self._data.close()

    def _end_run(self, plain: Plain) -> None:
        while not self._is_over:
            self._pass_boundary("epoch", is_last=True)
        if not self._setting.supervisor.is_behind:
            self._files.end()
        plain()

    def _unless_mid_epoch(self, plain: Plain, *arguments: Any) -> None:
        if not self._is_mid_epoch:
            plain(*arguments)

    def _advance(self, plain: Plain, fetcher: Any) -> None:
        # Results need the weights that they are of, even if gradients are still adding up.
        if self._has_batch and (self._results or self._wants_validation or not self._epoch_loop._should_accumulate()):
            turn = self._pass_boundary("step")
            if turn.restored or turn.is_over:
                self._turn = turn
                raise _Moved
        plain(fetcher)

    def _pass_boundary(self, at: str, is_last: bool = False) -> Turn:
        trainer, val_loop = self._trainer, self._epoch_loop.val_loop
        session = self._session = self._session or self._begin()
        if (
            self._results
            or self._wants_validation
            or (at == "epoch" and self._monitor and not trainer.enable_validation)
        ):
            session.report(self._named_results())
        note = {"at": at, "validates": val_loop._combined_loader is not None}
        self._has_batch, self._results, self._wants_validation = False, {}, False
        turn = session.boundary(note, epoch=trainer.current_epoch + (at == "step"), is_last=is_last)
        self._is_over = turn.is_over
        if turn.restored and not self._setting.supervisor.is_behind:
            self._files.undo_from(session.step)
            self._events.discard_from(self._epoch_loop._batches_that_stepped)
            for logger in trainer.loggers:
                cut_csv(vars(logger).get("_experiment"))
        if turn.restored:
            trainer.lightning_module._metric_attributes = None
            self._set_up_validation(turn.note["validates"])
        return turn

    def _set_up_validation(self, was_set_up: bool) -> None:
        """If that had been done, since the script's hook may draw random numbers, which must not happen twice."""
        trainer, val_loop = self._trainer, self._epoch_loop.val_loop
        if was_set_up and val_loop._combined_loader is None:
            with undisturbed(global_generators()):
                trainer.validating = True
                val_loop.setup_data()
                trainer.training = True

    def _begin(self) -> Session:
        trainer, module, val_loop = self._trainer, self._trainer.lightning_module, self._epoch_loop.val_loop
        state: dict[str, Any] = {"model": module, "sums": EpochSums(trainer), "events": self._events}
        state |= _numbered("optimizer", trainer.optimizers)
        state |= _numbered("scheduler", [one.scheduler for one in trainer.lr_scheduler_configs])
        state |= _numbered("scaler", list(filter(None, [getattr(trainer.precision_plugin, "scaler", None)])))
        self._monitor, goal = _monitored(trainer)
        steps = trainer.estimated_stepping_batches if module.automatic_optimization and not trainer.global_step else 0
        threads, replicas = self._setting.usual_threads, self._setting.start["replicas"]
        self._is_beside = trainer.enable_validation and self._setting.validates_beside(self._monitor)
        assert self._data is not None
        session = Session(
            self._name,
            state,
            self._data,
            carried=[trainer],
            last_step=int(steps) if 0 < steps < math.inf else None,
            monitor=self._monitor or ("loss" if trainer.enable_validation else None),
            goal=goal,
            # As Lightning's own launcher shares the cores out.
            threads=threads if replicas == 1 else max(1, len(os.sched_getaffinity(0)) // trainer.num_devices),
            validate=self._score if self._is_beside else None,
            backward=self._try_batch if module.automatic_optimization else None,
        )
        for logger in trainer.loggers:
            if table := getattr(vars(logger).get("_experiment"), "metrics_file_path", None):
                self._setting.supervisor.leave_log_alone(table)
        for one in (self, state["sums"], self._events):
            ignore(one)
        session.leave_out(self._fit_loop, "_data_fetcher", "_combined_loader")
        session.leave_out(self._epoch_loop, "_results", "_warning_cache")
        session.leave_out(
            val_loop,
            "_results",
            "_data_fetcher",
            "_combined_loader",
            "_max_batches",
            "_seen_batches_per_dataloader",
            "_last_val_dl_reload_epoch",
        )
        session.leave_out(trainer, "profiler", "_last_val_time", "_train_start_time")
        # It goes by id().
        session.leave_out(module, "_metric_attributes")
        if trainer.progress_bar_callback is not None:
            session.leave_out(trainer.progress_bar_callback, *_parts_of_bar(trainer.progress_bar_callback))
        return session

    # What is logged and saved

    def _backward(self, plain: Plain, loss: Any, *more: Any, **options: Any) -> Any:
        if self._session is not None:
            trainer = self._trainer
            shares = trainer.accumulate_grad_batches if trainer.lightning_module.automatic_optimization else 1
            self._session.log({"loss": loss if shares == 1 else loss.detach() * shares})
        return plain(loss, *more, **options)

    def _log(self, plain: Plain, metrics: Any, *more: Any, **options: Any) -> None:
        if self._is_scoring:
            return
        if self._session is not None and self._trainer.training:
            self._session.log({name: value for name, value in metrics.items() if name not in ("loss", "epoch", "step")})
        plain(metrics, *more, **options)

    def _validate(self, plain: Plain) -> Any:
        if self._session is None:
            return plain()
        if self._is_beside and not self._is_scoring:
            self._wants_validation = True
            for callback in self._trainer.checkpoint_callbacks:
                callback.on_validation_end(self._trainer, self._trainer.lightning_module)
            return []
        with self._session.busy():
            outputs = plain()
        self._results = {name: value for one in outputs for name, value in one.items()}
        self._results |= {
            name: value for name, value in self._trainer.callback_metrics.items() if name == self._monitor
        }
        return outputs

    def _score(self) -> dict[str, Any]:
        """As an evaler. The loggers and the script's own checkpoints are the trainer's."""
        trainer = self._trainer
        self._is_scoring = trainer.validating = True
        try:
            self._epoch_loop.val_loop.run()
            return self._named_results()
        finally:
            self._is_scoring, self._results, trainer.training = False, {}, True

    def _try_batch(self, batch: Any) -> Any:
        trainer, module = self._trainer, self._trainer.lightning_module
        call = self._part("trainer.call")._call_strategy_hook
        batch = module._on_before_batch_transfer(trainer.precision_plugin.convert_input(batch))
        given = [call(trainer, "batch_to_device", batch, dataloader_idx=0)]
        if len(inspect.signature(module.training_step).parameters) > 1:
            given.append(self._epoch_loop.batch_idx)
        output = call(trainer, "training_step", *given)
        loss = output["loss"] if isinstance(output, Mapping) else output
        if loss is not None:
            loss.backward()
        return loss

    def _named_results(self) -> dict[str, Any]:
        results, metrics = dict(self._results), self._trainer.callback_metrics
        losses = [name for name in results if "loss" in name]
        if self._monitor and self._monitor in metrics:
            results[self._monitor] = metrics[self._monitor]
        elif self._monitor is None and len(losses) == 1:
            results["loss"] = results[losses[0]]
        return results

    def _save_checkpoint(self, plain: Plain, checkpoint: Any, filepath: Any, *more: Any, **options: Any) -> None:
        session = self._session
        if session is None or self._is_over:
            return plain(checkpoint, filepath, *more, **options)  # type: ignore[no-any-return]
        if not (self._setting.supervisor.is_behind or self._is_scoring):
            with session.busy():
                self._files.clear(filepath, session)
                # Each rank may write a shard into it.
                if self._trainer.world_size > 1 and type(self._trainer.strategy).__name__ != "DDPStrategy":
                    self._trainer.strategy.barrier()
                plain(checkpoint, filepath, *more, **options)
        return None

    def _remove_checkpoint(self, plain: Plain, filepath: Any) -> None:
        # A fork knows of its parent's files.
        if self._setting.supervisor.is_behind or self._is_scoring or self._setting.own_place(filepath) != filepath:
            return
        if self._session is None or self._is_over or "://" in str(filepath):
            plain(filepath)
        else:
            self._files.clear(filepath, self._session)


def _numbered(name: str, objects: list[Any]) -> dict[str, Any]:
    return {name + (f"_{number}" if number > 1 else ""): one for number, one in enumerate(objects, 1)}


def _monitored(trainer: Any) -> tuple[str | None, Any]:
    """The metric and its goal: by what the script keeps its best checkpoint, stops early, or lowers its rate."""
    callbacks = (*trainer.checkpoint_callbacks, *trainer.early_stopping_callbacks)
    found = [(getattr(one, "monitor", None), getattr(one, "mode", "min")) for one in callbacks]
    found += [(one.monitor, getattr(one.scheduler, "mode", "min")) for one in trainer.lr_scheduler_configs]
    return next((one for one in found if one[0] and one[0] not in ("step", "epoch")), (None, "min"))


def _parts_of_bar(bar: Any) -> list[str]:
    return [name for name in vars(bar) if name.endswith(("progress_bar", "progress_bar_id", "progress", "_component"))]
