"""Three hosts, each a network namespace that the test makes, joined by a bridge in the first."""

import os
import shutil
import subprocess

import pytest
from harness import PATIENCE_SECS, Watch

LISTEN = ["--listen", "192.0.2.1:7878", "--slots", "0"]


class Hosts:
    def __init__(self):
        self.names = {host: f"troupe-{os.getpid()}-{host}" for host in ("hub", "a", "b")}

    def within(self, host):
        return ["ip", "netns", "exec", self.names[host]]

    def ip(self, host, command):
        subprocess.run(["ip", "-n", self.names[host], *command.split()], check=True)

    def connect(self):
        for command in ("link add bridge0 type bridge", "addr add 192.0.2.1/24 dev bridge0", "link set bridge0 up"):
            self.ip("hub", command)
        for number, host in enumerate("ab", start=2):
            self.ip("hub", f"link add to-{host} type veth peer name eth0 netns {self.names[host]}")
            self.ip("hub", f"link set to-{host} master bridge0 up")
            self.ip(host, f"addr add 192.0.2.{number}/24 dev eth0")
            self.ip(host, "link set eth0 up")


@pytest.fixture
def hosts():
    made = Hosts()
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", made.names["hub"]]).returncode != 0:
        pytest.skip("network namespaces need iproute2 and the privilege to make them")
    try:
        for host in "ab":
            subprocess.run(["ip", "netns", "add", made.names[host]], check=True)
        made.connect()
        yield made
    finally:
        for name in made.names.values():
            subprocess.run(["ip", "netns", "delete", name])


def test_a_sweep_survives_a_partition_that_heals_and_a_node_killed_mid_transfer(project, hosts):
    sets = ["sweep.space={seed=[1, 2, 3]}", "task={hidden=[1024, 1024], dropout=0.2}", "recovery.hang_timeout_secs=6"]
    run = project.run(*sets, "train.max_steps=1200", "checkpoint.every_steps=100").start(
        *LISTEN, within=hosts.within("hub")
    )
    nodes = {}
    for host in "ab":
        nodes[host] = project.node(run, host, within=hosts.within(host))
        run.next("node_joined")
    run.ever("checkpoint_saved", trial=0, step=100)

    # Taken off the bridge, its packets vanish without either end being told.
    hosts.ip("hub", "link set to-a nomaster")
    assert run.next("node_lost")["node"] == "a"
    hosts.ip("hub", "link set to-a master bridge0")
    run.next("node_joined", node="a")

    started = run.next("job_started", job="trainer")
    folder = run.directory / f"trials/{started['trial']}/checkpoints"
    with Watch(folder) as watch:
        watch.until(lambda: list(folder.glob(f"*.attempt-{started['attempt']}.partial")), run.process)
    nodes.pop(started["node"]).kill()
    run.wait()

    assert nodes.popitem()[1].wait(PATIENCE_SECS) == 0
    assert all("was lost" in event["reason"] for event in run.events("job_lost"))
    assert not [name for name in run.files() if "partial" in name]
    twin = project.twin(run)
    for trial in range(3):
        assert run.weights(trial=trial) == twin.weights(trial=trial)
        assert run.steps("eval_done", trial=trial) == twin.steps("eval_done", trial=trial)
