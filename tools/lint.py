"""clang-format, clang-tidy, ruff and mypy. clang-tidy skips a file if nothing that it reads has changed."""

import argparse
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CACHE = ROOT / "build" / "lint"
INCLUDE = re.compile(r'^#include [<"]([^">]+)[">]', re.MULTILINE)
LIBRARY_INCLUDE = re.compile(r"^#include <(?!troupe/)([^>]+)>", re.MULTILINE)
INCLUDE_ROOTS = [ROOT, ROOT / "runtime/worker/libtorch/tasks/include"]


def tracked(*patterns: str) -> list[Path]:
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", *patterns]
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


def sources_of(compiled: Path) -> list[Path]:
    """The build compiles files in batches. Here each stands alone, which shows that it includes what it uses."""
    if compiled.parent.name != "Unity":
        return [compiled]
    return [Path(name) for name in INCLUDE.findall(compiled.read_text())]


def compile_flags() -> dict[Path, list[str]]:
    """The build's definitions and include paths. GCC's precompiled headers and warnings are of no use to Clang."""
    flags: dict[Path, list[str]] = {}
    for entry in json.loads((ROOT / "build/compile_commands.json").read_text()):
        words = shlex.split(entry["command"].replace("-isystem ", "-isystem"))
        kept = [word for word in words if word.startswith(("-D", "-I", "-isystem", "-idirafter", "-std"))]
        flags |= dict.fromkeys(sources_of(Path(entry["file"])), kept)
    # The example is built outside the tree, against the headers that the built-in tasks use.
    flags[ROOT / "examples/plugin/residual.cpp"] = flags[ROOT / "runtime/worker/libtorch/tasks/built_in.cpp"]
    return flags


def stamp_of(file: Path) -> Path:
    return CACHE / str(file.relative_to(ROOT)).replace("/", ".")


def digest_of(file: Path, flags: list[str]) -> str:
    inputs = [
        *sorted(with_headers(file, set())),
        ROOT / ".clang-tidy",
        ROOT / "tests/.clang-tidy",
        ROOT / "tools/envs/lint.txt",
    ]
    return hashlib.sha256(repr(flags).encode() + b"".join(each.read_bytes() for each in inputs)).hexdigest()


def precompile(tools: Path, files: list[Path], flags: list[str]) -> list[str]:
    """Most of clang-tidy's time goes into parsing other people's headers, so those that files share are parsed once."""
    if len(files) < 4:
        return []
    uses = Counter(
        name
        for file in files
        for name in {name for own in with_headers(file, set()) for name in LIBRARY_INCLUDE.findall(own.read_text())}
    )
    header = stamp_of(files[0]).with_suffix(".hpp")
    header.write_text("".join(f"#include <{name}>\n" for name, count in sorted(uses.items()) if count >= 3))
    compiled = header.with_suffix(".pch")
    options = ["-w", "-xc++-header", "-fpch-instantiate-templates", *flags]
    subprocess.run([tools / "clang-22", *options, header, "-o", compiled], check=True)
    return ["-include-pch", str(compiled)]


def tidy(tools: Path, file: Path, flags: list[str], precompiled: list[str]) -> bool:
    digest = digest_of(file, flags)
    clean = passes(tools / "clang-tidy", "--quiet", file, "--", "-w", *flags, *precompiled)
    if clean:
        stamp_of(file).write_text(digest)
    return clean


def changed_by_flags() -> dict[tuple[str, ...], list[Path]]:
    flags = compile_flags()
    groups = defaultdict(list)
    for file in tracked("*.cpp"):
        if not stamp_of(file).exists() or stamp_of(file).read_text() != digest_of(file, flags[file]):
            groups[tuple(flags[file])].append(file)
    return groups


def type_check() -> bool:
    """A folder at a time, since examples import from beside themselves and share file names."""
    sources = [file for file in tracked("*.py") if "tests" not in file.relative_to(ROOT).parts]
    own = [file for file in sources if not file.is_relative_to(ROOT / "examples")]
    mypy = ["mypy", f"--config-file={ROOT / 'pyproject.toml'}", f"--python-executable={sys.executable}"]
    mypy.append(f"--cache-dir={CACHE / 'mypy'}")
    results = [passes(*mypy, *own)]
    results += [passes(*mypy, ".", cwd=folder) for folder in {file.parent for file in sources if file not in own}]
    return all(results)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev lint", description=__doc__)
    parser.add_argument("--tools", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--fix", action="store_true", help="format the files, and apply ruff's fixes")
    options = parser.parse_args()
    CACHE.mkdir(parents=True, exist_ok=True)
    tools, fix = options.tools, options.fix

    results = [
        passes(tools / "clang-format", *(["-i"] if fix else ["--dry-run", "--Werror"]), *tracked("*.cpp", "*.hpp")),
        passes(tools / "ruff", "check", *(["--fix"] if fix else [])),
        passes(tools / "ruff", "format", *([] if fix else ["--diff"])),
    ]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        checks = [pool.submit(type_check)]
        for flags, files in changed_by_flags().items():
            precompiled = precompile(tools, files, list(flags))
            checks += [pool.submit(tidy, tools, file, list(flags), precompiled) for file in files]
        results += [check.result() for check in checks]
    for compiled in CACHE.glob("*.pch"):
        compiled.unlink()
    print(f"lint: {results.count(False)} of {len(results)} checks found something")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
