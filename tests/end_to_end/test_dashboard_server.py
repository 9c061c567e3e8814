"""What the dashboard's server answers and refuses. It needs no browser."""

import contextlib
import http.client
import json
import subprocess
import urllib.request

import pytest
from environments import environment, installs
from harness import SOURCE, TROUPE, troupe
from made_up import MadeUp, sweep_of, troubled_night


@installs()
def test_its_answers_have_the_types_that_the_page_is_checked_against(project, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(project.folder / "cache"))
    project.run("decoder.test={}").finish()
    troubled_night(project.folder / "night")
    sweep_of(project.folder / "sweep", [0.1, 0.01])
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen([TROUPE, "dashboard", project.folder], stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().strip()

            def ask(question):
                return direct.open(f"{address}state?{question}", timeout=30).read().decode()

            incident = json.loads(ask("run=night"))["run"]["incidents"][0]["id"]
            answers = map(ask, ("pick=:night", "run=run0", f"run=night&incident={incident}", "run=sweep&pick=0:sweep"))
            typed = project.write("answers.ts", f"const answers: State[] = [{','.join(answers)}];")
        finally:
            server.terminate()
    tools = environment("lint")
    tsc = [tools / "bin/node", tools / "lib/node_modules/typescript/bin/tsc", "--noEmit", "--strict", "--skipLibCheck"]
    done = subprocess.run([*tsc, SOURCE / "runtime/views/dashboard/page/server.d.ts", typed], capture_output=True)
    assert done.returncode == 0, done.stdout.decode()


@pytest.mark.quick
def test_it_is_read_only_checks_the_host_and_opens_no_path_that_a_request_names(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    troupe("dashboard", __file__, status=2)
    outside = MadeUp(tmp_path / "outside").finish().directory
    run = MadeUp(tmp_path / "runs" / "one").reach(100)
    run.write("logs/evaler.x/kept", "")
    run.crash(job="evaler.x/../../../../../../outside/private", printed="not for the page")
    with subprocess.Popen([TROUPE, "dashboard", tmp_path / "runs"], stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().strip()
            assert address.startswith("http://127.0.0.1:")

            def ask(target, method="GET", **headers):
                with contextlib.closing(http.client.HTTPConnection(address.split("/")[2], timeout=30)) as connection:
                    connection.request(method, target, headers=headers)
                    answer = connection.getresponse()
                    return json.load(answer) if "json" in answer.getheader("Content-Type") else answer.status

            assert [ask("/"), ask("/page.js"), ask("/events?trial=99"), ask("/", Host="localhost:9")] == [200] * 4
            for host in ("evil.example", "localhost.evil.example", ""):
                assert [ask("/events", Host=host), ask("/state", Host=host)] == [403] * 2
            assert [ask(target) for target in ("/config.toml", "/../events.jsonl", "/one/config.toml")] == [404] * 3
            assert ask("/", "POST") == 405
            for name in ("../outside", "%2e%2e%2foutside", outside, "one/../../outside", "one%00", "%"):
                state = ask(f"/state?run={name}&pick=:{name}")
                assert ([each["dir"] for each in state["runs"]], state["overlay"]) == (["one"], [])
            state = ask(f"/state?run=one&incident={run.seq}&trial=-1&decodes=../x&from=nan&to=1e999&pick=9:one")
            assert [incident["details"]["log"] for incident in state["run"]["incidents"]] == [None]
            assert ask(f"/state?run=one&seen={ask('/state?run=one')['version']}") == 204
        finally:
            server.terminate()
