"""Imports what the user has to install."""

import importlib
import sys
from typing import Any

from .._base.errors import Misuse


def imported(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise missing(name, error) from None


def missing(package: str, error: ImportError) -> Misuse:
    return Misuse(f"{sys.executable} cannot import {package}: {error}", f"{sys.executable} -m pip install {package}")
