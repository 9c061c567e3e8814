"""What the tests of released runs share with the scripts that made their fixtures."""

import ctypes
import json
import subprocess
import sys
import urllib.request
from pathlib import Path

from harness import SOURCE, TROUPE, troupe

RELEASED = SOURCE / "tests" / "released"
PLACEHOLDER = "@ROOT@"
# Each run, the export to predict with, and the file to predict on.
RUNS = {
    "finished": ("trials/0/exports/final", "new.npy"),
    "killed": ("trials/0/exports/step-00000200", "new.npy"),
    "eventful": ("best", "new.npy"),
    "sweep": ("best", "new.npy"),
    "table": ("best", "table.csv"),
    "module": ("best", "new.npy"),
}
# Those of commit ea4ea20.
SCRIPT_RUNS = ["finished", "killed", "sharded", "fork", "search"]


def checksum(covered):
    xxh3 = ctypes.CDLL(str(Path(sys.prefix) / "lib" / "libxxhash.so.0")).XXH3_64bits
    xxh3.restype, xxh3.argtypes = ctypes.c_uint64, [ctypes.c_char_p, ctypes.c_size_t]
    return b"%08x" % (xxh3(covered, len(covered)) >> 32)


def replace_root(folder, old, new):
    """A journal's line that changes gets a new checksum. The others keep the one that the release wrote."""
    old, new = str(old).encode(), str(new).encode()

    def journal_line(line):
        if old not in line:
            return line
        covered = line.rpartition(b',"check":"')[0].replace(old, new)
        return b'%s,"check":"%s"}\n' % (covered, checksum(covered))

    for file in folder.rglob("*"):
        if not file.is_file() or old not in (content := file.read_bytes()):
            continue
        assert file.suffix != ".safetensors", f"{file} holds a path under its checksum"
        if file.name == "events.jsonl":
            file.write_bytes(b"".join(map(journal_line, content.splitlines(keepends=True))))
        else:
            file.write_bytes(content.replace(old, new))


def without_additions(now, before):
    if isinstance(now, dict) and isinstance(before, dict) and before:
        return {key: without_additions(value, before[key]) for key, value in now.items() if key in before}
    if isinstance(now, list) and isinstance(before, list) and len(now) == len(before):
        return list(map(without_additions, now, before))
    return now


def page_data(directory):
    """The first update that the dashboard pushes."""
    with subprocess.Popen(
        [TROUPE, "dashboard", directory], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as server:
        try:
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(server.stdout.readline().strip() + "events", timeout=60) as stream:
                return json.loads(next(line for line in stream if line.startswith(b"data: ")).removeprefix(b"data: "))
        finally:
            server.terminate()


def status_json(directory):
    return json.loads(troupe("status", directory, "--json").stdout)
