"""The `troupe` command of the wheel, which becomes the program that the wheel holds."""

import os
import signal
import sys
from typing import NoReturn

from .._base.project_files import PACKAGE


def main() -> NoReturn:
    if not os.environ.get("TROUPE_PYTHON"):
        os.environ["TROUPE_PYTHON"] = sys.executable
    # Python ignores these, and a program inherits that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = os.path.join(PACKAGE, "_bin", "troupe")
    os.execv(program, [program, *sys.argv[1:]])
