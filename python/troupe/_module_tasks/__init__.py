"""The Python half of a module task, where troupe keeps the loop. libtroupe-python.so is its only caller."""

import sys

from .._base.collector import keeping_for_good
from .._script_files import intercept

intercept.install()

with keeping_for_good():
    from .._base.errors import Misuse
    from .data_set import DataSet
    from .seeding import seed
    from .task import Task
    from .user_code import code_files, describe, forget_user_modules, inputs_used, interpreter_doubt, pin_code

__all__ = [
    "DataSet",
    "Misuse",
    "Task",
    "code_files",
    "describe",
    "forget_user_modules",
    "inputs_used",
    "interpreter_doubt",
    "pin_code",
    "seed",
]

# Bytecode is keyed by size and whole seconds, so a quick edit could go unnoticed. Set after PyTorch's own imports.
sys.dont_write_bytecode = True
