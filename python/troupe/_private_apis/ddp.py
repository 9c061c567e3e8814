"""Makes DistributedDataParallel forget nothing in a restart.

It puts gradients into buckets, and the place in a bucket decides in which order three or more ranks add a number up.
Left alone, it has one layout in a process's first step and another from then on. Here it gets its lasting layout before
the first step: the parameters from last to first, which is about the order in which their gradients come.
"""

import functools
import weakref
from typing import Any

from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel

_wrappers: "weakref.WeakSet[DistributedDataParallel]" = weakref.WeakSet()


def fix_buckets() -> None:
    """Before the script makes any."""
    make_reducer = DistributedDataParallel._ddp_init_helper
    construct = DistributedDataParallel.__init__

    @functools.wraps(make_reducer)
    def make_reversed(self: Any, parameters: Any, are_sparse: Any, names: Any, static_graph: bool, *more: Any) -> None:
        # Otherwise it never regroups, and reverses the buckets by itself.
        if static_graph or not self.find_unused_parameters:
            names = {len(parameters) - 1 - index: name for index, name in names.items()}
            parameters, are_sparse = parameters[::-1], are_sparse[::-1]
        make_reducer(self, parameters, are_sparse, names, static_graph, *more)
        self.reducer._push_all_rebuilt_params()
        _wrappers.add(self)

    @functools.wraps(construct)
    def construct_and_settle(self: Any, *arguments: Any, **options: Any) -> None:
        construct(self, *arguments, **options)
        # The reducer learns of a static graph only now.
        if self in _wrappers:
            self.reducer._push_all_rebuilt_params()

    DistributedDataParallel._ddp_init_helper = make_reversed  # type: ignore[method-assign]
    DistributedDataParallel.__init__ = construct_and_settle  # type: ignore[method-assign]


def parameters_kept_alike(module: Any, replicas: int) -> list[Any]:
    """Those that it trains, if it is a wrapper that spans all the replicas."""
    inner: Any = (one for one in module.modules() if one in _wrappers) if isinstance(module, Module) else ()
    return [
        parameter
        for wrapper in inner
        if wrapper.process_group.size() == replicas
        for name, parameter in wrapper.module.named_parameters()
        if parameter.requires_grad and name not in wrapper.parameters_to_ignore
    ]


def spans(replicas: int) -> bool:
    return any(wrapper.process_group.size() == replicas for wrapper in _wrappers)


def syncs_buffers() -> bool:
    """After a forward pass without gradients, the next skips the broadcast of buffers. A new process would not."""
    return all(wrapper.require_forward_param_sync for wrapper in _wrappers)


def sync_buffers(in_next_pass: bool = True) -> None:
    for wrapper in _wrappers:
        wrapper.require_forward_param_sync = in_next_pass
