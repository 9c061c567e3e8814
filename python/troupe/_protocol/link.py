"""A socket that carries frames: each is a length, and then a JSON object."""

import json
import math
import socket
import threading
from collections.abc import Mapping
from typing import Any

from .._base.leaving import flush_output, leave
from .frames import Received, Sent

MAX_BYTES = 64 << 20
_MAX_DESCRIPTORS = 5


def finite_json(value: Any) -> Any:
    """The value as JSON can hold it: tensors and arrays become lists, and numbers that are not finite become text."""
    if isinstance(value, float):
        return value if math.isfinite(value) else repr(float(value))
    if isinstance(value, Mapping):
        return {key: finite_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        # Most are a report's, with a number for each step.
        kinds = set(map(type, value))
        if kinds <= {int} or (kinds == {float} and math.isfinite(sum(value))):
            return list(value)
        return [finite_json(item) for item in value]
    return finite_json(value.tolist()) if hasattr(value, "tolist") else value


class Link:
    def __init__(self, descriptor: int) -> None:
        self.socket = socket.socket(fileno=descriptor)
        self.socket.setblocking(True)
        self.socket.set_inheritable(False)
        # Those that came with the last frame.
        self.descriptors: list[int] = []
        # A warning may come from any thread.
        self._sending = threading.RLock()

    def send(self, frame: Sent, or_leave: bool = True) -> None:
        """If the other side has gone, this process ends, unless it has more to do."""
        # The worker may kill this process as soon as it has read the frame.
        flush_output()
        # A lone surrogate, from a file name, would not be UTF-8.
        body = json.dumps(frame, ensure_ascii=False, allow_nan=False).encode(errors="replace")
        if len(body) > MAX_BYTES:
            raise ValueError(f"the `{frame['type']}` message has {len(body)} bytes, and the most is {MAX_BYTES}")
        with self._sending:
            try:
                self.socket.sendall(len(body).to_bytes(4, "little") + body, socket.MSG_NOSIGNAL)
            except ConnectionError:
                if or_leave:
                    leave(1)

    def receive(self) -> Received | None:
        """None once the worker is gone."""
        try:
            first, self.descriptors, _, _ = socket.recv_fds(self.socket, 1, _MAX_DESCRIPTORS)
            size = int.from_bytes(first + self._read(3), "little")
            if size > MAX_BYTES:
                raise ValueError(f"the worker sent a frame of {size} bytes")
            frame: Received = json.loads(self._read(size))
        except (EOFError, ConnectionError):
            return None
        return frame

    def _read(self, size: int) -> bytearray:
        data = bytearray()
        while len(data) < size:
            part = self.socket.recv(min(size - len(data), 1 << 20))
            if not part:
                raise EOFError
            data += part
        return data
