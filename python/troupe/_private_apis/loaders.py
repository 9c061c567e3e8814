"""The insides of a DataLoader, for one that has to give the very batches that it would have given undisturbed."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import DataLoader, dataloader

_kinds: Any = dataloader._DatasetKind
_WithWorkers: Any = dataloader._MultiProcessingDataLoaderIter


def _names_of(function: Any) -> set[str]:
    return set(function.__code__.co_names)


PROBES: dict[str, Callable[[], object]] = {
    "_DatasetKind.create_fetcher": lambda: "create_fetcher" in _names_of(torch.utils.data._utils.worker._worker_loop),
    "the loader's _get_data": lambda: (
        "_get_data" in _names_of(_WithWorkers._next_data) & _names_of(_WithWorkers._reset)
    ),
    "the loader's _task_info": lambda: {"_task_info", "_tasks_outstanding"} <= _names_of(_WithWorkers._next_data),
    "the loader's _index_sampler": lambda: "_index_sampler" in _names_of(dataloader._BaseDataLoaderIter._reset),
}


def wrap_fetchers(wrap: Callable[[Any, Any], Any]) -> None:
    """`wrap` gets what makes each pass's batches, in a worker or here, and its data set. That has a method `fetch`."""
    create = _kinds.create_fetcher
    _kinds.create_fetcher = staticmethod(lambda kind, dataset, *more: wrap(create(kind, dataset, *more), dataset))


def hear_workers(hear: Callable[[Any, int, Any], Any]) -> None:
    """`hear` gets the iterator, a task's number in its pass, and what a worker has made. It returns the batch."""
    get = _WithWorkers._get_data

    def get_heard(iterator: Any) -> tuple[Any, Any]:
        task, made = get(iterator)
        return task, hear(iterator, task, made)

    _WithWorkers._get_data = get_heard


def is_batch(task: Any, made: Any) -> bool:
    """A worker also sends its errors, and says when a pass begins and when its stream has ended."""
    notices = (torch._utils.ExceptionWrapper, torch.utils.data._utils.worker._IterableDatasetStopIteration)
    return isinstance(task, int) and not isinstance(made, notices)


def lasting_iterator(loader: DataLoader[Any]) -> Any:
    """That of its persistent workers, if they have started."""
    return vars(loader).get("_iterator")


def start_idle_workers(loader: Any) -> Any:
    """As if they had ended a pass, but with no draw from a generator or the sampler. Returns their iterator."""
    twin = copy.copy(loader)
    vars(twin).update(
        sampler=[], batch_sampler=None if loader.batch_sampler is None else [], generator=torch.Generator()
    )
    loader._iterator = twin._get_iterator()
    loader._iterator._index_sampler = loader._index_sampler
    return loader._iterator


def await_workers(iterator: Any) -> None:
    """Until they have made all the batches that were asked of them."""
    for task, waiting in list(iterator._task_info.items()):
        while len(iterator._task_info[task]) == 1 and iterator._workers_status[waiting[0]] and not iterator._shutdown:
            number, made = iterator._get_data()
            iterator._tasks_outstanding -= 1
            iterator._task_info[number] += (made,)
            if isinstance(made, torch.utils.data._utils.worker._IterableDatasetStopIteration):
                iterator._workers_status[made.worker_id] = False
