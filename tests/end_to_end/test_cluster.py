"""A coordinator and nodes on loopback, each with a folder of its own."""

import contextlib
import json
import os
import socket
import ssl
import struct
import threading
import tomllib
from pathlib import Path

import pytest
from harness import PATIENCE_SECS, troupe

LISTEN = ["--listen", "127.0.0.1:0", "--slots", "0"]
LONG = ["train.max_steps=3000", "checkpoint.every_steps=300", "task.dropout=0.2"]


def test_a_sweep_on_two_nodes_gives_a_local_runs_bytes(project):
    sets = ["sweep.space={seed=[1, 2, 3, 4]}", "decoder.test={}", "evaler.test.max_backlog=1"]
    # The first trial keeps a's slot until b has come to evaluate it, so b gets a trial too.
    run = project.run(*sets, *LONG, "train.max_steps=900").start(*LISTEN, "--set=evaler.test.node=b")
    assert "waiting for a node" in run.next("job_status")["text"]
    nodes = []
    for name in ("a", "b"):
        nodes.append(project.node(run, name))
        run.next("node_joined")
    run.wait()
    assert [node.wait(PATIENCE_SECS) for node in nodes] == [0, 0]
    assert {event["node"] for event in run.events("job_started", job="trainer")} == {"a", "b"}
    assert (run.directory / "join.toml").stat().st_mode & 0o077 == 0

    twin = project.twin(run)
    assert [run.weights(trial=trial) for trial in range(4)] == [twin.weights(trial=trial) for trial in range(4)]
    assert run.decoded("test", 900) == twin.decoded("test", 900)
    assert run.files().keys() - {"join.toml", "coordinator.toml"} <= twin.files().keys()


def test_code_its_files_and_logs_travel_and_jobs_go_where_they_are_placed(project):
    project.write("helper.py", "def rows(here):\n    import numpy\n    return numpy.load(here / 'x.npy')")
    model = """
    import helper
    def rows():
        print("loaded from", HERE)
        return list(zip(helper.rows(HERE), np.load(HERE / "y.npy")))
    class Net(nn.Linear):
        def __init__(self):
            super().__init__(8, 3)
    """
    sets = ["task.loss=cross_entropy", "task.files=['x.npy', 'y.npy']", "data.train={python='model.py:rows'}"]
    run = project.python_task(model, *sets, "train.node=gpu", "evaler.test.node=local")
    assert "add --listen" in run.finish(status=2).stderr
    run.start(*LISTEN)
    project.node(run, "plain")
    run.next("node_joined")
    project.node(run, "box", "--labels", "big,gpu")
    run.wait()
    assert {(e["job"], e["node"]) for e in run.events("job_started")} == {("trainer", "box"), ("evaler.test", "local")}
    assert f"loaded from {project.folder}/box/cache/" in (run.directory / "trials/0/logs/trainer.log").read_text()


def test_nodes_come_back_after_the_coordinator_does_and_a_dead_nodes_jobs_move(project):
    sets = ["recovery.max_restarts=0", "objective.metric=evaler.test/loss", "evaler.late={data='test', max_backlog=7}"]
    held_for_b = [*LISTEN, "--set=evaler.late.node=b"]
    run = project.run(*LONG, *sets).start(*held_for_b)
    first = project.node(run, "a", "--cache-gib", "0.001")
    run.next("checkpoint_saved", step=300)
    run.kill()
    run.start(*held_for_b).next("job_started", job="trainer")
    run.ever("checkpoint_saved", step=1500)
    first.kill()
    second = project.node(run, "b")
    run.wait()
    assert second.wait(PATIENCE_SECS) == 0
    assert [event["node"] for event in run.events("job_started", job="trainer")] == ["a", "a", "b"]
    assert run.events("node_lost")[0]["node"] == "a"
    assert sum(file.stat().st_size for file in (project.folder / "a/cache/blobs").iterdir()) < 1.5 * 2**20
    assert not [name for name in run.files() if "partial" in name]
    assert run.weights() == project.twin(run).weights()


def test_replicas_span_nodes_only_on_a_trusted_network(project):
    run = project.run("train.replicas=2").start(*LISTEN)
    for name in ("a", "b"):
        project.node(run, name)
        run.next("node_joined")
    assert "--trust-network" in run.events("job_status", job="trainer")[0]["text"]
    assert not run.events("job_started", job="trainer")
    run.kill()
    run.start(*LISTEN, "--trust-network").wait()
    assert {event["node"] for event in run.events("job_started", job="trainer")} == {"a", "b"}
    assert run.weights() == project.twin(run).weights()


class Peer:
    """Speaks to the test's own coordinator as a node would, with whatever credentials it is given."""

    def __init__(self, join_file, folder):
        self.settings = tomllib.loads(Path(join_file).read_text())
        host, _, port = self.settings["address"].rpartition(":")
        self.address = (host, int(port))
        self.pem = folder / f"{port}.pem"
        self.pem.write_text(self.settings["certificate"] + self.settings["key"])

    def connect(self, pem, newest=ssl.TLSVersion.TLSv1_3):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode, context.maximum_version = False, ssl.CERT_NONE, newest
        if pem:
            context.load_cert_chain(pem)
        return context.wrap_socket(socket.create_connection(self.address, timeout=30))

    @staticmethod
    def ask(stream, **greeting):
        text = json.dumps({"protocol": 3, **greeting}).encode()
        stream.sendall(struct.pack(">I", len(text)) + text)
        return Peer.hear(stream)

    @staticmethod
    def hear(stream):
        if not (prefix := stream.recv(4)):
            raise ConnectionError("closed")
        return json.loads(stream.recv(struct.unpack(">I", prefix)[0]))


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def is_closed(connection):
    with connection, contextlib.suppress(ConnectionError):
        while connection.recv(4096):
            pass
    return True


def test_strangers_are_turned_away_while_the_run_goes_on(project):
    other = project.run().start(*LISTEN)
    # The run cannot end before b comes, so it is not the coordinator's exit that closes the strangers' sockets.
    run = project.run(*LONG).start(*LISTEN, "--set=evaler.test.node=b")
    peer, stranger = (Peer(each.join_file(), project.folder) for each in (run, other))
    joining = {"wants": "join", "offer": {"node": "intruder", "slots": 1}}

    for pem, newest in [
        (None, ssl.TLSVersion.TLSv1_3),
        (stranger.pem, ssl.TLSVersion.TLSv1_3),
        (peer.pem, ssl.TLSVersion.TLSv1_2),
    ]:
        with pytest.raises((ssl.SSLError, ConnectionError)):
            peer.ask(peer.connect(pem, newest), **joining)
    web = socket.create_connection(peer.address, timeout=30)
    web.sendall(b"GET / HTTP/1.1\r\nHost: x\r\n\r\n")
    assert is_closed(web)
    assert (
        "protocol version 3, and this node speaks 1"
        in peer.ask(peer.connect(peer.pem), **joining, protocol=1)["refusal"]
    )
    wrong = project.write(
        "wrong.toml", other.join_file().read_text().replace(*(each.settings["address"] for each in (stranger, peer)))
    )
    assert (
        "not the coordinator of this join file's run"
        in troupe("node", wrong, "--dir", project.folder / "c", status=2).stderr
    )

    # They are closed by the cap or the deadline, and cost next to nothing while they last.
    before = cpu_seconds(run.process.pid)
    assert all(map(is_closed, [socket.create_connection(peer.address, timeout=30) for _ in range(200)]))
    assert cpu_seconds(run.process.pid) - before < 0.5

    silent = [socket.create_connection(peer.address, timeout=30) for _ in range(200)]
    project.node(run, "a")
    run.next("node_joined")
    assert all(map(is_closed, silent))
    assert run.process.poll() is None
    project.node(run, "b")
    run.wait()
    assert [event["node"] for event in run.events("node_joined")] == ["a", "b"]
    assert not run.events("job_lost")


def test_a_peer_can_name_only_what_the_run_has_published(project):
    run = project.run().start(*LISTEN)
    peer = Peer(run.join_file(), project.folder)
    control = peer.connect(peer.pem)
    peer.ask(control, wants="join", offer={"node": "a", "slots": 1})
    session = peer.hear(control)["session"]
    worker = next(orders["launch"][0]["worker"] for _ in range(100) if (orders := peer.ask(control))["launch"])

    def refusal(**greeting):
        return peer.ask(peer.connect(peer.pem), **{"session": session, "worker": worker, **greeting})["refusal"]

    assert refusal(wants="manifest") == ""
    assert "no such worker" in refusal(wants="manifest", session="stale")
    assert "that is no hash" in refusal(wants="get", hash=str(run.directory / "coordinator.toml"))
    assert "published no such file" in refusal(wants="get", hash="0" * 32)
    assert "does not have that job" in refusal(
        wants="put", attempt={"trial": 0, "job": "decoder./../../x", "number": 1}
    )
    assert "does not have that job" in refusal(wants="put", attempt={"trial": 0, "job": "trainer", "number": 7})


def test_a_nodes_certificate_cannot_pose_as_the_coordinators(project):
    peer = Peer(project.run().start(*LISTEN).join_file(), project.folder)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(peer.pem)
    with socket.create_server(("127.0.0.1", 0)) as server:

        def pose():
            with contextlib.suppress(OSError):
                context.wrap_socket(server.accept()[0], server_side=True)

        threading.Thread(target=pose, daemon=True).start()
        text = (project.folder / "run0/join.toml").read_text()
        join = project.write(
            "join.toml", text.replace(peer.settings["address"], f"127.0.0.1:{server.getsockname()[1]}")
        )
        errors = troupe("node", join, "--dir", project.folder / "cache", "--patience", "0", status=2).stderr
    assert "certificate purpose" in errors
