"""The wheel as a user meets it: installed by pip, away from the checkout, with nothing of ./dev's on any path."""

import json
import os
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest
from environments import CONDA, as_dev_does, environment, installs
from harness import BUILD, SOURCE

GLIBC = re.compile(r"(linux-vdso|ld-linux[-\w]*|libc|libm|libdl|libpthread|librt)\.so")
# The arguments that make each short, what it exports, and what it prints.
EXAMPLES = {
    "images": ("--rows=512 --epochs=2 --width=4", "model", "best accuracy: "),
    "gpt": ("--steps=20 --checkpoint-every=10 --width=16 --layers=1", "model", "perplexity"),
    "gan": ("--rows=512 --epochs=2 --width=16", "average", "drawn.pgm"),
}
REPLICAS = """
import os, sys, torch, troupe
from torch import nn
from torch.distributed._composable.fsdp import fully_shard
from torch.distributed.device_mesh import init_device_mesh

if torch.__version__ < "2.6":
    # Its FSDP2 knows only CUDA's streams. On a CPU, all is in order without any.
    from unittest import mock
    from torch.distributed._composable.fsdp._fsdp_param_group import FSDPCommContext
    for name in ("Stream", "Event", "stream", "current_stream"):
        setattr(torch.cuda, name, mock.MagicMock())
    FSDPCommContext.lazy_init = mock.patch("torch.cuda.is_available", lambda: True)(FSDPCommContext.lazy_init)

torch.distributed.init_process_group("gloo")
ddp, fsdp = (nn.Sequential(nn.Linear(8, 600), nn.Tanh(), nn.Linear(600, 600), nn.Linear(600, 1)) for _ in range(2))
ddp = nn.parallel.DistributedDataParallel(ddp)
fully_shard(fsdp, mesh=init_device_mesh("cpu", (3,)))
optimizers = [torch.optim.Adam(model.parameters()) for model in (ddp, fsdp)]
state = {"ddp": ddp, "fsdp": fsdp, "optimizers": optimizers}
for step, _ in troupe.steps(state=state, max_steps=6, checkpoint_every=3):
    if sys.argv[1] == "killed" and (step.number, troupe.job.rank) == (5, 1) and not os.path.exists("died"):
        open("died", "w").close()
        os.kill(os.getpid(), 9)
    x = torch.randn(4, 8)
    loss = ddp(x).square().mean() + fsdp(x).square().mean()
    loss.backward()
    norm = nn.utils.clip_grad_norm_(fsdp.parameters(), 100)
    for optimizer in optimizers:
        optimizer.step()
        optimizer.zero_grad()
    step.log(loss=loss, norm=norm)
"""

pytestmark = installs()


class Installation:
    """A virtual environment over a conda one, which so stays without troupe."""

    def __init__(self, base, folder):
        self.folder = folder
        self.variables = {"PATH": f"{folder}/bin:/usr/bin:/bin", "OMP_NUM_THREADS": "1"}
        subprocess.run(
            [base / "bin/python", "-m", "venv", "--system-site-packages", "--without-pip", folder], check=True
        )

    def run(self, *command, cwd, status=0, **variables):
        done = subprocess.run(command, cwd=cwd, env=self.variables | variables, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def pip_install(self, *what, **variables):
        self.run("python", "-m", "pip", "install", "--no-index", *what, cwd=self.folder, **variables)

    def libraries(self, **variables):
        """Where the loader finds each library of the programs, but for glibc's."""
        programs = list(self.folder.glob("lib/python*/site-packages/troupe/_bin/*"))
        listing = self.run("ldd", *programs, cwd=self.folder, **variables).stdout
        found = re.findall(r"(\S+) => (\S+)", listing)
        return {Path(path).resolve() for name, path in found if not GLIBC.match(name)}


def completed(run_directory):
    events = map(json.loads, (run_directory / "events.jsonl").read_text().splitlines())
    return [event["outcome"] for event in events if event["event"] == "trial_ended"] == ["completed"]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    as_dev_does("make_wheel", BUILD / "bin", folder)
    return next(folder.iterdir())


@pytest.fixture(scope="module", params=["oldest", pytest.param("newest", marks=installs("TROUPE_TEST_NEWEST"))])
def installed(request, wheel, tmp_path_factory):
    made = Installation(environment(request.param), tmp_path_factory.mktemp(request.param))
    made.pip_install(wheel)
    return made


def test_the_wheel_is_small_and_bound_to_no_python_or_pytorch(wheel):
    assert re.fullmatch(r"troupe-[\d.]+-py3-none-manylinux_2_28_x86_64\.whl", wheel.name)
    assert wheel.stat().st_size < 15 << 20
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        metadata = archive.read(next(name for name in names if name.endswith("/METADATA"))).decode()
    assert "Requires-Dist" not in metadata
    assert "troupe/py.typed" in names


def test_each_library_in_the_wheel_has_its_licence(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    projects = {"crypto": "openssl", "ssl": "openssl", "gcc_s": "gcc-runtime", "stdc++": "gcc-runtime", "z": "zlib"}
    projects |= {"iconv": "libiconv", "yaml": "yaml-cpp"}
    licences = tuple(Path(name).stem.lower() for name in names if "/licenses/" in name and name.endswith(".txt"))
    libraries = re.findall(r"troupe\.libs/lib([^-]+)", "\n".join(names))
    assert libraries
    assert [name for name in libraries if not projects.get(name, name).startswith(licences)] == []


def test_it_needs_no_library_but_glibc_whatever_the_search_path_offers(installed):
    libraries = installed.libraries(LD_LIBRARY_PATH=str(SOURCE / ".deps/env/lib"))
    assert {library.parent.name for library in libraries} == {"troupe.libs"}


def test_the_command_is_the_wheels_version_and_imports_no_pytorch(installed, wheel, tmp_path):
    done = installed.run("troupe", "--version", cwd=tmp_path, PYTHONPROFILEIMPORTTIME="1")
    assert wheel.name.split("-")[1] in done.stdout
    imported = re.findall(r"\| +(\S+)$", done.stderr, re.MULTILINE)
    assert "troupe._programs.command" in imported
    assert "torch" not in imported


def test_its_programs_run_on_glibc_2_28(installed, tmp_path):
    """That of the compiler's own sysroot, which is AlmaLinux 8's."""
    old = SOURCE / ".deps/env/x86_64-conda-linux-gnu/sysroot/lib64"
    site = next(installed.folder.glob("lib/python*/site-packages"))
    for name in ("troupe", "troupe.libs"):
        shutil.copytree(site / name, tmp_path / name)
    for program in (tmp_path / "troupe/_bin").iterdir():
        loader = ["--set-interpreter", old / "ld-linux-x86-64.so.2", "--force-rpath"]
        rpath = ["--set-rpath", f"{tmp_path}/troupe.libs:{old}"]
        subprocess.run([environment("wheel") / "bin/patchelf", *loader, *rpath, program], check=True)
    for library in (tmp_path / "troupe.libs").iterdir():
        subprocess.run([environment("wheel") / "bin/patchelf", "--force-rpath", *rpath, library], check=True)
    command, python = tmp_path / "troupe/_bin/troupe", str(installed.folder / "bin/python")
    assert f"{old}/libc.so.6" in installed.run(command, cwd=tmp_path, LD_TRACE_LOADED_OBJECTS="1").stdout
    installed.run(command, "init", "mine", cwd=tmp_path)
    installed.run(command, "run", "mine/train.py", "--set=train.max_steps=20", cwd=tmp_path, TROUPE_PYTHON=python)
    assert completed(tmp_path / "runs/train")


def test_every_private_part_of_this_pytorch_is_as_troupe_takes_it_to_be(installed, tmp_path):
    version = "from importlib.metadata import version; print(version('torch'))"
    probe = """if True:
        import torch, torch.distributed.tensor
        from troupe._private_apis import probes
        torch.use_deterministic_algorithms(True, warn_only=True)
        print([name for feature in probes.Feature for name in probes.missing(feature)])"""
    # Only a warning rests on this, which came with PyTorch 2.6.
    lacks = ["torch._dynamo.pgo"] * installed.run("python", "-c", version, cwd=tmp_path).stdout.startswith("2.5.")
    assert installed.run("python", "-c", probe, cwd=tmp_path).stdout == f"{lacks}\n"


def test_ddp_and_fsdp2_end_with_the_same_bytes_after_a_kill(installed, tmp_path):
    (tmp_path / "train.py").write_text(REPLICAS)
    for name in ("calm", "killed"):
        sets = ["--set=train.replicas=3", "--set=train.threads=1"]
        # So the norm, which is a sharded tensor, is read as it would be from a GPU.
        command = ["troupe", "run", "train.py", f"--dir={name}", *sets, "--", name]
        installed.run(*command, cwd=tmp_path, TROUPE_LATE_LOSSES="1")
    journal = (tmp_path / "killed/events.jsonl").read_text()
    assert ('"job_lost"' in journal, '"job_warned"' in journal) == (True, False)
    for module in ("ddp", "fsdp"):
        calm, killed = (tmp_path / name / f"trials/0/exports/final/{module}.safetensors" for name in ("calm", "killed"))
        assert calm.read_bytes() == killed.read_bytes()


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs(installed, name, tmp_path, fashion_mnist, cmudict):
    arguments, module, printed = EXAMPLES[name]
    shutil.copy(SOURCE / f"examples/scripts/{name}.py", tmp_path)
    command = ["troupe", "run", f"{name}.py", "--", *arguments.split()]
    done = installed.run(*command, cwd=tmp_path, FASHION_MNIST=fashion_mnist, CMUDICT=cmudict)
    assert printed in done.stdout + done.stderr
    assert completed(tmp_path / "runs" / name)
    assert (tmp_path / "runs" / name / f"trials/0/exports/best/{module}.safetensors").exists()


def test_init_writes_a_script_that_runs_in_the_wheels_python_though_it_is_not_on_the_path(installed, tmp_path):
    command = installed.folder / "bin/troupe"
    installed.run(command, "init", "mine", cwd=tmp_path)
    with (tmp_path / "mine/train.py").open("a") as script:
        script.write("import sys\nprint('with', sys.executable, troupe.__file__)\n")
    short = "--set=train.max_steps=20"
    done = installed.run(command, "run", "mine/config.toml", "--dir=run", short, cwd=tmp_path, PATH="/usr/bin:/bin")
    assert f"with {installed.folder}/bin/python {installed.folder}/lib/" in done.stdout + done.stderr
    assert completed(tmp_path / "run")


def test_a_config_that_needs_libtorch_gets_one_line_on_how_to_install_it(installed, project):
    done = installed.run("troupe", "run", project.config, cwd=project.folder, status=2)
    (line,) = done.stderr.splitlines()
    assert "LibTorch" in line
    assert "./dev install" in line


@installs("TROUPE_TEST_PIP_BUILD")
def test_pip_builds_it_from_the_last_commit(tmp_path):
    """With conda and the build's Python packages. It fetches the compiler and the libraries, and compiles it all."""
    tools = environment("wheel")
    made = Installation(tools, tmp_path / "venv")
    path = f"{tmp_path}/venv/bin:{tools}/bin:{Path(CONDA).parent}:/usr/bin:/bin"
    variables = {name: value for name, value in os.environ.items() if name != "CMAKE_PREFIX_PATH"} | {"PATH": path}
    made.pip_install("--no-build-isolation", f"git+file://{SOURCE}", **variables)
    assert {library.parent.name for library in made.libraries()} == {"troupe.libs"}
    (record,) = made.folder.glob("lib/python*/site-packages/troupe-*.dist-info/WHEEL")
    assert "manylinux_2_28" in record.read_text()
    made.run("troupe", "init", "mine", cwd=tmp_path)
    python = f"--set=task.python={environment('oldest')}/bin/python"
    made.run("troupe", "run", "mine/config.toml", "--dir=run", "--set=train.max_steps=20", python, cwd=tmp_path)
    assert completed(tmp_path / "run")


def test_the_self_test_runs_from_the_wheel(installed, tmp_path):
    assert json.loads(installed.run("troupe", "selftest", "--json", "--only=replicas", cwd=tmp_path).stdout)["passed"]


@pytest.mark.soak
def test_the_self_test_passes_on_a_cpu(installed, tmp_path):
    report = json.loads(installed.run("troupe", "selftest", "--json", cwd=tmp_path).stdout)
    skipped = {row["name"] for row in report["rows"] if row["outcome"] == "skipped"}
    assert skipped <= {"rollback after a device-side assert", "same bytes, FSDP2"}
    assert (report["passed"], report["gpus"], len(report["rows"])) == (True, 0, 11)
    assert not list(tmp_path.iterdir())
