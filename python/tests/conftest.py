import sys
from pathlib import Path

import pytest

sys.path[:0] = [str(Path(__file__).parents[1]), str(Path(__file__).parent)]

from troupe._script_files import intercept  # noqa: E402

# As in the fork server, before NumPy keeps a reference to `open`.
intercept.install()

import torch  # noqa: E402
from fake_worker import Project, Server  # noqa: E402

torch.set_num_threads(1)


def pytest_configure(config):
    config.addinivalue_line("markers", "cuda: needs a GPU")


@pytest.fixture(scope="session")
def server():
    """One for all tests, so that PyTorch is imported once."""
    with Server() as started:
        assert started.receive() == {"type": "started"}
        yield started


@pytest.fixture
def project(server, tmp_path):
    made = Project(server, tmp_path)
    yield made
    made.end_job()
