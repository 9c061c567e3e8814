"""Saves and restores an optimizer exactly.

load_state_dict() would not: it casts the state to each parameter's type, replaces the groups that a script may hold,
and refuses a group that was added during training.
"""

from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from .._base.errors import does_not_fit
from .._private_apis import pytorch
from .decode import Loader
from .dtensor import is_sharded
from .encode import Node, Saver, Unsaveable


def is_ordinary(value: Any) -> bool:
    """Whether it is an optimizer whose state_dict() is known to hold its groups and state and nothing else."""
    kind = type(value)
    if not issubclass(kind, Optimizer):
        return False
    has_usual_methods = kind.state_dict is Optimizer.state_dict and kind.load_state_dict is Optimizer.load_state_dict
    return has_usual_methods and not pytorch.has_state_dict_hooks(value)


def save(optimizer: Optimizer, path: str, saver: Saver) -> Node:
    """Call it after the modules are saved, so that parameters go by the names that they have there."""

    def name_of(parameter: Tensor) -> str:
        name = saver.originals.note(parameter, f"{path}.parameter")
        if name is None:
            why = "it was given a parameter that state did not hold when the loop began"
            raise Unsaveable(path, why, "make every parameter before the loop, and put its module in state")
        return name

    groups, state = [], []
    for index, group in enumerate(optimizer.param_groups):
        options = {key: value for key, value in group.items() if key != "params"}
        node = saver.save(options, f"{path}.groups.{index}", "optimizer")
        groups.append({"parameters": [name_of(parameter) for parameter in group["params"]], "options": node})
    for key, value in optimizer.state.items():
        if isinstance(key, Tensor):
            name = name_of(key)
            state.append({"parameter": name, "value": saver.save(value, f"{path}.{name}", "optimizer")})
            if is_sharded(key):
                state[-1]["is_sharded"] = True
        else:
            state.append({"key": saver.save(key, path), "value": saver.save(value, f"{path}.{key}", "optimizer")})
    return {"groups": groups, "state": state}


def load(optimizer: Optimizer, node: Node, loader: Loader) -> None:
    def parameter(name: str) -> Any:
        found = loader.originals.get(name)
        if found is None:
            raise does_not_fit(f"its optimizer trains `{name}`, which state does not hold")
        return found

    groups = optimizer.param_groups
    del groups[len(node["groups"]) :]
    groups.extend({"params": []} for _ in node["groups"][len(groups) :])
    for group, saved in zip(groups, node["groups"], strict=True):
        parameters = group["params"]
        parameters[:] = map(parameter, saved["parameters"])
        group.clear()
        group.update(params=parameters, **loader.load(saved["options"]))
    # First, so that the old moments and the new are never held together.
    optimizer.state.clear()
    for entry in node["state"]:
        key = parameter(entry["parameter"]) if "parameter" in entry else loader.load(entry["key"])
        loader.parameter, loader.was_sharded = key if "parameter" in entry else None, "is_sharded" in entry
        optimizer.state[key] = loader.load(entry["value"])
    loader.parameter = None
