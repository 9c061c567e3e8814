"""Kubernetes' own API server and Job controller on loopback. The test plays the kubelet."""

import json
import os
import subprocess
import sys

from bucket import free_ports, until
from environments import environment
from harness import TROUPE


class Cluster:
    def __init__(self, folder):
        folder.mkdir()
        self.folder, self.programs, self.processes, self.seen = folder, environment("away") / "bin", [], set()
        (folder / "bin").mkdir()
        (folder / "bin/kubectl").symlink_to(self.programs / "kubectl")
        self.variables = {"KUBECONFIG": str(folder / "kubeconfig"), "PATH": f"{folder}/bin:{os.environ['PATH']}"}
        self.variables["KUBECACHEDIR"] = str(folder / "cache")

    def __enter__(self):
        clients, peers, api = (f"127.0.0.1:{port}" for port in free_ports(3))
        subprocess.run([f"{sys.prefix}/bin/openssl", "genrsa", "-out", self.folder / "key"], check=True)
        (self.folder / "tokens").write_text("test-token,test,1,system:masters\n")
        config = {
            "clusters": [{"name": "test", "cluster": {"server": f"https://{api}", "insecure-skip-tls-verify": True}}],
            "users": [{"name": "test", "user": {"token": "test-token"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (self.folder / "kubeconfig").write_text(json.dumps(config))
        try:
            self._serve(
                f"etcd --data-dir=etcd --listen-client-urls=http://{clients} --advertise-client-urls=http://{clients}",
                f"--listen-peer-urls=http://{peers} --initial-advertise-peer-urls=http://{peers}",
                f"--initial-cluster=default=http://{peers}",
            )
            self._serve(
                f"kube-apiserver --etcd-servers=http://{clients} --secure-port={api.partition(':')[2]}",
                "--cert-dir=certs",
                "--bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none",
                "--token-auth-file=tokens --service-account-key-file=key --service-account-signing-key-file=key",
                f"--service-account-issuer=https://{api} --service-cluster-ip-range=127.64.0.0/24",
            )
            until(lambda: self._kubectl("get", "--raw=/readyz", check=False), "the API server has not started")
            self._serve(
                "kube-controller-manager --kubeconfig=kubeconfig --leader-elect=false --secure-port=0",
                "--controllers=job,serviceaccount",
            )
            until(lambda: self._kubectl("get", "serviceaccount/default", check=False), "there are no controllers")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.wait()

    def _serve(self, *words):
        program, *options = " ".join(words).split()
        with (self.folder / f"{program}.log").open("w") as log:
            command = [self.programs / program, *options]
            self.processes.append(subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log))

    def _kubectl(self, *words, check=True):
        command = [self.programs / "kubectl", *words]
        done = subprocess.run(command, env=os.environ | self.variables, capture_output=True, text=True)
        assert done.returncode == 0 or not check, done.stderr
        return done.stdout if done.returncode == 0 else None

    def pods(self, job):
        return json.loads(self._kubectl("get", "pods", f"--selector=job-name={job}", "--output=json"))["items"]

    def next_pod(self, job):
        (pod,) = until(lambda: [one for one in self.pods(job) if one["metadata"]["name"] not in self.seen], "no pod")
        self.seen.add(pod["metadata"]["name"])
        return pod

    def start(self, pod, folder, variables):
        (container,) = pod["spec"]["containers"]
        assert (container["command"], container["resources"]["limits"]) == (["troupe"], {"nvidia.com/gpu": "1"})
        self.processes.append(subprocess.Popen([TROUPE, *container["args"]], cwd=folder, env=variables))
        return self.processes[-1]

    def end(self, pod, status, is_evicted=False):
        ended = {"name": "troupe", "image": "mine", "imageID": "", "ready": False, "restartCount": 0}
        # Long ago, which spares the test the controller's pause after a failure.
        ended["state"] = {"terminated": {"exitCode": status, "finishedAt": "2020-01-01T00:00:00Z"}}
        patch = {"phase": "Failed" if status else "Succeeded", "containerStatuses": [ended]}
        if is_evicted:
            patch["conditions"] = [{"type": "DisruptionTarget", "status": "True"}]
        self._kubectl(
            "patch", "pod", pod["metadata"]["name"], "--subresource=status", "-p", json.dumps({"status": patch})
        )

    def has_condition(self, job, kind):
        status = json.loads(self._kubectl("get", "job", job, "--output=json"))["status"]
        return any(one["type"] == kind for one in status.get("conditions", ()))
