"""Checks a frame against its type in troupe/_protocol/frames.py."""

import types
import typing

from troupe._protocol import frames

BY_NAME = {
    typing.get_args(kind.__annotations__["type"])[0]: kind
    for kind in (*typing.get_args(frames.Sent), *typing.get_args(frames.Received))
}


def fits(value, kind):
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if typing.is_typeddict(kind):
        fields = typing.get_type_hints(kind)
        return type(value) is dict and value.keys() == fields.keys() and all(fits(value[k], fields[k]) for k in fields)
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, one) for one in inner)
    if origin is typing.Literal:
        return value in inner
    if origin in (list, dict):
        return type(value) is origin and all(
            fits(one, inner[-1]) for one in (value if origin is list else value.values())
        )
    if kind is float:
        return type(value) in (int, float) or value in ("nan", "inf", "-inf")
    return kind is typing.Any or type(value) is kind


def checked(frame):
    assert fits(frame, BY_NAME[frame["type"]]), frame
    return frame
