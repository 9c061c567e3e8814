"""The build backend: scikit-build-core makes the wheel, and auditwheel adds the libraries and the platform tag.

Both happen in one hook, because pip deletes its clone afterwards, with the libraries that were fetched into it.
"""

import dataclasses
import importlib.util
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

from scikit_build_core import build

build_sdist = build.build_sdist
get_requires_for_build_sdist = build.get_requires_for_build_sdist
get_requires_for_build_wheel = build.get_requires_for_build_wheel
prepare_metadata_for_build_wheel = build.prepare_metadata_for_build_wheel

# manylinux leaves these to the system, but conda-forge's libraries need newer ones than most systems have.
ALSO_BUNDLED = frozenset({"libstdc++.so.6", "libgcc_s.so.1", "libatomic.so.1", "libz.so.1"})


def build_wheel(
    wheel_directory: str, config_settings: dict[str, Any] | None = None, metadata_directory: str | None = None
) -> str:
    # Said before the compiler's minutes rather than after them.
    if not (importlib.util.find_spec("auditwheel") and shutil.which("patchelf")):
        sys.exit("troupe's wheel needs auditwheel 6.6 and patchelf: install them, or leave out --no-build-isolation")
    with tempfile.TemporaryDirectory() as scratch:
        bare = Path(scratch, build.build_wheel(scratch, config_settings, metadata_directory))
        repair(bare, Path(scratch, "repaired"))
        (wheel,) = Path(scratch, "repaired").iterdir()
        shutil.copy(wheel, wheel_directory)
        return wheel.name


def repair(wheel: Path, folder: Path) -> None:
    """auditwheel has no option to bundle what manylinux allows, so it is given policies that allow glibc alone."""
    from auditwheel import main, policy

    load = policy.WheelPolicies.__init__

    def load_narrowed(self: Any, **options: Any) -> None:
        load(self, **options)
        self._policies = [narrowed(each) for each in self]

    command = ["auditwheel", "repair", "--strip", f"--wheel-dir={folder}", str(wheel)]
    with mock.patch.object(policy.WheelPolicies, "__init__", load_narrowed), mock.patch.object(sys, "argv", command):
        if main.main():
            raise RuntimeError(f"auditwheel could not repair {wheel.name}")


def narrowed(policy: Any) -> Any:
    versions = {name: allowed for name, allowed in policy.symbol_versions.items() if name == "GLIBC"}
    return dataclasses.replace(policy, whitelist=policy.whitelist - ALSO_BUNDLED, symbol_versions=versions)
