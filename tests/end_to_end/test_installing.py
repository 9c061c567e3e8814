import shutil
import subprocess
import tarfile

from environments import CONDA, installs
from harness import BUILD, SOURCE


@installs()
def test_the_archive_runs_in_an_environment_with_only_the_run_time_dependencies(tmp_path):
    subprocess.run(["cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path], check=True)
    prefix = tmp_path / "env"
    channel = ["--override-channels", "--channel", "conda-forge"]
    subprocess.run(
        [CONDA, "create", "-yq", "-p", prefix, *channel, "--file", SOURCE / "tools/envs/runtime.txt"], check=True
    )
    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as archive:
        archive.extractall(prefix, filter="data")

    bare = {"PATH": f"{prefix}/bin:/usr/bin:/bin"}
    subprocess.run("troupe init --module x && troupe run x/config.toml", shell=True, check=True, cwd=tmp_path, env=bare)
    script = "troupe init --script y && troupe run y/train.py --set train.max_steps=20"
    subprocess.run(script, shell=True, check=True, cwd=tmp_path, env=bare)
    assert (tmp_path / "runs/train/trials/0/exports/final/model.safetensors").exists()
    programs = [*prefix.glob("bin/troupe*"), prefix / "lib/troupe/libtroupe-python.so"]
    libraries = subprocess.run(["ldd", *programs], check=True, capture_output=True, text=True, env=bare).stdout
    assert str(SOURCE) not in libraries
    shutil.rmtree(prefix)
