"""Has this process, and each fork of it, write its stack when it crashes or is asked to."""

import faulthandler
import os
import signal

# Of the control page, to which they are appended.
_PLACE = "TROUPE_STACKS"


def offer(control: int) -> None:
    os.environ[_PLACE] = f"/proc/{os.getpid()}/fd/{control}"
    offer_as_parent_does()


def offer_as_parent_does() -> None:
    file = os.open(os.environ[_PLACE], os.O_WRONLY | os.O_APPEND)
    faulthandler.enable(file)
    faulthandler.register(signal.SIGURG, file)
