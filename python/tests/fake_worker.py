"""The worker's side of docs/development/script-protocol.md, as far as tests need it."""

import contextlib
import itertools
import json
import mmap
import os
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

from frame_types import checked

from troupe._checkpoint_io.tensor_file import TensorFile
from troupe._state.tensors import SPELLINGS

PACKAGE = Path(__file__).parents[1] / "troupe"
SIZES = {spelling: dtype.itemsize for dtype, spelling in SPELLINGS.items()}
TIMEOUT_SECS = 60
PRELUDE = """\
import os, random, sys, torch, troupe
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(2, 4), nn.Dropout(0.2), nn.Linear(4, 1))
optimizer = torch.optim.Adam(model.parameters(), 0.01)
state = {"model": model, "optimizer": optimizer}
def train(step, x=None, scale=1):
    loss = scale * model(torch.randn(3, 2) if x is None else x).square().mean()
    optimizer.zero_grad(); loss.backward(); optimizer.step(); step.log(loss=loss)
    return loss
"""


class End:
    def __init__(self):
        self.socket, self.other = socket.socketpair()
        self.socket.settimeout(TIMEOUT_SECS)

    def send(self, kind, descriptors=(), **fields):
        body = json.dumps(checked({"type": kind, **fields})).encode()
        socket.send_fds(self.socket, [len(body).to_bytes(4, "little") + body], descriptors)

    def receive(self):
        size = int.from_bytes(self._read(4), "little")
        return checked(json.loads(self._read(size), parse_constant=lambda text: 1 / 0))

    def _read(self, size):
        data = b""
        while len(data) < size:
            part = self.socket.recv(size - len(data))
            if not part:
                raise EOFError
            data += part
        return data


class Server(End):
    def __init__(self, *preloads, command=(sys.executable,), env=None):
        super().__init__()
        self.process = subprocess.Popen(
            [
                "sh",
                "-c",
                'exec "$@" 3<&0 </dev/null',
                "sh",
                *command,
                PACKAGE / "_programs/bootstrap.py",
                "fork_server",
                *preloads,
            ],
            stdin=self.other,
            env=os.environ | {"PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1"} | (env or {}),
        )
        self.other.close()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.socket.close()
        self.process.wait(TIMEOUT_SECS)


class Job(End):
    def __init__(self, server, folder, env, start):
        super().__init__()
        self.server, self.folder, self.log = server, folder, folder / "log"
        self.warnings, self.statuses, self.code = [], [], None
        self.inexact = []
        self.read, self.written = set(), []
        with contextlib.ExitStack() as stack:
            page, log = (stack.enter_context(open(path, "a+b")) for path in (folder / "control", self.log))
            page.truncate(0)
            page.truncate(1 << 15)
            self.control = memoryview(mmap.mmap(page.fileno(), 1 << 15)).cast("q")
            self.memory = os.open(folder / "snapshot", os.O_RDWR | os.O_CREAT)
            self.keeper = End()
            server.send("serve", [self.keeper.other.fileno()])
            self.keeper.other.close()
            self.keeper.send("fork", [self.other.fileno(), page.fileno(), self.memory, log.fileno()], env=env)
        self.other.close()
        self.forked = self.keeper.receive()
        self.pid = self.forked["pid"]
        self.send("start", **start)
        self.ready = self.answer()

    def answer(self):
        while (frame := self.receive())["type"] in ("warning", "status", "used", "inexact"):
            if frame["type"] == "inexact":
                self.inexact.append(frame)
            elif frame["type"] == "used":
                self.read |= frame["read"].keys()
                self.written += frame["written"]
            else:
                (self.warnings if frame["type"] == "warning" else self.statuses).append(frame["text"])
        return frame

    def ask(self, kind, expected=None, **fields):
        self.send(kind, **fields)
        frame = self.answer()
        assert expected in (None, frame["type"]), frame.get("text", frame)
        return frame

    def run(self, until, next_batch=None, expected="steps", **fields):
        assert self.ready["type"] == "ready", self.ready["text"]
        usual = {"alarm_above": "inf", "careful": False, "may_spin": True, "rate_scale": 1}
        return self.ask("run", expected, until=until, next_batch=next_batch, **usual | fields)

    def capture(self, numbers=itertools.count()):  # noqa: B008
        """Writes a checkpoint as the worker does, and returns its path."""
        assert self.ready["type"] == "ready", self.ready["text"]
        frame = self.captured = self.ask("capture", "captured")
        header, offset = {"__metadata__": {"state": frame["state"], "exports": frame["exports"]}}, 0
        for name, dtype, shape in frame["tensors"]:
            assert name not in header
            assert offset % SIZES[dtype] == 0
            size = SIZES[dtype]
            for length in shape:
                size *= length
            header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [offset, offset + size]}
            offset += size
        text, path = json.dumps(header).encode(), self.folder / f"{next(numbers)}.safetensors"
        path.write_bytes(len(text).to_bytes(8, "little") + text + os.pread(self.memory, offset, 0))
        return path

    def restore(self, path, resumed=True, expected="restored"):
        return self.ask("restore", expected, file=str(path), resumed=resumed)

    def score(self, job, path, expected="scored"):
        return self.ask("score", expected, job=job, file=str(path), lacks_optimizers=False)

    def finish(self, path, best="", results=None, expected="finished"):
        return self.ask("finish", expected, file=str(path), best=str(best), results=results or {}, is_behind=False)

    def end(self):
        if self.code is None:
            self.keeper.socket.shutdown(socket.SHUT_WR)
            self.code = self.keeper.receive()["code"]
            self.keeper.socket.close()
            self.socket.close()
            os.close(self.memory)


class Project:
    def __init__(self, server, folder):
        self.server, self.folder, self.job = server, folder, None
        self.source = folder / "source"
        self.source.mkdir()

    def write(self, text, name="train.py", prelude=PRELUDE):
        path = self.source / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(prelude + textwrap.dedent(text))
        return self

    def start(self, env=None, **changes):
        """Ends the last job, since they would share their files."""
        self.end_job()
        start = {"job": "trainer", "inspecting": False, "trial": 0, "rank": 0, "is_main": True, "id": "some-id"}
        start |= {"dir": str(self.folder / "own"), "file": str(self.source / "train.py"), "module": "", "args": []}
        start |= {"directory": str(self.source), "seed": 7, "threads": 1, "deterministic": True}
        start |= {"replicas": 1, "store": None, "strict_kernels": True, "hang_timeout_secs": 600, "has_siblings": False}
        start |= {"has_store": False}
        start |= {"fork_step": None, "rights": "all", "scratch": str(self.folder / "scratch" / "job"), "logs": ""}
        start |= {"mirror": "", "false_flags": [], "swept_flags": [], "knows_early": True, "before_early": {}}
        start |= {"validates_beside": False}
        start |= {"code_root": "", "code_copy": "", "max_steps": None, "max_epochs": None, "checkpoint_every": None}
        self.job = Job(self.server, self.folder, env or {}, start | changes)
        return self.job

    def end_job(self):
        if self.job:
            self.job.end()

    def straight(self, steps, **options):
        job = self.start(**options)
        # It also reports where the script asks for a checkpoint.
        while (made := job.run(steps))["wants_checkpoint"] and made["first"] + len(made["next_batches"]) <= steps:
            if made["last"]:
                break
        return job.capture()

    def assert_exact(self, steps, stops, **options):
        """A restart at each stop, and a return to it in the same process, end with an undisturbed run's bytes."""
        job, saved = self.start(**options), []
        for stop in stops:
            if stop:
                job.run(stop)
            saved.append(job.capture())
        job.run(steps)
        wanted = job.capture().read_bytes()
        assert self.straight(steps, **options).read_bytes() == wanted
        for path in saved:
            job = self.start(**options)
            job.restore(path)
            job.run(steps)
            assert job.capture().read_bytes() == wanted
        return saved, wanted


def tensors_of(path, prefix=""):
    with contextlib.closing(TensorFile(str(path))) as file:
        return {name: file.read(name).tolist() for name in file._entries if name.startswith(prefix)}
