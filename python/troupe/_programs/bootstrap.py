"""`python bootstrap.py NAME ARGUMENTS` runs the program in NAME.py here, with a socket to the C++ as descriptor 3.

Any Python 3 can parse this file, so that an old one can be told that it is.
"""

import importlib.util
import json
import os
import signal
import sys

SOCKET = 3
FILE = os.path.abspath(__file__)
FOLDER = os.path.dirname(FILE)


def load_package() -> None:
    """From around this file, since the script's environment may have no troupe, or another version."""
    spec = importlib.util.spec_from_file_location("troupe", os.path.join(os.path.dirname(FOLDER), "__init__.py"))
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
        body = json.dumps({"type": "unusable", "text": text, "was_killed": False}).encode()
        os.write(SOCKET, len(body).to_bytes(4, "little") + body)
        sys.exit(2)
    load_package()
    importlib.import_module("troupe._programs." + sys.argv[1]).main(SOCKET, sys.argv[2:])


if __name__ == "__main__":
    main()
