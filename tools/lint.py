"""The direction of includes and imports, clang-format, clang-tidy, ruff, mypy, Biome and tsc.

clang-tidy skips what has not changed.
"""

import argparse
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.layers import wrong_imports, wrong_includes

ROOT = Path(__file__).resolve().parents[1]
CACHE = ROOT / "build" / "lint"
PAGE = ROOT / "runtime/views/dashboard/page"
INCLUDE = re.compile(r'^#include [<"]([^">]+)[">]', re.MULTILINE)
INCLUDE_ROOTS = [ROOT, ROOT / "runtime/worker/libtorch/tasks/include"]


def tracked(*patterns: str) -> list[Path]:
    as_released = [":!tests/released/project", ":!tests/released/shipped"]
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", *patterns, *as_released]
    names = subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout.split("\0")
    return [ROOT / name for name in names if (ROOT / name).is_file()]


def passes(*command: str | Path, cwd: Path = ROOT) -> bool:
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    if done.returncode != 0:
        print(done.stdout + done.stderr, end="", flush=True)
    return done.returncode == 0


def with_headers(file: Path, found: set[Path]) -> set[Path]:
    found.add(file)
    for name in INCLUDE.findall(file.read_text()):
        for header in (root / name for root in INCLUDE_ROOTS):
            if header.is_file() and header not in found:
                with_headers(header, found)
    return found


def compile_flags() -> dict[Path, list[str]]:
    """For each of the build's batches of files, its definitions and include paths. GCC's other flags are not Clang's.

    Most of clang-tidy's time goes into headers and templates that files share, so it takes a batch at a time too.
    """
    flags: dict[Path, list[str]] = {}
    for entry in json.loads((ROOT / "build/compile_commands.json").read_text()):
        words = shlex.split(entry["command"].replace("-isystem ", "-isystem"))
        if not Path(entry["file"]).name.startswith("cmake_pch"):
            wanted = ("-D", "-I", "-isystem", "-idirafter", "-std")
            flags[Path(entry["file"])] = [word for word in words if word.startswith(wanted)]
    # The example is built outside the tree, against the headers that the built-in tasks use.
    built_in = ROOT / "runtime/worker/libtorch/tasks/built_in.cpp"
    flags[ROOT / "examples/plugin/residual.cpp"] = next(
        kept for batch, kept in flags.items() if built_in in with_headers(batch, set())
    )
    return flags


def tidy(tools: Path, batch: Path, flags: list[str]) -> bool:
    """A batch that was clean is passed over until one of its files changes."""
    files = sorted(with_headers(batch, set()))
    rules = ROOT / ("tests" if any(file.is_relative_to(ROOT / "tests") for file in files) else "") / ".clang-tidy"
    inputs = [*files, ROOT / ".clang-tidy", rules, ROOT / "tools/envs/lint.txt"]
    digest = hashlib.sha256(repr(flags).encode() + b"".join(each.read_bytes() for each in inputs)).hexdigest()
    stamp = CACHE / str(batch.relative_to(ROOT)).replace("/", ".")
    if stamp.exists() and stamp.read_text() == digest:
        return True
    clean = passes(tools / "clang-tidy", "--quiet", f"--config-file={rules}", batch, "--", "-w", *flags)
    if clean:
        stamp.write_text(digest)
    return clean


def all_are_built(batches: list[Path]) -> bool:
    """clang-tidy would pass over any other."""
    left_out = set(tracked("*.cpp")).difference(*(with_headers(batch, set()) for batch in batches))
    print("".join(f"{file} is in no target\n" for file in sorted(left_out)), end="", flush=True)
    return not left_out


def includes_point_one_way() -> bool:
    found = wrong_includes(ROOT, tracked("*.cpp", "*.hpp", "*.h")) + wrong_imports(ROOT / "python/troupe")
    print("".join(f"{line}\n" for line in found), end="", flush=True)
    return not found


def type_check() -> bool:
    """A folder at a time, since examples import from beside themselves and share file names."""
    own = tracked("*.py", ":!tests", ":!examples", ":!python")
    mypy = ["mypy", f"--config-file={ROOT / 'pyproject.toml'}", f"--python-executable={sys.executable}"]
    mypy.append(f"--cache-dir={CACHE / 'mypy'}")
    results = [passes(*mypy, *own)]
    results += [passes(*mypy, ".", cwd=folder) for folder in {file.parent for file in tracked("examples/*.py")}]
    if tracked("python/troupe/*.py"):
        # From its parent, so that it is `troupe`, as it is when installed.
        results.append(passes(*mypy, "troupe", cwd=ROOT / "python"))
    return all(results)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev lint", description=__doc__)
    parser.add_argument("--tools", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--fix", action="store_true", help="format the files, and apply ruff's fixes")
    options = parser.parse_args()
    CACHE.mkdir(parents=True, exist_ok=True)
    tools, fix = options.tools, options.fix

    batches = compile_flags()
    results = [
        includes_point_one_way(),
        all_are_built(list(batches)),
        passes(tools / "clang-format", *(["-i"] if fix else ["--dry-run", "--Werror"]), *tracked("*.cpp", "*.hpp")),
        passes(tools / "ruff", "check", *(["--fix"] if fix else [])),
        passes(tools / "ruff", "format", *([] if fix else ["--diff"])),
        passes(tools / "biome", "check", "--error-on-warnings", *(["--write"] if fix else []), cwd=PAGE),
        passes(tools / "node", tools.parent / "lib/node_modules/typescript/bin/tsc", "--project", PAGE),
    ]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        checks = [pool.submit(type_check), *(pool.submit(tidy, tools, *batch) for batch in batches.items())]
        results += [check.result() for check in checks]
    print(f"lint: {results.count(False)} of {len(results)} checks found something")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
