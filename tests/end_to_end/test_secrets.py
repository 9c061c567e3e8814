"""Secrets reach the script, and nobody but the run's owner."""

import os
import subprocess
import urllib.error
import urllib.request

import pytest
from harness import TROUPE, troupe

STEM = "Zq81vK3mW7xT"
SCRIPT = """
    import private
    toy = Toy()
    print(sys.argv, os.environ["HF_TOKEN"])

    @troupe.evaler
    def valid():
        lengths = {name: len(os.environ[name]) for name in ("HF_TOKEN", "RENEWED")}
        return {**toy.score(), **lengths, "key": len(sys.argv[2])}

    for step, (x, y) in troupe.steps(toy.batches, state=toy.state, max_steps=4, checkpoint_every=2):
        if step.number == 3 and puppet.once("raised"):
            raise PermissionError(f"{sys.argv[2]} is refused")
        step.log(loss=toy.train(x, y))
"""
CONFIG = f"""
    [task]
    kind = "script"
    file = "train.py"
    args = ["--api-key", "{STEM}-key", "--note=plum"]
    env = {{ HF_TOKEN = "{STEM}-token", RENEWED = "${{MY_TOKEN}}" }}

    [[hook]]
    on = "run_ended"
    command = ["true", "plum", "https://example.invalid/{STEM}"]
"""


def holding(text, run):
    return {name: file for name, file in run.files().items() if text.encode() in file.read_bytes()}


def get(address, user=None):
    own = os.geteuid()
    os.seteuid(user or own)
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address, timeout=60) as reply:
            return reply.read().decode()
    except urllib.error.HTTPError as refusal:
        return refusal.code
    finally:
        os.seteuid(own)


@pytest.fixture
def dashboard():
    servers = []

    def start(*arguments):
        servers.append(subprocess.Popen([TROUPE, "dashboard", *arguments], stdout=subprocess.PIPE, text=True))
        return servers[-1].stdout.readline().strip()

    def close():
        while servers:
            servers[-1].terminate()
            servers.pop().communicate()

    start.close = close
    yield start
    close()


def test_secrets_are_stored_privately_and_shown_nowhere(scripts, dashboard):
    scripts.write(SCRIPT).write(CONFIG, "train.toml", imports="").write(f"KEY = '{STEM}'", "private.py", imports="")
    (scripts.source / "private.py").chmod(0o600)
    scripts.environment["MY_TOKEN"] = "never-stored"
    run, fork = scripts.run(script="train.toml"), scripts.run()
    done = run.finish("--verbose")
    scripts.environment["MY_TOKEN"] = "never-stored-either"
    scripts.troupe("fork", run.directory, "--step=2", "--dir", fork.directory, f"--set=task.env.HF_TOKEN={STEM}")
    scripts.troupe("run", run.directory / "config.toml", "--dir", run.directory, "--set=train.max_steps=6")
    lengths = [
        [e["metrics"][name] for name in ("HF_TOKEN", "RENEWED", "key")]
        for e in (run.events("eval_done")[0], run.events("eval_done")[-1], fork.events("eval_done")[-1])
    ]
    assert lengths == [[18, 12, 16], [18, 19, 16], [12, 19, 16]]

    for each in (run, fork):
        assert not holding("never-stored", each)
        found = holding(STEM, each)
        assert {file.name for file in found.values()} == {
            "secrets.toml",
            "private.py",
            "trainer.log",
            "evaler.valid.log",
        }
        assert {file.stat().st_mode & 0o777 for file in found.values()} == {0o600}
        assert not [name for name in holding("plum", each) if "best/" in str(name) or "exports/" in str(name)]

    page = dashboard(run.directory)
    incident = run.events("job_lost")[0]["seq"]
    views = [
        # The first line is the script's own, which it prints to the terminal before there is a run.
        done.stdout + done.stderr.partition("\n")[2],
        get(f"{page}state?incident={incident}"),
        get(f"{dashboard(scripts.folder)}state"),
    ]
    for words in (["status", run.directory], ["list", scripts.folder], ["compare", run.directory, fork.directory]):
        views += [troupe(*words).stdout, troupe(*words, "--json").stdout]
    assert "(hidden) is refused" in views[0]
    assert "task.env.HF_TOKEN" in views[-2]
    assert not [view for view in views if STEM in view]

    dashboard.close()
    (run.directory / "secrets.toml").unlink()
    assert "give the value with --set" in scripts.troupe("check", run.directory / "config.toml", status=2).stderr
    del scripts.environment["MY_TOKEN"]
    assert "`MY_TOKEN`, which is not set" in scripts.troupe("check", "train.toml", status=2).stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can ask as another user")
def test_the_dashboard_answers_others_only_at_the_address_that_it_shares(project, dashboard):
    run, nobody = project.run(), 65534
    run.finish()
    private, shared = dashboard(run.directory), dashboard(run.directory, "--share")
    bare = shared.rsplit("/", 2)[0]
    assert "completed" in get(f"{private}state")
    assert "completed" in get(f"{bare}/state")
    assert "completed" in get(f"{shared}state", nobody)
    assert "page.js" in get(shared, nobody)
    for address in (private, f"{private}state", f"{private}events", f"{bare}/state", f"{shared[:-2]}x/state"):
        assert get(address, nobody) == 403
