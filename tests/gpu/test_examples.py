"""The example scripts on a GPU. `tests/gpu/run` runs this."""

import gzip
import os
import random
import string
import subprocess
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples" / "scripts"


@pytest.fixture
def made_up_data(tmp_path):
    """Noise in the formats of the examples' data."""
    draw = random.Random(0)
    for split in ("train", "t10k"):
        (tmp_path / f"{split}-images-idx3-ubyte.gz").write_bytes(gzip.compress(draw.randbytes(16 + 2000 * 28 * 28), 1))
        (tmp_path / f"{split}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(bytes(draw.choices(range(10), k=2008))))
    words = ("".join(draw.choices(string.ascii_lowercase, k=6)) for _ in range(3000))
    (tmp_path / "words").write_text("".join(f"{word} AH\n" for word in words))
    return {"FASHION_MNIST": str(tmp_path), "CMUDICT": str(tmp_path / "words")}


@pytest.mark.parametrize("example", ["images.py", "gpt.py", "gan.py"])
def test_an_example_is_exact(tmp_path, made_up_data, example):
    command = ["troupe", "verify", EXAMPLES / example]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | made_up_data, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
