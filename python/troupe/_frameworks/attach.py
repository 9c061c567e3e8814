"""Attaches to each framework as the script imports it, so that the script needs no line for troupe."""

import importlib.abc
import importlib.util
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from . import hugging_face, lightning
from .setting import Setting
from .watcher import Watcher

_ADAPTERS: dict[str, Callable[[Any, Setting, Watcher], None]] = {
    "lightning.pytorch.trainer.trainer": lightning.attach,
    "pytorch_lightning.trainer.trainer": lightning.attach,
    "transformers.trainer": hugging_face.attach,
}


def to_script(setting: Setting) -> Watcher:
    """Call it just before the script."""
    watcher = Watcher(setting)

    def attach(module: ModuleType) -> None:
        _ADAPTERS[module.__name__](module, setting, watcher)

    for name in _ADAPTERS.keys() & sys.modules.keys():
        attach(sys.modules[name])
    sys.meta_path.insert(0, _Finder(_ADAPTERS.keys() - sys.modules.keys(), attach))
    return watcher


class _Finder(importlib.abc.MetaPathFinder):
    def __init__(self, names: set[str], after_import: Callable[[ModuleType], None]) -> None:
        self._names, self._after_import = names, after_import

    def find_spec(self, fullname: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if fullname not in self._names:
            return None
        others = (one.find_spec(fullname, path) for one in sys.meta_path if one is not self)
        spec = next(filter(None, others), None)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_attach(module: ModuleType) -> None:
                execute(module)
                self._after_import(module)

            spec.loader.exec_module = execute_and_attach  # type: ignore[method-assign]
        return spec
