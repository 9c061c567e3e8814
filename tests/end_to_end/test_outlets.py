"""Notices through Apprise to a server on loopback, a real MLflow store, and W&B offline."""

import contextlib
import http.server
import json
import os
import queue
import sqlite3
import subprocess
import sys
import threading

import pytest
from bucket import client_variables, until
from environments import environment, installs
from harness import PATIENCE_SECS, troupe
from manual import follow, typed

pytestmark = installs()
READ_BACK = """if True:
    import glob, json, sys, mlflow
    from wandb.proto.wandb_internal_pb2 import Record
    from wandb.sdk.internal.datastore import DataStore

    client = mlflow.MlflowClient(sys.argv[1])
    found = {"mlflow": {}, "wandb": {}}
    for run in client.search_runs([one.experiment_id for one in client.search_experiments()]):
        metrics = (one for key in run.data.metrics for one in client.get_metric_history(run.info.run_id, key))
        points = [[one.key, one.step, one.value] for one in metrics]
        found["mlflow"][run.info.run_name] = [run.info.status, run.data.params["seed"], points]
    for file in sorted(glob.glob(f"{sys.argv[2]}/trials/*/wandb/wandb/offline-run-*/*.wandb")):
        (store := DataStore()).open_for_scan(file)
        records = [Record.FromString(one) for one in iter(store.scan_data, None)]
        run = next(one.run for one in records if one.HasField("run"))
        items = (one.history.item for one in records)
        rows = ({"/".join(one.nested_key) or one.key: json.loads(one.value_json) for one in row} for row in items)
        points = [[key, row["_step"], value] for row in rows for key, value in row.items() if not key.startswith("_")]
        seed = next(json.loads(one.value_json) for one in run.config.update if one.key == "seed")
        assert run.display_name not in found["wandb"]
        found["wandb"][run.display_name] = [seed, points]
    print(json.dumps(found))
"""


class Inbox(http.server.ThreadingHTTPServer):
    def __init__(self):
        self.heard, self.answer = queue.Queue(), 200

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(request):
                notice, answer = json.loads(request.rfile.read(int(request.headers["Content-Length"]))), self.answer
                self.heard.put((answer, notice))
                request.send_response(answer)
                request.end_headers()

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"json://127.0.0.1:{self.server_port}/very-secret-path"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def taken(self):
        return [notice for answer, notice in list(self.heard.queue) if answer == 200]


@pytest.fixture
def inbox(monkeypatch, tmp_path):
    made = Inbox()
    variables = {"TROUPE_PYTHON": environment("away") / "bin/python", "XDG_CONFIG_HOME": tmp_path, "INBOX": made.url}
    for name, value in (variables | {"NO_PROXY": "127.0.0.1"}).items():
        monkeypatch.setenv(name, str(value))
    yield made
    made.shutdown()
    made.server_close()


def test_a_notice_that_fails_is_sent_once_after_a_kill_and_its_url_is_not_stored(project, inbox):
    inbox.answer = 503
    run = project.run(f"notify.urls=['{inbox.url}']").start()
    assert inbox.heard.get(timeout=PATIENCE_SECS)[0] == 503
    run.kill()
    assert run.events("run_ended")[0]["outcome"] == "completed"
    inbox.answer = 200
    for _ in range(2):
        run.finish()
    (notice,) = inbox.taken()
    assert (notice["title"], notice["type"]) == (f"troupe {run.directory.name}: completed", "success")
    assert "completed at step 60" in notice["message"]
    telling = [name for name, file in run.files().items() if b"very-secret" in file.read_bytes()]
    assert telling == ["secrets.toml"]


def test_a_user_sets_notices_once_and_a_halt_says_what_to_do(project, inbox, tmp_path):
    (tmp_path / "troupe").mkdir()
    (tmp_path / "troupe/defaults.toml").write_text('[notify]\nurls = ["${INBOX}"]\n')
    project.run("notify.urls=[]").finish()
    project.run("recovery={loss_upper_bound=0.001, max_trials=1}").finish(status=1)
    (notice,) = inbox.taken()
    assert (notice["title"], notice["type"]) == ("troupe run1: diverged", "failure")
    assert "what might have saved it" in notice["message"]
    for url, said in (("${UNSET}", "which is not set"), ("nowhere://secret", "does not know this kind of URL")):
        refused = project.run(f"notify.urls=['{url}']").finish(status=2).stderr
        assert (said in refused, "secret" in refused) == (True, False)


def test_an_error_that_the_journal_cannot_hold_is_told_too(project, inbox):
    run = project.run("notify.urls=['${INBOX}']", "train.max_steps=1000000000").start()
    run.next("progress")
    run.directory.rename(project.folder / "moved")
    run.wait(1)
    (notice,) = inbox.taken()
    assert ("stopped by an error" in notice["title"], "was deleted, moved or replaced" in notice["message"]) == (1, 1)


def count_metrics(file):
    with (
        contextlib.suppress(sqlite3.Error),
        contextlib.closing(sqlite3.connect(f"file:{file}?mode=ro", uri=True)) as base,
    ):
        return base.execute("select count(*) from metrics").fetchone()[0]
    return 0


def test_trackers_hold_the_runs_own_curves_after_a_kill_and_a_rollback(project, tmp_path):
    python, uri = environment("trackers") / "bin/python", f"sqlite:///{tmp_path}/mlflow.db"
    variables = os.environ | {"TROUPE_PYTHON": python, "WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    variables |= {"HOME": tmp_path, "MLFLOW_DISABLE_TELEMETRY": "true"}
    project.x[7] *= 1e6
    project.save(x=project.x)
    sets = ["train.max_steps=120", "train.log_every=1", "recovery={loss_upper_bound=20, max_trials=99}"]
    sets += ["evaler.test.max_backlog=2"]
    run = project.run(*sets, "sweep.space={seed=[3, 4]}", f"track={{mlflow='{uri}', wandb='tests'}}")
    # The evaler waits for a node that never comes, so the kill finds a part of the curves in the trackers.
    held = ["--listen=127.0.0.1:0", "--set=train.node=local", "--set=evaler.test.node=late"]
    run.start("--slots=1", *held, env=variables, cwd=tmp_path)
    until(lambda: count_metrics(tmp_path / "mlflow.db") > 0, "MLflow has got nothing")
    run.kill()
    run.finish(env=variables, cwd=tmp_path)
    run.finish(env=variables, cwd=tmp_path)
    assert run.events("rolled_back")

    done = subprocess.run(
        [python, "-c", READ_BACK, uri, run.directory], env=variables, cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    curves = json.loads(troupe("status", run.directory, "--json", "--curves").stdout)["curves"]
    assert len(found["mlflow"]) == len(found["wandb"]) == 2
    for trial, seed in enumerate("34"):
        wanted = sorted(
            [one["metric"] if one["job"] == "trainer" else f"{one['job']}/{one['metric']}", step, value]
            for one in curves
            for step, value in zip(one["steps"], one["values"], strict=True)
            if one["trial"] == trial
        )
        *about, points = found["mlflow"][f"{run.directory.name}-trial-{trial}"]
        assert (about, sorted(points)) == (["FINISHED", seed], wanted)
        *about, points = found["wandb"][f"{run.directory.name}-trial-{trial}"]
        assert (about, sorted(points)) == ([seed], wanted)


def test_the_guides_example_tells_of_its_end(inbox, tmp_path):
    packages = client_variables(0)["PYTHONPATH"]
    variables = {**os.environ, "TROUPE_PYTHON": sys.executable, "PYTHONPATH": packages, "CHAT_URL": inbox.url}
    follow("notifications.md", tmp_path, lambda commands: typed(commands, tmp_path, variables))
    (notice,) = inbox.taken()
    assert "completed" in notice["title"] + notice["message"]
