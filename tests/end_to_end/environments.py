"""The conda environments of tools/envs that only tests install. They stay in .deps/ for the next time."""

import os
import shutil
import subprocess

import pytest
from harness import SOURCE

CONDA = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")


def installs(switch="TROUPE_TEST_INSTALL"):
    return pytest.mark.skipif(not CONDA or not os.environ.get(switch), reason=f"set {switch}=1; it needs conda")


def as_dev_does(*command):
    """Calls a function of tools/dependencies.sh."""
    script = 'root=$0; source "$root/tools/dependencies.sh"; "$@"'
    subprocess.run(["bash", "-euc", script, SOURCE, *command], check=True)


def environment(name):
    prefix = SOURCE / ".deps" / name
    as_dev_does("make_environment", name, prefix)
    return prefix
