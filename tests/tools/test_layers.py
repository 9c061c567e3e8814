"""The check of `./dev lint` on which way includes point."""

import pytest

from tools.layers import wrong_includes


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
        ("runtime/coordinator/control/a.hpp", '"runtime/worker/loops/engine.hpp"'),
        ("runtime/coordinator/control/a.hpp", '"runtime/views/report/summary.hpp"'),
        ("runtime/coordinator/control/a.hpp", '"actors/behaviour.hpp"'),
        ("runtime/coordinator/control/a.hpp", "<caf/all.hpp>"),
        ("runtime/coordinator/control/a.hpp", '"messages/interfaces.hpp"'),
        ("runtime/worker/loops/a.hpp", '"runtime/coordinator/policy/retention.hpp"'),
        ("runtime/worker/loops/a.hpp", '"runtime/worker/libtorch/engine/device.hpp"'),
        ("runtime/worker/libtorch/rules/a.hpp", "<ATen/ATen.h>"),
        ("runtime/views/report/a.hpp", '"runtime/worker/data/table.hpp"'),
        ("runtime/views/report/a.hpp", '"cli/commands.hpp"'),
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
        ("runtime/views/report/a.hpp", '"runtime/coordinator/control/run_plan.hpp"'),
        ("runtime/worker/libtorch/tasks/a.hpp", "<ATen/ATen.h>"),
        ("actors/a.hpp", '"runtime/worker/loops/engine.hpp"'),
        ("cli/a.hpp", '"runtime/worker/libtorch/engine/predict.hpp"'),
        ("tests/a.hpp", '"cli/commands.hpp"'),
    ],
)
def test_a_right_one_passes(tmp_path, name, header):
    assert planted(tmp_path, name, header) == []
