"""Runs that outlive their machines, in a real S3 server and under a real Kubernetes API server."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
import urllib.request

import harness
import pytest
from bucket import SECRET, Bucket, Relay, until
from environments import installs
from harness import PATIENCE_SECS, SOURCE, TROUPE, Run, Watch, troupe
from kubernetes_cluster import Cluster
from manual import follow, typed

pytestmark = installs()
SCRIPT = """
    import json, time
    def await_store(step):
        # Or all would be trained before anything is sent.
        state = troupe.job.dir.parents[2] / "store.json"
        while os.environ.get("KEEP_PACE") and json.loads(state.read_text())["steps"].get("0", -1) < step:
            time.sleep(0.01)
    toy = Toy()
    if "RANK" in os.environ:
        from torch.distributed.fsdp import fully_shard
        torch.distributed.init_process_group("gloo")
        toy.model = nn.Sequential(nn.Linear(toy.batch(0)[0].shape[1], 800), nn.Linear(800, 800), nn.Linear(800, 1))
        fully_shard(toy.model, mesh=torch.distributed.device_mesh.init_device_mesh("cpu", (2,)))
        toy.optimizer = torch.optim.Adam(toy.model.parameters(), 1e-4)
    else:
        @troupe.evaler
        def valid():
            return toy.score()
    log = open(troupe.job.dir / f"loss-{troupe.job.rank}.csv", "w")
    state = {"model": toy.model, "optimizer": toy.optimizer}
    for step, batch in troupe.steps(toy.batches, state=state, max_steps=64, checkpoint_every=4):
        if step.number % 8 == 3:
            await_store(step.number - 3)
        step.log(loss=(loss := toy.train(*batch)))
        print(step.number, float(loss), file=log)
"""
LONG = ["train.max_steps=1000000000", "checkpoint.every_steps=2000", "train.log_every=500"]


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    made = Bucket(tmp_path_factory.mktemp("bucket"))
    yield made
    made.close()


@pytest.fixture
def relay(bucket):
    made = Relay(bucket.port)
    yield made
    made.close()


@pytest.fixture
def url(bucket, relay, tmp_path, monkeypatch):
    for name, value in (bucket.variables | {"AWS_ENDPOINT_URL": relay.url}).items():
        monkeypatch.setenv(name, value)
    return f"s3://runs/{tmp_path.name}/one"


@pytest.fixture
def stored_scripts(url, scripts, bucket, monkeypatch):
    others = harness.living_descendants
    # The server is one too.
    living = lambda within=0: {pid: line for pid, line in others().items() if pid != bucket.server.pid}  # noqa: E731
    monkeypatch.setattr("script_harness.living_descendants", living)
    scripts.environment |= os.environ
    return scripts.write(SCRIPT)


def status_of(place):
    return json.loads(troupe("status", place, "--json").stdout)


def await_store(run, is_wanted):
    file = run.directory / "store.json"
    with Watch(run.directory) as watch:
        watch.until(lambda: file.exists() and is_wanted(json.loads(file.read_text())), run.process)


def has_trained(state):
    return state["steps"].get("0", 0) > 0


@pytest.mark.parametrize(("sets", "kills"), [([], 4), (["train.replicas=2"], 2)], ids=["alone", "sharded"])
def test_a_run_that_loses_its_disk_at_random_points_ends_with_the_same_bytes(stored_scripts, url, relay, sets, kills):
    calm = stored_scripts.run(*sets)
    calm.finish()
    stored_scripts.environment["KEEP_PACE"] = "1"
    run, draws, cut = stored_scripts.run(*sets, f"store={url}"), random.Random(7), []
    for number in range(kills):
        # Once it has sent a checkpoint, and then in an upload or in any request.
        commits, left = [], [draws.randrange(1, 4 if number % 2 == 0 else 12)]

        def on_request(line, number=number, commits=commits, left=left):
            if line.startswith("PUT") and "/commits/" in line and max(run.steps("checkpoint_saved"), default=0) >= 8:
                commits.append(line)
            elif commits and (number % 2 or (line.startswith("PUT") and "/pieces/" in line)):
                left[0] -= 1
                if left[0] == 0:
                    cut.append(line)
                    run.process.kill()
            return left[0] <= 0

        relay.on_request = on_request
        run.start().wait(-signal.SIGKILL)
        for event in run.events("job_started"):
            assert harness.is_gone(event["pid"], within=PATIENCE_SECS)
        shutil.rmtree(run.directory)
        run._events, run._offset = [], 0
    relay.on_request = lambda line: False
    del run._options["env"]["KEEP_PACE"]
    assert "fetched the run" in run.finish().stderr
    assert "/pieces/" in cut[0]
    assert run.steps("job_started", job="trainer")[-1] > 0
    assert run.modules() == calm.modules()
    logs = [{one.name: one.read_text() for one in each.directory.glob("trials/0/files/*")} for each in (run, calm)]
    assert logs[0] == logs[1]
    if not sets:
        assert run.outcome() == calm.outcome()
    assert not run.events("job_warned")


def test_training_goes_on_through_an_outage_and_the_same_command_catches_up(project, url, relay):
    run = project.run(*LONG, f"store={url}", "store_timeout_secs=2").start()
    await_store(run, has_trained)
    relay.is_down = True
    await_store(run, lambda state: state["problem"])
    run.seen = len(run.events())
    for _ in range(8):
        run.next("checkpoint_removed")
    behind = status_of(run.directory)["store"]
    assert (behind["behind"], behind["steps_behind"] >= 8 * 2000) == (True, True)
    assert "saved steps behind" in troupe("status", run.directory).stdout
    # Nor does the coordinator hold on to what retention has removed.
    held = [os.path.realpath(one) for one in os.scandir(f"/proc/{run.process.pid}/fd")]
    assert len([one for one in held if "(deleted)" in one and "/checkpoints/" in one]) <= 16
    relay.is_down = False
    run.process.terminate()
    run.wait(143)
    assert status_of(url)["trials"][0]["step"] == run.steps("checkpoint_saved", kind="resume")[-1]

    short = project.run(f"store={url}-short", "store_timeout_secs=1")
    relay.on_request = lambda line: "/pieces/" in line
    assert "is behind" in short.finish(status=4).stderr
    relay.on_request = lambda line: False
    short.finish()
    assert (status_of(short.directory)["store"]["behind"], status_of(f"{url}-short")["outcome"]) == (False, "completed")


def test_a_damaged_object_is_noticed_and_its_steps_are_made_again(project, url, bucket):
    first = project.run(f"store={url}")
    first.finish()
    bucket.call(f"""if True:
        import json
        commit = json.loads(files.cat(max(files.ls("{url}/commits"))).splitlines()[0])
        (piece,) = commit["files"]["trials/0/checkpoints/step-00000060.safetensors"]["pieces"]
        key = f"{url}/pieces/{{piece['batch']}}-{{piece['hash']}}"
        files.pipe(key, files.cat(key)[:-1] + b"?")""")
    assert "is damaged" in troupe("pull", url, "--dir", project.folder / "pulled", status=1).stderr
    longer = project.run(f"store={url}", "train.max_steps=80")
    assert "step-00000060.safetensors is damaged" in longer.finish().stderr
    assert longer.steps("job_started", job="trainer")[-1] == 40
    twin = project.run("train.max_steps=80")
    twin.finish()
    troupe("pull", url, "--dir", project.folder / "mended")
    assert Run(None, project.folder / "mended").weights() == longer.weights() == twin.weights()


def test_of_two_machines_the_later_wins_and_a_wrong_command_stops_neither(project, url):
    earlier = project.run(*LONG, f"store={url}").start()
    await_store(earlier, has_trained)
    troupe(*project.run(*LONG, f"store={url}", "seed=5").arguments(), status=2)
    refused_at = time.time()
    await_store(earlier, lambda state: state["time"] > refused_at)
    assert status_of(url)["outcome"] == "running"
    later = project.run(*LONG, f"store={url}").start()
    earlier.wait(5)
    assert "a later command has taken up the run" in earlier.errors.read_text()
    later.ever("progress", lambda event: len(later.events("run_started")) == 2)
    later.process.terminate()
    later.wait(143)
    last = later.steps("checkpoint_saved")[-1]

    # The first machine comes back.
    earlier.start().says("has gone on elsewhere")
    earlier._events, earlier._offset = [], 0
    earlier.ever("job_started", job="trainer", step=last)
    assert (earlier.directory.with_suffix(".superseded") / "events.jsonl").exists()


def test_views_and_forks_take_a_url_and_fetch_only_the_weights_that_they_need(project, url, relay, bucket, tmp_path):
    run = project.run(f"store={url}", "hook=[{on='halted', command=['true', '--token=abcdef123456']}]")
    run.finish()
    other = project.run(f"store={url}-b", "optimizer.learning_rate=0.01")
    other.finish()
    commit = bucket.call(f"print(files.cat(max(files.ls('{url}/commits'))).decode().splitlines()[0])")
    files = json.loads(commit)["files"]
    weights = {piece["hash"]: name for name in files if ".safetensors" in name for piece in files[name]["pieces"]}
    everything = bucket.call(f"print(list(files.cat(files.find('{url}')).values()))")
    assert ((run.directory / "secrets.toml").exists(), "abcdef123456" in everything, SECRET in everything) == (1, 0, 0)

    fetched = []
    relay.on_request = lambda line: fetched.extend(name for key, name in weights.items() if key in line)
    assert troupe("status", url).stdout.startswith(f"{url}: completed at step 60")
    listed = json.loads(troupe("list", url.rpartition("/")[0], "--json").stdout)["runs"]
    assert {one["dir"]: one["outcome"] for one in listed} == {url: "completed", f"{url}-b": "completed"}
    assert "optimizer.learning_rate" in troupe("compare", url, other.directory).stdout
    same = f"import troupe; assert troupe.open({url!r}).curves == troupe.open({str(run.directory)!r}).curves != []"
    paths = {"PYTHONPATH": f"{SOURCE}/python:{os.environ['PYTHONPATH']}", "PATH": f"{TROUPE.parent}:/usr/bin"}
    subprocess.run([sys.executable, "-B", "-c", same], env=os.environ | paths, check=True)
    (tmp_path / "temporary").mkdir()
    variables = os.environ | {"TMPDIR": tmp_path / "temporary"}
    with subprocess.Popen([TROUPE, "dashboard", url], stdout=subprocess.PIPE, text=True, env=variables) as server:
        try:
            page = json.load(urllib.request.urlopen(server.stdout.readline().strip() + "state"))["run"]
        finally:
            server.terminate()
    assert (page["name"], page["outcome"], os.listdir(tmp_path / "temporary")) == (url, "completed", [])
    assert fetched == []

    troupe("fork", url, "--step=40", f"--dir={tmp_path}/fork", "--set=hook=[]")
    assert set(fetched) == {"trials/0/checkpoints/step-00000040.safetensors"}
    fork = Run(None, tmp_path / "fork")
    assert (fork.weights(), fork.events("forked")[0]["parent"]) == (run.weights(), url)
    assert not (fork.directory / "store.json").exists()
    troupe("pull", url, "--best", cwd=tmp_path)
    assert (tmp_path / "one-best/model.safetensors").read_bytes() == run.weights("best")
    assert "in use" in troupe("pull", url, "--best", cwd=tmp_path, status=2).stderr


@pytest.mark.parametrize(
    ("store", "variables", "said"),
    [
        ("s3://runs/x", {"PYTHONPATH": ""}, "-m pip install s3fs"),
        ("s3://runs/x", {"AWS_SECRET_ACCESS_KEY": "wrong"}, "the credentials that the store's library takes"),
        ("nowhere://x", {}, "Protocol not known"),
        ("runs/x", {}, "is not a URL"),
        ("ftp://me:password@127.0.0.1/x", {}, "holds a credential"),
    ],
)
def test_a_store_that_cannot_work_is_refused_before_training(project, url, store, variables, said):
    run = project.run()
    assert said in run.finish("--store", store, status=2, env=os.environ | variables).stderr
    assert not run.directory.exists()


def test_a_folder_serves_as_a_store_and_another_run_is_kept_out_of_it(project, tmp_path):
    store, variables = f"--store=file://{tmp_path}/shared/one", os.environ | {"TROUPE_PYTHON": sys.executable}
    troupe("run", project.config, store, cwd=tmp_path, env=variables)
    weights = Run(None, tmp_path / "runs/config").weights()
    shutil.rmtree(tmp_path / "runs/config")
    troupe("run", project.config, "--set=seed=1", cwd=tmp_path)
    assert (
        "is not the run"
        in troupe("run", project.config, store, "--dir=runs/config", cwd=tmp_path, env=variables, status=2).stderr
    )
    assert "already finished" in troupe("run", project.config, store, cwd=tmp_path, env=variables).stderr
    assert Run(None, tmp_path / "runs/config-2").weights() == weights


def test_what_the_disk_has_lost_comes_back_and_odd_files_hold_up_nothing(project, tmp_path):
    run = project.run(f"store=file://{tmp_path}/shared")
    variables, own = os.environ | {"TROUPE_PYTHON": sys.executable}, run.directory / "trials/0/files"
    own.mkdir(parents=True)
    for name, text in {"loss_by_token.csv": "a,1\n", "token": "abcdefgh\n", os.fsdecode(b"caf\xe9"): ""}.items():
        (own / name).write_text(text)
    said = run.finish(env=variables).stderr
    assert ("token does not go to the store" in said, "its name is not in UTF-8" in said) == (True, True)
    weights = run.weights()
    shutil.rmtree(run.directory / "trials")
    assert "fetched what was missing" in run.finish("--set=train.log_every=7", env=variables).stderr
    troupe("pull", f"file://{tmp_path}/shared", f"--dir={tmp_path}/pulled", env=variables)
    assert Run(None, tmp_path / "pulled").weights() == run.weights() == weights
    assert os.listdir(tmp_path / "pulled/trials/0/files") == ["loss_by_token.csv"]


def test_kubernetes_replaces_a_pod_that_then_goes_on_and_does_not_retry_a_failed_run(stored_scripts, url, tmp_path):
    calm = stored_scripts.run()
    calm.finish()
    with Cluster(tmp_path / "cluster") as cluster:
        variables = stored_scripts.environment | cluster.variables | {"KEEP_PACE": "1"}

        def submit(store, *more):
            words = ["submit", "train.py", "--to=kubernetes", "--image=mine", f"--store={store}", "--gpus=1", *more]
            words += ["--request=cpu=2", "--secret=keys", "--namespace", "default", "--set=train.threads=1"]
            return troupe(*words, cwd=stored_scripts.source, env=variables).stdout.split()[-1]

        (stored_scripts.source / "other.toml").write_text('[task.env]\nDB_PASSWORD = "hunter2hunter2"')
        job = submit(url)
        stored_scripts.edit("max_steps=64", "max_steps=1 / 0")
        pod = cluster.next_pod(job)
        run = Run(None, tmp_path / "first/run")
        run.directory.mkdir(parents=True)
        run.process = cluster.start(pod, run.directory.parent, variables)
        await_store(run, has_trained)
        assert sorted(one.name for one in run.directory.parent.glob("*.*")) == ["puppet.py", "toy.py", "train.py"]
        run.process.terminate()
        cluster.end(pod, run.process.wait(PATIENCE_SECS), is_evicted=True)
        stopped_at = run.steps("checkpoint_saved")[-1]

        del variables["KEEP_PACE"]
        pod = cluster.next_pod(job)
        run = type(calm)(stored_scripts, "", tmp_path / "second")
        run.directory.mkdir()
        cluster.end(pod, cluster.start(pod, run.directory, variables).wait(PATIENCE_SECS))
        until(lambda: cluster.has_condition(job, "Complete"), "the Job has not completed")
        run.directory /= "run"
        assert (run.steps("job_started", job="trainer"), run.modules()) == ([0, stopped_at], calm.modules())

        words = ["submit", "train.py", "--to=kubernetes", "--image=mine", f"--store={url}"]
        said = troupe(*words, cwd=stored_scripts.source, env=variables, status=2).stderr
        assert "changed since the run in it began: train.py" in said
        job = submit(f"{url}-broken")
        pod = cluster.next_pod(job)
        (tmp_path / "third").mkdir()
        # A store that refuses is no reason to give the Job up.
        assert cluster.start(pod, tmp_path / "third", variables | {"AWS_SECRET_ACCESS_KEY": "no"}).wait() == 4
        cluster.end(pod, cluster.start(pod, tmp_path / "third", variables).wait(PATIENCE_SECS))
        until(lambda: cluster.has_condition(job, "Failed"), "the Job has not failed")
        assert len(cluster.pods(job)) == 1

        words += ["--", "--api-key=abcdefgh"]
        assert "holds a credential" in troupe(*words, cwd=stored_scripts.source, env=variables, status=2).stderr


def test_the_guides_example_fetches_the_run(url, tmp_path):
    assert "fetched the run" in follow("spot-machines.md", tmp_path, lambda text: typed(text, tmp_path, os.environ))
