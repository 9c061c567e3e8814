"""A script's top, which is all that it does before its loop: what it may write, and what it sets."""

from collections.abc import Callable
from typing import NoReturn

from .._base.errors import NeedsNewProcess
from .._base.host import Host
from .._checks.flags import Flags
from .._process import early_variables
from .._protocol.frames import Start
from .._script_files import intercept
from .._script_files.job_files import JobFiles


class Top:
    """Make it just before the script runs. `early` are the variables that the fork server was started with for it."""

    def __init__(
        self, start: Start, files: JobFiles, early: dict[str, str], host: Host, fail: Callable[[Exception], NoReturn]
    ) -> None:
        def start_again_with(variables: dict[str, str]) -> NoReturn:
            names = ", ".join(variables) or "no variable"
            fail(NeedsNewProcess(f"the script sets {names} above `import torch`", variables))

        self._flags = Flags(start["false_flags"], start["swept_flags"], start["args"], host)
        files.read_pinned(start["code_root"], start["code_copy"])
        if start["rights"] != "all":
            files.protect_existing(may_create=start["rights"] not in ("once_scoring", "none"))
        if start["logs"]:
            files.keep_logs(start["logs"], start["rank"], host.warn, start["has_store"])
        intercept.hand_to(files)
        self._stop_watching = None if start["knows_early"] else early_variables.watch(early, start_again_with)

    def end(self) -> None:
        if self._stop_watching is not None:
            self._stop_watching()
            self._stop_watching = None
        self._flags.check_all_seen()
