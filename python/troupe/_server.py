"""Starts the fork server. Any Python 3 can parse this file, so that an old one can be told that it is."""

import importlib.util
import json
import os
import signal
import struct
import sys

SOCKET = 3
FOLDER = os.path.dirname(os.path.abspath(__file__))


def load_package() -> None:
    """From this folder, since the script's environment may have no troupe, or another version."""
    spec = importlib.util.spec_from_file_location("troupe", os.path.join(FOLDER, "__init__.py"))
    assert spec is not None
    assert spec.loader is not None
    sys.modules["troupe"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["troupe"])


def main() -> None:
    stop_signals = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    for number in stop_signals:
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, stop_signals)
    if sys.path and os.path.realpath(sys.path[0]) == os.path.realpath(FOLDER):
        del sys.path[0]
    version = tuple(sys.version_info[:2])
    if version < (3, 10):
        text = sys.executable + " is Python " + ".".join(map(str, version)) + ", and scripts need 3.10 or later"
        text += "\n  fix: set task.python to a newer one that has PyTorch"
        body = json.dumps({"type": "failed", "kind": "misuse", "text": text}).encode()
        os.write(SOCKET, struct.pack("<I", len(body)) + body)
        sys.exit(2)
    load_package()
    importlib.import_module("troupe._forking").main(SOCKET, sys.argv[1:])


if __name__ == "__main__":
    main()
