"""The Python half of the bridge. It is compiled into libtroupe-python.so; bridge.cpp is its only caller."""

import gc
import importlib
import importlib.util
import json
import random
import sys
import traceback
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch.utils.data import IterableDataset, default_collate

type Weighted = tuple[torch.Tensor, float]
type NamedTensors = list[tuple[str, torch.Tensor]]

# Bytecode is keyed by size and whole seconds, so a quick edit could go unnoticed. Set after PyTorch's own imports.
sys.dont_write_bytecode = True

_folders: list[Path] = []
_loaded: dict[Path, ModuleType] = {}
_default_dtype = torch.get_default_dtype()


def _user_modules() -> Iterator[tuple[str, Path]]:
    """Modules imported from beside the user's files, but not those of an environment that is kept there."""
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
        if not isinstance(file, str) or not file.endswith(".py"):
            continue
        top = name.partition(".")[0]
        if module in _loaded.values() or any(
            file == f"{folder / top}.py" or file.startswith(f"{folder / top}/") for folder in _folders
        ):
            yield name, Path(file)


def forget_user_modules() -> None:
    if not _folders:
        return
    for name, _ in list(_user_modules()):
        del sys.modules[name]
    sys.path[:] = [entry for entry in sys.path if Path(entry) not in _folders]
    _folders.clear()
    _loaded.clear()
    importlib.invalidate_caches()
    torch.set_default_dtype(_default_dtype)
    gc.collect()


def code_files() -> list[str]:
    return sorted({str(file) for _, file in _user_modules()})


def seed(value: int) -> None:
    random.seed(value)
    np.random.seed(value & 0xFFFFFFFF)  # noqa: NPY002 - the global generator is the one that users' code draws from


def _seed_all(value: int) -> None:
    seed(value)
    torch.default_generator.manual_seed(value)


def describe(error: BaseException) -> str:
    """The traceback, from the first frame that is the user's."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith("<")]
    return "".join(report.format()).rstrip()


def _import(file: Path) -> ModuleType:
    if file in _loaded:
        return _loaded[file]
    if file.parent not in _folders:
        _folders.append(file.parent)
        sys.path.insert(0, str(file.parent))
    known = sys.modules.get(file.stem)
    if known is not None and getattr(known, "__file__", None) == str(file):
        return known
    # A file named like a module that is already in use, such as code.py, must not replace it.
    name = file.stem if known is None else f"troupe_task_{len(_loaded)}_{file.stem}"
    spec = importlib.util.spec_from_file_location(name, file)
    if spec is None or spec.loader is None:
        raise ImportError(f"{file} is not a Python file")
    module = _loaded[file] = sys.modules[name] = importlib.util.module_from_spec(spec)
    _seed_all(0)  # What the file draws as it is imported has to be the same in every job.
    spec.loader.exec_module(module)
    return module


def _callable_in(file: str, name: str) -> Callable[..., Any]:
    module = _import(Path(file))
    found: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(found):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        raise LookupError(f"{file} defines no `{name}`; it defines: {', '.join(own) or 'nothing'}")
    return found


def _moved(value: Any, device: str) -> Any:
    if isinstance(value, torch.Tensor):
        return value.to(device)
    if isinstance(value, Mapping):
        return {key: _moved(item, device) for key, item in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*(_moved(item, device) for item in value))
    if isinstance(value, list | tuple):
        return type(value)(_moved(item, device) for item in value)
    return value


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else repr(value)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=_plain)


class DataSet:
    def __init__(self, function: str) -> None:
        file, _, name = function.rpartition(":")
        make = _callable_in(file, name)
        # The same in every job and trial, and another for each function, so that two random data sets differ.
        _seed_all(zlib.crc32(name.encode()))
        self.items = make()
        if isinstance(self.items, IterableDataset) or not hasattr(self.items, "__len__"):
            raise TypeError(f"{function} must return a map-style dataset, with __len__ and __getitem__")
        self.collate = getattr(self.items, "collate_fn", default_collate)

    def rows(self) -> int:
        return len(self.items)

    def gather(self, rows: list[int], device: str) -> tuple[Any, Any, list[Any]]:
        """The inputs, the targets, and the items that they were collated from."""
        many = getattr(self.items, "__getitems__", None)
        items = many(rows) if many else [self.items[row] for row in rows]
        collated = self.collate(items)
        if device != "cpu":
            collated = _moved(collated, device)
        if not isinstance(collated, list | tuple):
            return collated, None, items
        if len(collated) > 2:
            raise TypeError(f"an item has {len(collated)} parts; make it (inputs, targets), where each may be a tuple")
        return collated[0], collated[1] if len(collated) == 2 else None, items

    @staticmethod
    def references(items: list[Any]) -> list[str]:
        return [_text(item[-1]) if isinstance(item, list | tuple) and len(item) > 1 else "" for item in items]

    @staticmethod
    def content(items: list[Any]) -> bytes:
        def raw(value: Any) -> Iterator[bytes]:
            if isinstance(value, torch.Tensor):
                yield value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes()
            elif isinstance(value, np.ndarray | np.generic):
                yield value.tobytes()
            elif isinstance(value, Mapping | list | tuple):
                for item in value.values() if isinstance(value, Mapping) else value:
                    yield from raw(item)
            elif isinstance(value, str | int | float):
                yield repr(value).encode()

        return b"".join(raw(items))


def _weighted(name: str, value: Any, rows: int) -> Weighted:
    mean, weight = value if isinstance(value, tuple) and len(value) == 2 else (value, rows)
    if isinstance(mean, int | float | np.number | np.bool_):
        mean = torch.tensor(float(mean), dtype=torch.float64)
    if not isinstance(mean, torch.Tensor) or mean.numel() != 1:
        found = f"a tensor of shape {list(mean.shape)}" if isinstance(mean, torch.Tensor) else repr(mean)[:80]
        raise TypeError(f"`{name}` must be one number, the batch's mean, or a pair (mean, weight); it is {found}")
    return mean, float(weight)


class Task:
    def __init__(self, file: str, class_name: str, loss: str, params: str, weights_seed: int) -> None:
        make = _callable_in(file, class_name)
        _seed_all(weights_seed)
        self.module = make(**json.loads(params))
        self.standard_loss = loss
        if not isinstance(self.module, torch.nn.Module):
            raise TypeError(f"{class_name} must make a torch.nn.Module, and made a {type(self.module).__name__}")
        # An existing model may well have a submodule called `loss` or `metrics`, which is not the method meant here.
        self.methods = {
            name: method
            for name in ("loss", "metrics", "decode", "on_step_end", "on_eval_end")
            if callable(method := getattr(self.module, name, None)) and not isinstance(method, torch.nn.Module)
        }
        if not loss and "loss" not in self.methods:
            raise TypeError(f'{class_name} has no loss(inputs, targets); add one, or set task.loss = "cross_entropy"')
        if loss and "loss" in self.methods:
            raise TypeError(f"{class_name} has its own loss(inputs, targets); remove task.loss from the config")

    def state(self, parameters: bool) -> NamedTensors:
        state = self.module.state_dict(keep_vars=True)
        for name, value in state.items():
            if not isinstance(value, torch.Tensor) or torch.nn.parameter.is_lazy(value):
                raise TypeError(f"state_dict entry {name} is no plain tensor; run lazy layers once in __init__")
        return [(name, value) for name, value in state.items() if isinstance(value, torch.nn.Parameter) == parameters]

    def set_training(self, training: bool) -> None:
        self.module.train(training)

    def move_to(self, device: str) -> None:
        self.module.to(device)

    def _outputs(self, inputs: Any, head: dict[str, str]) -> torch.Tensor:
        outputs: torch.Tensor = self.module(inputs, **head)
        return outputs

    def _standard_loss(self, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        if self.standard_loss == "cross_entropy":
            return functional.cross_entropy(outputs, targets)
        # Broadcasting [rows, 1] against [rows] would quietly give another loss.
        return functional.mse_loss(
            outputs, targets.to(torch.promote_types(outputs.dtype, torch.float32)).view_as(outputs)
        )

    def loss(self, inputs: Any, targets: Any, rows: int, head: dict[str, str]) -> Weighted:
        if self.standard_loss:
            return self._standard_loss(self._outputs(inputs, head), targets), rows
        return _weighted("loss", self.methods["loss"](inputs, targets, **head), rows)

    def metrics(self, inputs: Any, targets: Any, rows: int, head: dict[str, str]) -> dict[str, Weighted]:
        found: dict[str, Any] = {}
        if self.standard_loss:
            outputs = self._outputs(inputs, head)
            found["loss"] = self._standard_loss(outputs, targets)
            if self.standard_loss == "cross_entropy" and not targets.is_floating_point():
                found["accuracy"] = (outputs.argmax(1) == targets).double().mean()
        else:
            found["loss"] = self.methods["loss"](inputs, targets, **head)
        if "metrics" in self.methods:
            own = self.methods["metrics"](inputs, targets, **head)
            if not isinstance(own, Mapping):
                raise TypeError(f"metrics() must return a dict of numbers, and returned {repr(own)[:80]}")
            found.update(own)
        try:
            return {str(name): _weighted(name, value, rows) for name, value in found.items()}
        except TypeError as error:
            raise TypeError(f"{error}; the metrics are {', '.join(map(str, found))}") from None

    def decode(self, inputs: Any, head: dict[str, str]) -> list[str]:
        if "decode" in self.methods:
            rows = self.methods["decode"](inputs, **head)
        elif self.standard_loss:
            outputs = self._outputs(inputs, head)
            rows = outputs.argmax(1) if self.standard_loss == "cross_entropy" else outputs.flatten(1).squeeze(1)
        else:
            raise TypeError(f"{type(self.module).__name__} has no decode(inputs), which decoders and predict need")
        return [_text(row) for row in (rows.tolist() if isinstance(rows, torch.Tensor) else rows)]

    def has_callbacks(self) -> bool:
        return "on_step_end" in self.methods or "on_eval_end" in self.methods

    def call_back(self, name: str, folder: str, **context: Any) -> None:
        if name in self.methods:
            self.methods[name](SimpleNamespace(dir=Path(folder), **context))
