"""What stands between a job's code and the file system, in this very process."""

import gzip
import os
import pickle
import shutil
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

from troupe._script_files import intercept
from troupe._script_files.job_files import JobFiles


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    yield
    intercept.hand_to(None)
    JobFiles(".").read_pinned("", "")


def tree(folder="."):
    with intercept.direct:
        return {str(one): one.is_file() and one.read_bytes() for one in Path(folder).rglob("*")}


def job(may_create=None, copy=""):
    intercept.hand_to(None)
    files = JobFiles(".", os.path.abspath("../own"), os.path.abspath("../scratch/job"))
    files.read_pinned(os.getcwd(), copy)
    if may_create is not None:
        files.protect_existing(may_create)
    intercept.hand_to(files)
    return files


def leave_last_nights():
    os.makedirs("out/deep")
    for name in ("loss.csv", "out/a.txt", "out/deep/b.txt"):
        Path(name).write_text(f"old {name}")


TOPS = {
    "truncates": "open('loss.csv', 'w').write('new')",
    "appends": "open('loss.csv', 'a').write('more')",
    "updates": "open('loss.csv', 'r+').write('x')",
    "uses a descriptor": "os.write(os.open('loss.csv', os.O_WRONLY | os.O_TRUNC), b'new')",
    "removes": "os.remove('loss.csv')",
    "clears a folder": "shutil.rmtree('out'); os.makedirs('out/other'); Path('out/a.txt').write_text('new')",
    "replaces": "Path('next').write_text('new'); os.replace('next', 'loss.csv')",
    "rotates": "os.rename('loss.csv', 'out/a.txt'); Path('loss.csv').touch()",
    "copies": "shutil.copy2('out/a.txt', 'loss.csv'); shutil.copytree('out/deep', 'out/twin')",
    "works in a new folder": "os.makedirs('runs/1'); os.chdir('runs/1'); shutil.copy('../../loss.csv', 'here')",
    "saves an array": "np.save('loss.csv.npy', np.arange(3)); np.savetxt('loss.csv', np.load('loss.csv.npy'))",
}


def seen(top):
    return {
        os.path.relpath(f"{folder}/{name}", top): name in files and Path(folder, name).read_bytes()
        for folder, folders, files in os.walk(top)
        for name in folders + files
    }


@pytest.mark.parametrize("top", TOPS.values(), ids=TOPS)
@pytest.mark.parametrize("may_create", [False, True])
def test_a_top_sees_what_it_would_under_python_and_changes_no_file(tmp_path, top, may_create):
    leave_last_nights()
    here, before = os.getcwd(), tree()
    shutil.copytree(here, tmp_path / "plain")
    os.chdir(tmp_path / "plain")
    exec(top, globals())
    os.chdir(here)

    job(may_create)
    exec(top, globals())
    assert seen(here) == seen(tmp_path / "plain")
    os.chdir(here)
    after = tree()
    assert {name: after.get(name) for name in before} == before
    assert may_create or after == before


def test_torch_save_goes_to_scratch_too():
    torch.save(1, "last.pt")
    plain = torch.save
    intercept.install_for_savers()
    try:
        job(may_create=False)
        torch.save(2, "last.pt")
        assert torch.load("last.pt") == 2
    finally:
        torch.save = torch.serialization.save = plain
    intercept.hand_to(None)
    assert torch.load("last.pt") == 1


def test_an_evalers_function_writes_for_real_but_into_its_own_new_folders():
    leave_last_nights()
    files = job(may_create=False)
    os.makedirs("stamp")
    Path("loss.csv").write_text("header")
    files.overlay.stop_hiding()
    for name in ("stamp/sample", "out/sample", "loss.csv"):
        with open(name, "a") as file:
            file.write("!")
    after = tree()
    assert (after["out/sample"], after["loss.csv"], "stamp" in after) == (b"!", b"old loss.csv!", False)
    assert Path("stamp/sample").read_text() == "!"


def test_the_functions_still_pass_for_built_in_ones():
    job()
    holder = type("Holder", (), {"open": open})
    with holder().open("a", "w") as file:
        assert file.name == "a"
    assert os.stat in os.supports_fd
    assert pickle.loads(pickle.dumps(open))("a").read() == ""
    with pytest.raises(FileNotFoundError, match="'absent'"), open("absent"):
        pass


class Trainer:
    """One process of a trainer, with no worker."""

    def __init__(self, continues=False):
        self.files, self.step, self.warnings = job(may_create=continues or None), 0, []
        self.files.keep_logs(os.path.abspath("../logs"), 0, self.warnings.append)

    def train(self, first, last, write):
        self.files.begin_training(lambda: self.step)
        for self.step in range(first, last + 1):
            write(self.step)
        return self.files.lengths(is_durable=True)

    def restore(self, step, lengths):
        self.step = step
        self.files.restore(step, lengths, lambda: self.step)


def appended(step):
    with open("log", "a") as file:
        print(step, file=file)


def held(mode, **options):
    file = open("log", mode, **options)  # noqa: SIM115
    file.write(b"header\n" if "b" in mode else "header\n")
    return lambda step: file.write(f"{step}\n".encode() if "b" in mode else f"{step}\n")


def after_header():
    Path("log").write_text("header\n")
    return appended


def after_clearing():
    Path("log").unlink(missing_ok=True)
    return after_header()


WRITERS = {
    "held": lambda: held("w"),
    "held by lines": lambda: held("w", buffering=1),
    "held unbuffered": lambda: held("wb", buffering=0),
    "held for appending": lambda: held("a"),
    "appended": after_header,
    "removed and appended": after_clearing,
}


@pytest.mark.parametrize("top", WRITERS.values(), ids=WRITERS)
@pytest.mark.parametrize("checkpoint", [0, 3])
def test_a_log_has_each_step_once_through_a_rollback_and_a_restart(top, checkpoint):
    first = Trainer()
    write = top()
    lengths = first.train(1, checkpoint, write)
    first.train(checkpoint + 1, 5, lambda step: write(-step))
    first.restore(checkpoint, lengths)
    first.train(checkpoint + 1, 6, write)

    second = Trainer(continues=True)
    write = top()
    assert tree()["log"] == b"header\n1\n2\n3\n4\n5\n6\n"
    second.restore(checkpoint, lengths)
    second.train(checkpoint + 1, 8, write)
    assert Path("log").read_text() == "header\n1\n2\n3\n4\n5\n6\n7\n8\n"
    assert "-4\n-5\n" in Path("../logs/undone/log").read_text()
    assert not first.warnings + second.warnings
    assert not os.path.exists("../scratch")


def test_a_log_that_is_opened_in_the_first_step_goes_on():
    def lazily():
        files = []
        return lambda step: print(step, file=files[0] if files else files.append(open("log", "w")) or files[0])

    first, write = Trainer(), lazily()
    lengths = first.train(1, 3, write)
    first.train(4, 5, write)
    second, write = Trainer(continues=True), lazily()
    second.restore(3, lengths)
    second.train(4, 6, write)
    assert Path("log").read_text().split() == list("123456")


@pytest.mark.parametrize("then", [None, 6])
@pytest.mark.parametrize("other", ["program", "thread"])
def test_what_another_has_written_is_never_cut(other, then):
    trainer = Trainer()
    lengths = trainer.train(1, 3, appended)
    trainer.train(4, 5, appended)
    if other == "program":
        subprocess.run("echo other >> log", shell=True, check=True)
    else:
        thread = threading.Thread(target=appended, args=["other"])
        thread.start()
        thread.join()
    trainer.train(6, then or 5, appended)
    before = tree()
    trainer.restore(3, lengths)
    assert tree() == before
    assert "something else has written" in trainer.warnings[0]


def test_a_restarted_top_resets_nothing_that_the_loop_has_written():
    def top():
        shutil.rmtree("samples", ignore_errors=True)
        os.makedirs("samples")
        Path("best.json").write_text("nothing yet")
        Path("settings.txt").write_text(f"after {len(tops)} starts")
        tops.append(None)

    tops, first = [], Trainer()
    top()
    lengths = first.train(
        1, 2, lambda step: [Path(one).write_text(str(step)) for one in ("best.json", f"samples/{step}")]
    )
    second = Trainer(continues=True)
    top()
    second.restore(2, lengths)
    wanted = {
        "samples": False,
        "samples/1": b"1",
        "samples/2": b"2",
        "best.json": b"2",
        "settings.txt": b"after 1 starts",
    }
    assert tree() == wanted


def test_a_compressed_log_begins_anew_and_its_start_is_kept():
    first = Trainer()
    file = gzip.open("log.gz", "wt")  # noqa: SIM115
    lengths = first.train(1, 3, lambda step: print(step, file=file, flush=True))
    file.close()
    second = Trainer(continues=True)
    with gzip.open("log.gz", "wt") as file:
        second.restore(3, lengths)
        second.train(4, 5, lambda step: print(step, file=file))
    assert [gzip.decompress(Path(name).read_bytes()) for name in ("../logs/undone/log.gz", "log.gz")] == [
        b"1\n2\n3\n",
        b"4\n5\n",
    ]


def test_a_pinned_file_is_read_from_its_copy_until_the_job_or_its_program_writes_it(tmp_path):
    (tmp_path / "copy").mkdir()
    for name in ("settings.yaml", "deleted.yaml", "results.json", "score.txt"):
        (tmp_path / "copy" / name).write_text("pinned")
        if name != "deleted.yaml":
            Path(name).write_text("edited")
    files = job(copy=str(tmp_path / "copy"))
    assert [Path(name).read_text() for name in ("settings.yaml", "deleted.yaml", "results.json", "score.txt")] == 4 * [
        "pinned"
    ]
    assert os.path.exists("deleted.yaml")
    Path("results.json").write_text("mine")
    os.system("echo its > score.txt")
    assert [Path(name).read_text() for name in ("results.json", "score.txt")] == ["mine", "its\n"]
    assert sorted(map(os.path.basename, files.inputs.take_unreported()[1])) == ["results.json", "score.txt"]


def test_many_images_are_not_all_looked_at_and_crowd_out_no_settings():
    names = [f"{number}.jpg" for number in range(3000)] + ["late.yaml"]
    for name in names:
        Path(name).touch()
    files = job()
    for name in names:
        Path(name).read_bytes()
    read = list(map(os.path.basename, files.inputs.take_unreported()[0]))
    assert read == [*names[:128], "late.yaml"]


def test_a_file_that_only_c_has_open_is_noted():
    np.arange(4).tofile("rows.bin")
    rows = np.memmap("rows.bin", mode="r")
    files = job()
    with intercept.direct:
        files.inputs.note_files_in_use()
    assert str(rows.filename) in files.inputs.take_unreported()[0]
