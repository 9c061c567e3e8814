"""The build backend: scikit-build-core makes the wheel, and auditwheel adds the libraries and the platform tag.

Both happen in one hook, because pip deletes its clone afterwards, with the libraries that were fetched into it.
"""

import dataclasses
import importlib.util
import os
import platform
import shutil
import subprocess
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
    """`auditwheel repair`, with two changes for which it has no option."""
    from auditwheel.main import main
    from auditwheel.patcher import Patchelf
    from auditwheel.policy import WheelPolicies

    load, rename = WheelPolicies.__init__, Patchelf.set_soname

    def allow_glibc_alone(self: Any, **options: Any) -> None:
        load(self, **options)
        self._policies = [narrowed(each) for each in self]

    def strip_and_rename(self: Any, library: Path, name: str) -> None:
        # Its own --strip comes after patchelf, which can leave a library in a state that cannot be loaded.
        subprocess.run(["strip", library], check=True)
        rename(self, library, name)

    # The glibc that the programs are built and tested for. With the machine's own compiler, auditwheel finds out.
    tag = [] if os.environ.get("CAF_ROOT") else [f"--plat=manylinux_2_28_{platform.machine()}", "--only-plat"]
    with (
        mock.patch.object(WheelPolicies, "__init__", allow_glibc_alone),
        mock.patch.object(Patchelf, "set_soname", strip_and_rename),
        mock.patch.object(sys, "argv", ["auditwheel", "repair", *tag, f"--wheel-dir={folder}", str(wheel)]),
    ):
        if main():
            raise RuntimeError(f"auditwheel could not repair {wheel.name}")


def narrowed(policy: Any) -> Any:
    versions = {name: allowed for name, allowed in policy.symbol_versions.items() if name == "GLIBC"}
    return dataclasses.replace(policy, whitelist=policy.whitelist - ALSO_BUNDLED, symbol_versions=versions)
