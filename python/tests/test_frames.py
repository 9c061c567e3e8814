"""tests/frames.json is what the C++ reads and writes too."""

import json
from pathlib import Path

import pytest
from frame_types import BY_NAME, fits

SAMPLES = {one["type"]: one for one in json.loads((Path(__file__).parents[2] / "tests/frames.json").read_text())}
BETWEEN_CPP_PROGRAMS = {"interpreter", "server"}


def test_each_frame_has_a_sample():
    assert SAMPLES.keys() - BETWEEN_CPP_PROGRAMS == BY_NAME.keys()


@pytest.mark.parametrize("name", BY_NAME)
def test_a_sample_has_exactly_its_types_fields(name):
    sample, kind = SAMPLES[name], BY_NAME[name]
    assert fits(sample, kind)
    assert not fits(sample | {"more": 1}, kind)
    assert not any(fits(sample | {key: [{"wrong": ...}, None]}, kind) for key in sample)
