"""The check of `./dev lint` on which way includes and imports point."""

import pytest

from tools.layers import wrong_imports, wrong_includes


def planted(root, name, header):
    file = root / name
    file.parent.mkdir(parents=True)
    file.write_text(f"#pragma once\n#include {header}\n")
    return wrong_includes(root, [file])


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("messages/a.hpp", '"runtime/core/base/text.hpp"'),
        ("messages/a.hpp", "<caf/all.hpp>"),
        ("runtime/core/base/a.hpp", '"runtime/platform/process/machine.hpp"'),
        ("runtime/core/base/a.hpp", '"../../platform/process/machine.hpp"'),
        ("runtime/platform/process/a.hpp", '"runtime/coordinator/policy/retention.hpp"'),
        ("runtime/coordinator/trial/a.hpp", '"runtime/worker/loops/engine.hpp"'),
        ("runtime/coordinator/trial/a.hpp", '"runtime/views/report/summary.hpp"'),
        ("runtime/coordinator/trial/a.hpp", '"actors/behaviour.hpp"'),
        ("runtime/coordinator/trial/a.hpp", "<caf/all.hpp>"),
        ("runtime/coordinator/trial/a.hpp", '"messages/interfaces.hpp"'),
        ("runtime/worker/loops/a.hpp", '"runtime/coordinator/policy/retention.hpp"'),
        ("runtime/worker/loops/a.hpp", '"runtime/worker/libtorch/engine/device.hpp"'),
        ("runtime/worker/libtorch/rules/a.hpp", "<ATen/ATen.h>"),
        ("runtime/views/report/a.hpp", '"runtime/worker/data/table.hpp"'),
        ("runtime/views/report/a.hpp", '"cli/commands.hpp"'),
        ("runtime/coordinator/trial/a.hpp", '"runtime/coordinator/startup/run_opening.hpp"'),
        ("runtime/attic/a.hpp", "<string>"),
        ("actors/a.hpp", '"runtime/worker/libtorch/tasks/built_in.hpp"'),
        ("actors/a.hpp", "<troupe/task.hpp>"),
        ("actors/a.hpp", '"cli/commands.hpp"'),
        ("cli/a.hpp", '"tests/support/world.hpp"'),
    ],
)
def test_a_wrong_include_is_named_with_its_line(tmp_path, name, header):
    (found,) = planted(tmp_path, name, header)
    assert found.startswith(f"{name}:2: includes {header[1:-1]}, but ")


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("messages/interfaces.hpp", "<caf/sec.hpp>"),
        ("runtime/views/report/a.hpp", '"runtime/coordinator/plan/run_plan.hpp"'),
        ("runtime/worker/libtorch/tasks/a.hpp", "<ATen/ATen.h>"),
        ("actors/a.hpp", '"runtime/worker/loops/engine.hpp"'),
        ("cli/a.hpp", '"runtime/worker/libtorch/engine/predict.hpp"'),
        ("tests/a.hpp", '"cli/commands.hpp"'),
    ],
)
def test_a_right_one_passes(tmp_path, name, header):
    assert planted(tmp_path, name, header) == []


@pytest.mark.parametrize(
    ("name", "text", "is_wrong"),
    [
        ("_state/a.py", "from .._base.errors import Misuse\nfrom . import tensors\nimport torch", False),
        ("_state/a.py", "from .._session.session import current", True),
        ("_state/a.py", "def late():\n    from .. import _api", True),
        ("_state/a.py", "from troupe._base import errors", True),
        ("_attic/a.py", "import os", True),
        ("a.py", "", True),
    ],
)
def test_an_import_from_a_later_folder_is_named(tmp_path, name, text, is_wrong):
    file = tmp_path / "troupe" / name
    file.parent.mkdir(parents=True)
    file.write_text(text)
    assert len(wrong_imports(tmp_path / "troupe")) == is_wrong
