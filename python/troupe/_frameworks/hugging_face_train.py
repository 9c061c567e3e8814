"""One call of the `Trainer.train` of transformers, with a boundary before each step's first fetch.

The loop keeps its place in local variables, so after a restore it is taken there through turns that do nothing.
"""

import json
import os
import shutil
from collections.abc import Callable
from types import FrameType
from typing import Any, TypedDict

from .._api.framework import Session, recorded
from .._api.loop import ignore
from .._data_position import worker_states
from .._data_position.recorded import Recorded
from .._private_apis import cpython
from .._script_files.intercept import direct
from .event_files import EventFiles
from .own_checkpoints import OwnCheckpoints
from .patches import wrap
from .setting import Setting

Plain = Callable[..., Any]

LOOPS = ("_inner_training_loop", "_run_epoch")
_TIMINGS = ("runtime", "samples_per_second", "steps_per_second", "preparation_time", "jit_compilation_time")
# A hook's frame, and that of its wrapper.
_TO_THE_LOOP = 2


class Place(TypedDict):
    """Epochs are counted from this call's first."""

    epoch: int
    # How many updates of that epoch are behind, and the loop's own count of its batches. None before the epoch.
    update: int | None
    step: int


class _History:
    """The list of all that was logged, as one text, since it grows to more objects than are carried."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer

    def state_dict(self) -> dict[str, Any]:
        return {"text": json.dumps(self._trainer.state.log_history, default=_plain_value).encode()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._trainer.state.log_history = json.loads(state["text"])


class Train:
    def __init__(self, trainer: Any, name: str, module: Any, setting: Setting, files: OwnCheckpoints) -> None:
        self._trainer, self._name, self._setting, self._files = trainer, name, setting, files
        handler = trainer.callback_handler
        self._events = EventFiles(lambda: [getattr(one, "tb_writer", None) for one in handler.callbacks])
        # Before `eval_on_start` starts any.
        worker_states.follow()
        self._session: Session | None = None
        self._data: Recorded[Any] | None = None
        self._epoch, self._update = -1, 0
        self._loss: Any = None
        # Where the restored state stands, until the loop has come there.
        self._goal: Place | None = None
        self._is_over = self._has_epoch_ended = self._is_beside = self._is_scoring = False
        hooks: dict[Any, dict[str, Plain]] = {
            trainer: {
                "get_batch_samples": self._fetch,
                "training_step": self._train_on,
                "_maybe_log_save_evaluate": self._after_step_or_epoch,
                "_evaluate": self._evaluate,
                "_save_checkpoint": self._save_checkpoint,
                "_load_rng_state": self._unless_passing,
            },
            handler: {
                "on_epoch_begin": self._begin_epoch,
                "on_epoch_end": self._end_epoch,
                "on_evaluate": self._hear_results,
                "on_log": self._hear_log,
            },
        }
        self._hooked = {holder: list(own) for holder, own in hooks.items()}
        self._undo = [wrap(holder, name, hook) for holder, own in hooks.items() for name, hook in own.items()]
        # The loop opens its loader by no method of the trainer's.
        module.iter = self._open
        self._undo.append(lambda: delattr(module, "iter"))

    def close(self) -> None:
        while self._undo:
            self._undo.pop()()

    @property
    def _is_passing(self) -> bool:
        return self._is_over or self._goal is not None

    # The loop

    def _begin_epoch(self, plain: Plain, args: Any, state: Any, control: Any) -> Any:
        self._epoch, self._update = self._epoch + 1, 0
        if self._session is None:
            self._session = self._begin(cpython.caller_frame(_TO_THE_LOOP))
            self._pass_boundary({"epoch": 0, "update": None, "step": -1})
        self._trainer.control.should_epoch_stop &= not self._is_passing
        self._arrive_if_at(None)
        return self._trainer.control if self._is_passing else plain(args, self._trainer.state, self._trainer.control)

    def _open(self, *arguments: Any) -> Any:
        if self._data is None or cpython.caller_frame(1).f_code.co_name not in LOOPS:
            return iter(*arguments)
        (self._data.data,) = arguments
        return self._data if self._is_passing else iter(self._data)

    def _fetch(self, plain: Plain, batches: Any, *more: Any, **options: Any) -> Any:
        assert self._data is not None
        loop, control = cpython.caller_frame(_TO_THE_LOOP), self._trainer.control
        # A stream that has run dry gives empty turns for the rest of its epoch.
        is_dry = self._data.length is None and getattr(self._data.data, "end_of_dataloader", False)
        if self._loss is not None and not is_dry and not self._is_passing:
            self._pass_boundary({"epoch": self._epoch, "update": self._update, "step": loop.f_locals["step"]})
        if goal := self._arrive_if_at(self._update):
            cpython.write_locals(loop, {"step": goal["step"]})
        self._update += 1
        if not self._is_passing:
            return plain(batches, *more, **options)
        if self._goal is None or self._goal["epoch"] > self._epoch:
            # With a count below 0, it would take the epoch for empty, and stop.
            cpython.write_locals(loop, {"step": 0})
            control.should_epoch_stop = True
            control.should_training_stop |= self._is_over
        return [], None

    def _train_on(self, plain: Plain, *arguments: Any, **options: Any) -> Any:
        loss = plain(*arguments, **options)
        # Each is divided by their number already. What the trainer logs would leave a NaN out.
        self._loss = loss.detach() if self._loss is None else self._loss + loss.detach()
        return loss

    def _end_epoch(self, plain: Plain, args: Any, state: Any, control: Any) -> Any:
        self._has_epoch_ended = True
        return control if self._is_passing else plain(args, state, control)

    def _after_step_or_epoch(self, plain: Plain, *arguments: Any, **options: Any) -> None:
        has_epoch_ended, self._has_epoch_ended = self._has_epoch_ended, False
        self._unless_passing(plain, *arguments, **options)
        if not has_epoch_ended:
            return
        trainer, epoch = self._trainer, cpython.caller_frame(_TO_THE_LOOP).f_locals["epoch"]
        is_last = trainer.control.should_training_stop or epoch + 1 >= trainer.state.num_train_epochs
        if not self._is_passing or (is_last and not self._is_over):
            assert self._data is not None
            self._data.close()
            self._pass_boundary({"epoch": self._epoch + 1, "update": None, "step": -1}, is_last)
        if self._is_over:
            trainer.control.should_training_stop = True
            if not self._setting.supervisor.is_behind:
                self._files.end()

    def _unless_passing(self, plain: Plain, *arguments: Any, **options: Any) -> None:
        if not self._is_passing:
            plain(*arguments, **options)

    def _arrive_if_at(self, update: int | None) -> Place | None:
        goal = self._goal
        if goal is None or (goal["epoch"], goal["update"]) != (self._epoch, update):
            return None
        self._goal = None
        return goal

    def _pass_boundary(self, place: Place, is_last: bool = False) -> None:
        session, trainer = self._session, self._trainer
        assert session is not None
        if self._loss is not None:
            session.log({"loss": self._loss})
        self._loss = None
        turn = session.boundary(place, epoch=self._epoch + 1, is_last=is_last)
        self._is_over, self._goal = turn.is_over, turn.note if turn.restored and not turn.is_over else None
        if self._goal is not None:
            # A fork may have more to do than its parent had.
            trainer.control.should_training_stop = False
        if turn.restored and not self._setting.supervisor.is_behind:
            self._files.undo_from(session.step)
            self._events.discard_from(trainer.state.global_step + 1)

    def _begin(self, loop: FrameType) -> Session:
        trainer, handler, args = self._trainer, self._trainer.callback_handler, self._trainer.args
        accelerator, loader = trainer.accelerator, handler.train_dataloader
        optimizer = (
            trainer.optimizer.optimizer
            if type(trainer.optimizer).__name__ == "AcceleratedOptimizer"
            else trainer.optimizer
        )
        state = {"model": trainer.model, "optimizer": optimizer, "scheduler": trainer.lr_scheduler}
        state |= {"history": _History(trainer), "events": self._events}
        state |= {"scaler": accelerator.scaler} if accelerator.scaler is not None else {}
        machinery = [accelerator, accelerator.gradient_state, accelerator.state, trainer._memory_tracker]
        self._data = recorded(loader, apart=[trainer, trainer.model, *machinery])
        validates = args.eval_strategy != "no"
        self._is_beside = validates and self._setting.validates_beside(args.metric_for_best_model)
        threads = self._setting.usual_threads
        session = Session(
            self._name,
            state,
            self._data,
            # Before version 5, the sum of the losses is a variable of the loop.
            carried=[trainer, loop.f_locals.get("tr_loss")],
            last_step=max(trainer.state.max_steps - trainer.state.global_step, 0) or None,
            monitor=(args.metric_for_best_model or "loss").removeprefix("eval_") if validates else None,
            goal="max" if args.greater_is_better else "min",
            # torchrun gives each of several processes one.
            threads=threads if self._setting.start["replicas"] == 1 else 1,
            validate=self._score if self._is_beside else None,
            backward=lambda batch: trainer.training_step(trainer.model_wrapped, batch),
        )
        for one in (self, state["history"], self._events, *machinery):
            ignore(one)
        for holder, names in self._hooked.items():
            session.leave_out(holder, *names)
        session.leave_out(trainer, "_eval_dataloaders", "gather_function", "push_in_progress")
        session.leave_out(trainer.state, "log_history")
        session.leave_out(handler, "eval_dataloader")
        return session

    # What is logged and saved

    def _evaluate(self, plain: Plain, *arguments: Any, **options: Any) -> Any:
        if self._session is None:
            return plain(*arguments, **options)
        if self._is_beside:
            self._trainer.control.should_evaluate = False
            return self._session.report({})
        with self._session.busy():
            return plain(*arguments, **options)

    def _score(self) -> dict[str, Any]:
        """As an evaler. The loggers are the trainer's."""
        self._is_scoring = True
        try:
            return _results_in(self._trainer.evaluate())
        finally:
            self._is_scoring = False

    def _hear_results(self, plain: Plain, args: Any, state: Any, control: Any, metrics: Any, **options: Any) -> Any:
        if self._session is not None:
            self._session.report(_results_in(metrics))
        return plain(args, state, control, metrics, **options)

    def _hear_log(self, plain: Plain, args: Any, state: Any, control: Any, logs: Any, **options: Any) -> Any:
        if self._is_scoring:
            return control
        if self._session is not None and "loss" in logs:
            self._session.log({name: logs[name] for name in logs.keys() - {"loss", "epoch", "learning_rate"}})
        return plain(args, state, control, logs, **options)

    def _save_checkpoint(self, plain: Plain, *arguments: Any, **options: Any) -> None:
        session, trainer = self._session, self._trainer
        assert session is not None
        if self._setting.supervisor.is_behind:
            return

        def remove(remove_tree: Plain, path: Any, *more: Any, **others: Any) -> None:
            if os.path.basename(path).startswith("checkpoint-") and not direct.depth:
                self._files.clear(path, session)
            else:
                remove_tree(path, *more, **others)

        with session.busy():
            self._files.clear(os.path.join(trainer.args.output_dir, f"checkpoint-{trainer.state.global_step}"), session)
            # Each rank writes into it.
            trainer.accelerator.wait_for_everyone()
            undo = wrap(shutil, "rmtree", remove)
            try:
                plain(*arguments, **options)
            finally:
                undo()


def _results_in(metrics: dict[str, Any]) -> dict[str, Any]:
    wanted = (name for name in metrics if name != "epoch" and not name.endswith(_TIMINGS))
    return {name.removeprefix("eval_"): metrics[name] for name in wanted}


def _plain_value(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
