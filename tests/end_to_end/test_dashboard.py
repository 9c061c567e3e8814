import contextlib
import http.client
import re
import subprocess

import pytest
from harness import TROUPE, Watch

from tools import browser as chromium

HOSTILE = "<script>document.title='owned'</script><img src=x>"
# A picture of the first chart, once it has something in the trainer's blue.
PICTURE = """(canvas => canvas && canvas.width > 320
    && canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data
        .some((red, at, all) => at % 4 == 0 && all[at + 2] - red > 150)
    && canvas.toDataURL())(document.querySelector('#charts canvas'))"""


def texts(browser, selector):
    browser.until(f"!!document.querySelector('{selector}')")
    return browser.until(f"[...document.querySelectorAll('{selector}')].map(cell => cell.textContent)")


@pytest.fixture
def browser():
    if not chromium.available():
        pytest.skip("chromium and chromedriver are not on PATH")
    with chromium.Browser() as opened:
        yield opened


@contextlib.contextmanager
def dashboard(run):
    with subprocess.Popen([TROUPE, "dashboard", run.directory], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


def test_the_page_follows_a_live_run_and_shows_users_text_as_text(project, browser):
    rows = [f"{value},{HOSTILE if value > 0 else 'plain'}" for value in project.x[:, 0]]
    project.write("t.csv", "\n".join(["x,label", *rows]))
    sets = ["data.train={file='t.csv', target='label'}", "decoder.test={}", "train.max_steps=10000000"]
    run = project.run(*sets, "checkpoint.every_steps=500", "train.log_every=50").start("--dashboard", "0")
    with Watch(project.folder) as watch:
        browser.open(watch.until(lambda: re.search(r"http://\S+/", run.errors.read_text()), run.process)[0])
    first = browser.until(PICTURE)
    browser.until(f"(picture => picture && picture != '{first}')({PICTURE})")

    assert HOSTILE in texts(browser, "#decodes td")
    assert browser.until("[document.querySelectorAll('main script, main img').length, document.title != 'owned']") == [
        0,
        True,
    ]

    run.signal("evaler.test")
    assert "SIGKILL" in browser.until("document.querySelector('.lane .mark.lost')?.title")
    browser.until("!!document.querySelector('.lane .mark.start')")
    assert browser.errors() == []
    run.process.terminate()
    run.wait(143)
    browser.until("document.getElementById('outcome').textContent == 'interrupted'")


def test_the_trials_can_be_sorted_and_chosen(project, browser):
    run = project.run("sweep.space={'optimizer.learning_rate'=[1e-3, 1e-5, 1e-2, 1e-4]}")
    run.finish()

    def order():
        return [int(text) for text in texts(browser, "#trials td:first-child")]

    with dashboard(run) as address:
        browser.open(address)
        assert order() == [e["trial"] for e in sorted(run.events("trial_ended"), key=lambda e: e["best"]["value"])]
        browser.click("#trials th:last-child")
        assert order() == [1, 3, 0, 2]
        browser.click("#trials th:last-child")
        assert order() == [2, 0, 3, 1]
        browser.click("#trials tbody tr:last-child")
        browser.until("document.getElementById('shown').textContent.startsWith('Trial 1 ')")
        assert browser.errors() == []


def test_it_is_read_only_checks_the_host_and_serves_no_path(project):
    run = project.run()
    run.finish()
    with dashboard(run) as address:
        assert address.startswith("http://127.0.0.1:")

        def status(target, method="GET", **headers):
            with contextlib.closing(http.client.HTTPConnection(address.split("/")[2], timeout=30)) as connection:
                connection.request(method, target, headers=headers)
                return connection.getresponse().status

        assert [status("/"), status("/page.js"), status("/events?trial=99"), status("/", Host="localhost:9")] == [
            200
        ] * 4
        assert [status("/events", Host=host) for host in ("evil.example", "localhost.evil.example", "")] == [403] * 3
        assert [status(target) for target in ("/config.toml", "/../events.jsonl", "//etc/passwd")] == [404] * 3
        assert status("/", "POST") == 405
