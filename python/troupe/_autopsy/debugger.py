"""pdb for one step, which stops first in the script's own code."""

import pdb
import socket
import sys
from types import FrameType

from .._base.project_files import PACKAGE, is_own
from .._private_apis import cpython


class Debugger(pdb.Pdb):
    """It reads its commands from that descriptor."""

    def __init__(self, commands: int) -> None:
        super().__init__(stdin=socket.socket(fileno=commands).makefile(), stdout=sys.stdout, nosigint=True)
        self.use_rawinput = self._is_armed = self._has_stopped = False

    def arm(self) -> None:
        if self._is_armed:
            return
        self._is_armed = True
        self.reset()
        frame: FrameType | None = cpython.caller_frame(1)
        while frame is not None:
            frame.f_trace, self.botframe, frame = self.trace_dispatch, frame, frame.f_back
        sys.settrace(self.trace_dispatch)

    def disarm(self) -> None:
        sys.settrace(None)

    def after_error(self, error: BaseException) -> None:
        self.disarm()
        self.message(f"{type(error).__name__}: {error}")
        self.reset()
        self.interaction(None, error.__traceback__)

    def stop_here(self, frame: FrameType) -> bool:
        code = frame.f_code
        if self._has_stopped:
            return not code.co_filename.startswith(f"{PACKAGE}/") and super().stop_here(frame)
        # A script of Hugging Face's may have no line of its own in a step.
        return (is_own(code.co_filename) and not code.co_filename.startswith("<")) or code.co_name == "compute_loss"

    def preloop(self) -> None:
        self._has_stopped = True
        super().preloop()

    def do_quit(self, arg: str) -> bool | None:
        """Lets the step run to its end, where the replay does too."""
        self.clear_all_breaks()
        return self.do_continue("")

    do_q = do_exit = do_EOF = do_quit
