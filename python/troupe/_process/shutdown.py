"""What the interpreter would do at the script's end, and a copy of what is printed until then."""

import contextlib
import gc
import io
import os
import select
import sys
import threading

from .._base.leaving import flush_output
from .._private_apis import cpython

_TAIL_BYTES = 16 << 10


def wind_up() -> None:
    """The job has to report after all this, so it cannot leave it to the interpreter."""
    cpython.wait_for_threads()
    cpython.run_exit_functions()
    # Files that the script never closed. A compressed one is whole only once it is closed.
    files = [one for one in gc.get_objects() if type(one) is not type and issubclass(type(one), io.IOBase)]
    wrappers = [one for one in files if type(one).__module__ in ("gzip", "bz2", "lzma")]
    for finish in [one.flush for one in files] + [one.close for one in wrappers] + [one.flush for one in files]:
        with contextlib.suppress(Exception):
            finish()


class OutputTail:
    """Passes on all that is written to descriptors 1 and 2, by this process or its children, and keeps the end."""

    def __init__(self) -> None:
        flush_output()
        self._tail = b""
        self._log = os.dup(1)
        self._reading, writing = os.pipe()
        self._stopped, self._stop = os.pipe()
        for descriptor in (1, 2):
            os.dup2(writing, descriptor)
        os.close(writing)
        self._thread = threading.Thread(target=self._copy, name="troupe-output", daemon=True)
        self._thread.start()

    def stop(self) -> str:
        flush_output()
        for descriptor in (1, 2):
            os.dup2(self._log, descriptor)
        os.write(self._stop, b"!")
        # A child that never stops printing must not hold up the end.
        self._thread.join(5)
        return self._tail.decode(sys.getfilesystemencoding(), errors="replace")

    def _copy(self) -> None:
        poll = select.poll()
        poll.register(self._reading, select.POLLIN)
        poll.register(self._stopped, select.POLLIN)
        while self._reading in dict(poll.poll()) and (data := os.read(self._reading, 1 << 16)):
            self._tail = (self._tail + data)[-_TAIL_BYTES:]
            with contextlib.suppress(OSError):
                while data:
                    data = data[os.write(self._log, data) :]
