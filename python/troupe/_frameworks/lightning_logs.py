"""What Lightning has logged: the sums of an epoch, and the rows of its CSV files."""

import csv
import dataclasses
import os
from typing import Any

from .patches import wrap

_COUNT = "rows_logged"
# The first is left out where it is a metric of the module's, which is saved with that.
_PARTS = ("value", "cumulated_batch_size", "_forward_cache", "_update_count")
_OPTIONS = ("prog_bar", "logger", "on_step", "on_epoch", "add_dataloader_idx", "metric_attribute")


class EpochSums:
    """What `self.log` has added up. Each sum is a module that wraps its own methods, and so cannot be carried."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer

    def state_dict(self) -> dict[str, Any]:
        return {"sums": [self._saved(one) for one in self._sums().values() if not one.has_reset]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        sums, module = self._sums(), self._trainer.lightning_module
        sums.clear()
        for saved in state["sums"]:
            is_tensor, options = saved["is_tensor"], saved["options"]
            value = saved["parts"]["value"] if is_tensor else module.get_submodule(options["metric_attribute"])
            # With no sync yet, which would be a collective.
            sums.log(saved["fx"], saved["name"], value, batch_size=1, **options)
            made = sums[f"{saved['fx']}.{saved['name']}"]
            reduce = self._trainer.strategy.reduce
            made.meta._sync = dataclasses.replace(made.meta.sync, fn=reduce, **saved["sync"])
            vars(made).update(saved["parts"])

    def _sums(self) -> Any:
        return self._trainer.fit_loop.epoch_loop._results

    @staticmethod
    def _saved(one: Any) -> dict[str, Any]:
        meta, sync = one.meta, one.meta.sync
        options = {name: getattr(meta, name) for name in _OPTIONS}
        return {
            "fx": meta.fx,
            "name": meta.name,
            "is_tensor": one.is_tensor,
            "options": {**options, "reduce_fx": meta.reduce_fx.__name__, "enable_graph": meta.enable_graph},
            "sync": {"_should": sync.should, "rank_zero_only": sync.rank_zero_only},
            "parts": {name: vars(one)[name] for name in _PARTS[not one.is_tensor :] if name in vars(one)},
        }


def count_csv_rows(kind: type) -> None:
    """In an attribute of each writer, which is then carried with the rest."""

    def log(plain: Any, writer: Any, *arguments: Any, **options: Any) -> None:
        vars(writer)[_COUNT] = vars(writer).get(_COUNT, 0) + 1
        plain(writer, *arguments, **options)

    wrap(kind, "log_metrics", log)


def cut_csv(writer: Any) -> None:
    """To the rows and the columns that a restored writer knows of. It writes the file anew for each new column."""
    path = getattr(writer, "metrics_file_path", None)
    if path is None or not os.path.isfile(path):
        return
    wanted = vars(writer).get(_COUNT, 0) - len(writer.metrics)
    with open(path, newline="") as file:
        reader = csv.DictReader(file)
        rows = list(reader)
    if not wanted:
        os.remove(path)
    elif (len(rows), reader.fieldnames) != (wanted, writer.metrics_keys):
        with open(f"{path}.partial", "w", newline="") as file:
            table = csv.DictWriter(file, writer.metrics_keys, extrasaction="ignore")
            table.writeheader()
            table.writerows(rows[:wanted])
        os.replace(f"{path}.partial", path)
