"""Tells from an object's class what can be done with it. No code of the object's is run."""

import array
import collections
import ctypes
import enum
import functools
import io
import logging
import mmap
import os
import queue
import random
import re
import socket
import subprocess
import sys
import threading
import types
import weakref
from collections.abc import Callable
from multiprocessing import sharedctypes
from typing import TypeVar

import torch
from torch import nn

from .._base.project_files import file_of, is_own
from .._determinism.generators import GENERATORS, numpy
from .._private_apis import cpython, pytorch
from . import atoms

Answer = TypeVar("Answer")


def by_class(function: Callable[[type], Answer]) -> Callable[[type], Answer]:
    """Remembers its answers."""
    return functools.lru_cache(maxsize=4096)(function)


class Sort(enum.Enum):
    ATOM = enum.auto()  # A number, a text or the like, which is saved by its value.
    TUPLE = enum.auto()
    CONTAINER = enum.auto()
    INSTANCE = enum.auto()  # Of a class that is written in Python.
    TENSOR = enum.auto()
    ARRAY = enum.auto()
    GENERATOR = enum.auto()  # Of random numbers.
    CELL = enum.auto()
    BOX = enum.auto()  # Of ctypes or multiprocessing, with one `value`.
    FUNCTION = enum.auto()
    METHOD = enum.auto()
    PARTIAL = enum.auto()
    CLASS = enum.auto()
    WEAK = enum.auto()
    WRAPPER = enum.auto()  # DDP's or torch.compile's, which a new process makes as it needs.
    CONSTANT = enum.auto()  # It is written in C, and never changes.
    RESOURCE = enum.auto()  # A file, a socket, a thread or a process.
    HARMLESS = enum.auto()  # No result depends on what it holds, as with a lock, a logger or a progress bar.
    WATCHED = enum.auto()  # It cannot be saved, but a change can be seen, as in an iterator.
    FOREIGN = enum.auto()  # It is written in C, and nothing can be seen of it.


# Subclasses before their bases.
CONTAINERS = (collections.OrderedDict, collections.defaultdict, dict, list, set, collections.deque)
_BASES = (*CONTAINERS, tuple, frozenset, types.SimpleNamespace, object)
_RESOURCES = (io.IOBase, socket.socket, threading.Thread, subprocess.Popen, mmap.mmap, queue.Queue, queue.SimpleQueue)
_HARMLESS = (
    *(type(threading.Lock()), type(threading.RLock()), threading.Condition, threading.Event, threading.local),
    *(logging.Filterer, logging.Manager, type(os.environ), types.ModuleType, types.FrameType, types.TracebackType),
    *(BaseException, weakref.finalize, weakref.WeakSet, torch.cuda.Event, torch.cuda.Stream),
)
_CONSTANTS = (
    *(types.BuiltinFunctionType, types.CodeType, types.MappingProxyType, types.GenericAlias, types.UnionType),
    *(types.MemberDescriptorType, types.GetSetDescriptorType, types.MethodDescriptorType, types.MethodWrapperType),
    *(types.WrapperDescriptorType, type(functools.cache(int)), re.Pattern, torch.layout, torch.memory_format),
    *(property, staticmethod, classmethod),
    *((numpy.ufunc,) if numpy else ()),
)
_BY_BASE: tuple[tuple[tuple[type, ...], Sort], ...] = (
    ((type,), Sort.CLASS),
    ((torch.Tensor,), Sort.TENSOR),
    ((numpy.ndarray,) if numpy else (), Sort.ARRAY),
    (GENERATORS, Sort.GENERATOR),
    ((types.CellType,), Sort.CELL),
    ((ctypes.c_int.__mro__[1], sharedctypes.Synchronized), Sort.BOX),
    ((types.FunctionType,), Sort.FUNCTION),
    ((types.MethodType,), Sort.METHOD),
    ((functools.partial,), Sort.PARTIAL),
    ((weakref.ref,), Sort.WEAK),
    ((tuple, frozenset), Sort.TUPLE),
    ((nn.parallel.DistributedDataParallel, torch.jit.ScriptModule), Sort.WRAPPER),
    (_CONSTANTS, Sort.CONSTANT),
    (_RESOURCES, Sort.RESOURCE),
    (_HARMLESS, Sort.HARMLESS),
    ((pytorch.LOADER_ITERATOR, bytearray, array.array), Sort.WATCHED),
)
_RESOURCE_PACKAGES = ("multiprocessing.", "concurrent.", "asyncio.", "tempfile.", "sqlite3.", "_csv.", "h5py.", "lmdb.")
# These only show or send what they are given, or are machinery that a new process sets up by itself.
_HARMLESS_PACKAGES = (
    *("tqdm.", "rich.", "matplotlib.", "loguru.", "psutil.", "codecarbon.", "typing.", "_abc.", "contextlib."),
    *("wandb.", "mlflow.", "comet_ml.", "neptune.", "clearml.", "aim.", "trackio.", "tensorboard.", "tensorboardX."),
    *("torch.utils.tensorboard.", "torch.profiler.", "torch.autograd.profiler.", "torch.distributed.", "torch.fx."),
    *pytorch.MACHINERY,
)
# A hook that compresses gradients keeps what it has left out.
_HOOK_STATE = "torch.distributed.algorithms."


@by_class
def sort_of(kind: type) -> Sort:
    if atoms.is_atom(kind):
        return Sort.ATOM
    if kind is random.SystemRandom:
        return Sort.CONSTANT
    for bases, sort in _BY_BASE:
        if issubclass(kind, bases):
            return sort
    if issubclass(kind, nn.Module):
        return Sort.WRAPPER if pytorch.is_compiled_wrapper(kind) else Sort.INSTANCE
    packages = [f"{base.__module__}." for base in kind.__mro__[:-1] if base.__module__ != "typing" or base is kind]
    if any(package.startswith(_RESOURCE_PACKAGES) for package in packages):
        return Sort.RESOURCE
    is_state = is_own_class(kind) or issubclass(kind, torch.optim.Optimizer) or kind.__module__.startswith(_HOOK_STATE)
    if not is_state and any(package.startswith(_HARMLESS_PACKAGES) for package in packages):
        return Sort.HARMLESS
    if all(base in _BASES or cpython.is_written_in_python(base) for base in kind.__mro__):
        return Sort.CONTAINER if issubclass(kind, CONTAINERS) else Sort.INSTANCE
    return Sort.WATCHED if hasattr(kind, "__next__") else Sort.FOREIGN


@by_class
def base_of(kind: type) -> type:
    """The class in C whose methods make and fill one of this kind."""
    return next(base for base in _BASES if issubclass(kind, base))


@by_class
def is_own_class(kind: type) -> bool:
    return is_own_module(kind.__module__)


def is_own_module(name: object) -> bool:
    path = file_of(sys.modules.get(name)) if isinstance(name, str) else ""
    return name == "__main__" or (bool(path) and is_own(path))


def is_own_function(function: types.FunctionType) -> bool:
    return is_own_module(function.__globals__.get("__name__"))
