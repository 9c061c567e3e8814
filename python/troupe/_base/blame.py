"""Tells a bug in troupe from the script's own error."""

import traceback
from collections.abc import Callable
from types import CodeType
from typing import Any, TypeVar

from .errors import Failure
from .project_files import PACKAGE

Function = TypeVar("Function", bound=Callable[..., Any])

# The disk, the memory, a device or the script's own syntax may cause these anywhere.
_NOBODYS_BUG = (Failure, OSError, MemoryError, RuntimeError, SyntaxError, Warning)
# What stands in for `open` and the like raises what those would.
_STAND_INS = tuple(f"{PACKAGE}/_script_files/{name}.py" for name in ("intercept", "job_files", "overlay"))
_acting_for_script: set[CodeType] = set()


def acts_for_script(function: Function) -> Function:
    """Marks one that calls the script's objects. What those raise in C has no frame of its own, and is no bug."""
    _acting_for_script.add(function.__code__)
    return function


def is_own_bug(error: BaseException) -> bool:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if not frames or not isinstance(error, Exception) or isinstance(error, _NOBODYS_BUG):
        return False
    code = frames[-1].f_code
    is_about_arguments = code.co_filename in _STAND_INS and isinstance(error, TypeError | ValueError | LookupError)
    return code.co_filename.startswith(f"{PACKAGE}/") and not is_about_arguments and code not in _acting_for_script
