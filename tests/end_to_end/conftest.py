import gc
import os
import textwrap

import numpy as np
import pytest
from dashboard_page import Page
from harness import Run, start_node
from script_harness import ScriptProject

from tools import browser as chromium

# Frequent collections would add a second to each test file that imports PyTorch.
gc.set_threshold(100_000)

ARRAYS = """
[data.train]
inputs = "x.npy"
targets = "y.npy"
[data.test]
holdout = { from = "train", fraction = 0.2 }
[train]
max_steps = 60
batch_size = 16
log_every = 5
threads = 1
[checkpoint]
every_steps = 20
[evaler.test]
"""


class Project:
    """A folder with a small data set of three classes, and a config that trains on it."""

    def __init__(self, folder):
        self.folder = folder
        self.runs = []
        self.nodes = []
        generator = np.random.default_rng(0)
        self.x = generator.standard_normal((500, 8), dtype=np.float32)
        self.y = (self.x @ generator.standard_normal((8, 3))).argmax(1)
        self.save(x=self.x, y=self.y)
        self.config = self.write("config.toml", ARRAYS)

    def save(self, **arrays):
        for name, array in arrays.items():
            np.save(self.folder / f"{name}.npy", array)

    def write(self, name, text):
        (self.folder / name).write_text(textwrap.dedent(text))
        return self.folder / name

    def run(self, *sets, config=None):
        self.runs.append(Run(config or self.config, self.folder / f"run{len(self.runs)}", *sets))
        return self.runs[-1]

    def python_task(self, source, *sets):
        imports = "import os, random, time\nfrom pathlib import Path\nimport numpy as np, torch\nfrom torch import nn\n"
        self.write("model.py", imports + "HERE = Path(__file__).parent\n" + textwrap.dedent(source))
        return self.run("task={kind='python', file='model.py', class='Net'}", *sets)

    def node(self, run, name, *more, within=()):
        self.nodes.append(start_node(run, self.folder / name, *more, within=within))
        return self.nodes[-1]

    def release(self, run):
        self.node(run, "late")

    def twin(self, run):
        """The same command, left alone."""
        twin = self.run(*run.sets, config=run.config)
        twin.finish()
        return twin


@pytest.fixture
def project(tmp_path):
    made = Project(tmp_path)
    yield made
    for each in made.runs + made.nodes:
        each.kill()


@pytest.fixture
def scripts(tmp_path):
    with ScriptProject(tmp_path) as made:
        yield made


@pytest.fixture(scope="module")
def shared_scripts(tmp_path_factory):
    """For a run that several tests look at, since each worker takes seconds to import PyTorch."""
    with ScriptProject(tmp_path_factory.mktemp("scripts")) as made:
        yield made


@pytest.fixture(scope="module")
def browser():
    if not chromium.available():
        pytest.skip("chromium and chromedriver are not on PATH")
    with chromium.Browser() as opened:
        yield opened


@pytest.fixture
def page(browser, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    browser.prefer("light")
    shown = Page(browser)
    yield shown
    browser.open("about:blank")
    for server in shown.servers:
        server.kill()
        server.communicate()
    assert [error for error in browser.errors() if "net::ERR_" not in error] == []


def _needs(variable):
    if not os.path.exists(os.environ.get(variable, "")):
        pytest.skip(f"{variable} does not name the data")
    return os.environ[variable]


@pytest.fixture(scope="session")
def fashion_mnist():
    return _needs("FASHION_MNIST")


@pytest.fixture(scope="session")
def cmudict():
    return _needs("CMUDICT")
