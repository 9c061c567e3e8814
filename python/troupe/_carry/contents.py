"""Reads and writes what an object holds, past any method that its class overrides."""

import collections
import functools
import types
from collections.abc import Iterable, Iterator
from typing import Any

from .._private_apis import pytorch
from .._state.encode import class_name, find_class
from .scopes import Scope
from .sorts import Sort, base_of, by_class, is_own_class, is_own_function, is_own_module, sort_of

_OF_ANY_CLASS = ("__", "_abc_")


def fields_of(holder: Any) -> dict[str, Any] | None:
    """A copy of its attributes or variables. None if it has none that a step could change."""
    kind = type(holder)
    sort = sort_of(kind)
    if issubclass(kind, Scope):
        return holder.read()  # type: ignore[no-any-return]
    if sort is Sort.CELL:
        try:
            return {"": holder.cell_contents}
        except ValueError:
            return {}
    if sort is Sort.BOX:
        return {"value": holder.value}
    if sort is Sort.CLASS:
        own = vars(holder).items() if is_own_class(holder) else ()
        return {name: value for name, value in own if not name.startswith(_OF_ANY_CLASS)} if own else None
    if sort is Sort.FUNCTION:
        return dict(vars(holder)) if is_own_module(holder.__module__) else None
    if sort is Sort.TENSOR:
        return pytorch.settings_of(holder)
    if sort not in (Sort.INSTANCE, Sort.CONTAINER) or kind in _BARE:
        return None
    fields = dict(object.__getattribute__(holder, "__dict__")) if kind.__dictoffset__ else {}
    for name, slot in _slots_of(kind).items():
        try:
            fields[name] = slot.__get__(holder)
        except AttributeError:
            continue
    return fields


def write_fields(holder: Any, values: dict[str, Any], gone: Iterable[str] = ()) -> None:
    kind = type(holder)
    sort = sort_of(kind)
    if issubclass(kind, Scope):
        holder.write(values, gone)
    elif sort is Sort.CELL:
        if values:
            holder.cell_contents = values[""]
    elif sort is Sort.BOX:
        holder.value = values.get("value", holder.value)
    elif sort is Sort.TENSOR:
        pytorch.change_settings(holder, values, gone)
    elif sort is Sort.CLASS:
        for name, value in values.items():
            type.__setattr__(holder, name, value)
        for name in set(gone) & vars(holder).keys():
            type.__delattr__(holder, name)
    else:
        slots = _slots_of(kind)
        attributes = object.__getattribute__(holder, "__dict__") if kind.__dictoffset__ else {}
        for name, value in values.items():
            if name in slots:
                slots[name].__set__(holder, value)
            else:
                attributes[name] = value
        for name in set(gone) & (fields_of(holder) or {}).keys():
            if name in slots:
                slots[name].__delete__(holder)
            else:
                del attributes[name]


def items_of(container: Any) -> tuple[list[Any] | None, list[Any]]:
    """Its keys, if it has any, and its items. For a plain list that is the list itself."""
    kind = type(container)
    if kind is list:
        return None, container
    if sort_of(kind) is Sort.ARRAY:
        return None, container.ravel().tolist()
    base: Any = base_of(kind)
    if issubclass(base, dict):
        return list(base.keys(container)), list(base.values(container))
    return None, list(base.__iter__(container))


def write_items(container: Any, keys: list[Any] | None, items: list[Any]) -> None:
    if sort_of(type(container)) is Sort.ARRAY:
        for index, item in enumerate(items):
            container.flat[index] = item
        return
    base: Any = base_of(type(container))
    if base is set and _edit_set(container, items):
        return
    base.clear(container)
    if keys is not None:
        for key, item in zip(keys, items, strict=True):
            base.__setitem__(container, key, item)
    else:
        (base.update if base is set else base.extend)(container, items)


def _edit_set(members: set[Any], items: list[Any]) -> bool:
    """Its order depends on the table that it has grown, so that is kept if it gives the order of the `items`."""
    for gone in set.difference(members, items):
        set.discard(members, gone)
    set.update(members, items)
    return list(set.__iter__(members)) == items


def links_of(value: Any) -> Iterator[tuple[str, Any]]:
    """What it refers to for good, each with the step that leads there."""
    kind = type(value)
    sort = sort_of(kind)
    if sort is Sort.CLASS:
        yield from (
            (f".__mro__[{index}]", base) for index, base in enumerate(value.__mro__[1:], 1) if is_own_class(base)
        )
        if is_own_class(value):
            yield from ((f".{name}", one) for name, one in vars(value).items() if type(one) is types.FunctionType)
    elif sort is Sort.FUNCTION and is_own_function(value):
        yield from zip((f".{name}" for name in value.__code__.co_freevars), value.__closure__ or (), strict=True)
        yield from ((".__defaults__", value.__defaults__), (".__kwdefaults__", value.__kwdefaults__))
    elif sort is Sort.FUNCTION:
        yield ".__wrapped__", vars(value).get("__wrapped__")
    elif sort is Sort.WRAPPER:
        yield from ((f".{name}", child) for name, child in pytorch.wrapped_modules(value).items())
    else:
        yield from ((f".{name}", getattr(value, name)) for name in _LINKS.get(kind, ()))
        if issubclass(kind, collections.defaultdict):
            yield ".default_factory", value.default_factory
        if is_own_class(kind) or _has_no_name(kind):
            yield ".__class__", kind


_BARE = (dict, list, set, collections.deque, collections.OrderedDict, collections.defaultdict)
_LINKS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__self__", "__func__"),
    types.BuiltinMethodType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}


@by_class
def _has_no_name(kind: type) -> bool:
    """A library may make a class for one object, as PyTorch's parametrizations do."""
    return sort_of(kind) is Sort.INSTANCE and find_class(class_name(kind)) is not kind


@by_class
def _slots_of(kind: type) -> dict[str, Any]:
    return {
        name: slot
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for name, slot in vars(base).items()
        if type(slot) is types.MemberDescriptorType
    }
