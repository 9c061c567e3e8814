"""A real S3 server on loopback, behind a relay that a test can cut or watch."""

import contextlib
import json
import os
import random
import socket
import subprocess
import sys
import threading
import time

from environments import environment
from harness import PATIENCE_SECS

KEY, SECRET = "troupe-test", "not-a-real-secret"


def free_ports(count, also_at=0):
    """Below those that the kernel hands out. With `also_at`, the port that much higher is free too."""
    ports = []
    while len(ports) < count:
        port = random.SystemRandom().randrange(12_000, 22_000)
        with contextlib.suppress(OSError), contextlib.ExitStack() as held:
            for one in {port, port + also_at}:
                held.enter_context(socket.create_server(("127.0.0.1", one)))
            ports += [port] * (port not in ports)
    return ports


def until(look, what):
    """For a server that has no way to be waited for."""
    deadline = time.monotonic() + PATIENCE_SECS
    while not (found := look()):
        assert time.monotonic() < deadline, what
        time.sleep(0.1)
    return found


def client_variables(port):
    """They give this Python s3fs and Apprise too, and keep it from looking for credentials anywhere else."""
    packages = environment("away") / "lib" / f"python3.{sys.version_info.minor}" / "site-packages"
    return {
        "PYTHONPATH": str(packages),
        "TROUPE_PYTHON": sys.executable,
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_MAX_ATTEMPTS": "1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
    }


class Bucket:
    """s3://runs."""

    def __init__(self, folder):
        master, volume, filer, self.port = free_ports(4, also_at=10_000)
        identity = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        (folder / "keys.json").write_text(json.dumps({"identities": [identity]}))
        options = [f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3"]
        options += [f"-master.port={master}", f"-volume.port={volume}", f"-filer.port={filer}", f"-s3.port={self.port}"]
        options += [f"-s3.config={folder}/keys.json", "-s3.port.iceberg=0", "-volume.max=32"]
        options += ["-master.volumeSizeLimitMB=1024", "-volume.minFreeSpace=0"]
        with (folder / "log").open("w") as log:
            command = [environment("away") / "bin/weed", "server", *options]
            self.server = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        self.variables = client_variables(self.port)
        ready = "files.exists('runs') or files.mkdir('runs'); files.pipe('runs/ready', bytes(1 << 20))"
        until(lambda: self.call(ready, check=False) is not None, (folder / "log").read_text())

    def call(self, code, check=True):
        """Python, in which `files` is the store. Returns what it prints."""
        command = [sys.executable, "-c", f"import s3fs; files = s3fs.S3FileSystem()\n{code}"]
        done = subprocess.run(command, env=os.environ | self.variables, capture_output=True, text=True)
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout if done.returncode == 0 else None

    def close(self):
        self.server.kill()
        self.server.wait()


class Relay:
    """`on_request` hears the first line of each request. If it returns True, only half of that is passed on."""

    def __init__(self, port):
        self.is_down, self.on_request, self._port = False, lambda line: False, port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while client := self._listener.accept()[0]:
                server = socket.create_connection(("127.0.0.1", self._port))
                for ends in ((client, server), (server, client)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pass_on, args=ends, daemon=True).start()

    def _pass_on(self, source, target):
        with contextlib.suppress(OSError):
            while (data := source.recv(1 << 16)) and not self.is_down:
                is_request = data.startswith((b"PUT /", b"GET /", b"HEAD /", b"DELETE /"))
                if is_request and self.on_request(data.partition(b"\r")[0].decode()):
                    target.sendall(data[: len(data) // 2])
                    break
                target.sendall(data)
        for end in (source, target):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        source.close()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
