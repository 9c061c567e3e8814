import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from harness import SOURCE, predictions, troupe


def test_npy_of_any_type_byte_order_and_memory_order_is_read_as_numpy_reads_it(project):
    """A regressor with no hidden layer shows its inputs: its predictions are a known function of them."""
    x = np.random.default_rng(0).integers(0, 100, (6, 2, 4))
    project.save(x=x.astype("f4"), y=np.zeros(6))
    run = project.run("task={kind='regressor', hidden=[]}", "train.max_steps=1")
    run.finish()
    weight, bias = (run.tensors()[f"fc0.{name}"].numpy() for name in ("weight", "bias"))
    forms = [
        x.astype(code) for code in ("?", "u1", "i1", ">u2", "<i2", "<u4", ">i4", ">u8", "<i8", ">f2", ">f4", "<f8")
    ]
    for index, array in enumerate(forms):
        file = project.folder / "form.npy"
        with gzip.open(file, "wb") if index % 3 == 0 else file.open("wb") as out:
            stored = np.asfortranarray(array) if index % 2 else array
            np.lib.format.write_array(out, stored, version=(1 + index % 3, 0))
        inputs = array.reshape(6, 8) / (255 if array.dtype == np.uint8 else 1)
        assert predictions(run.export(), file) == pytest.approx(inputs @ weight[0] + bias, abs=1e-3), array.dtype


def test_npy_files_are_mapped_not_copied(project):
    run = project.run("train.max_steps=1000000").start()
    run.next("eval_done")
    for job in ("trainer", "evaler.test"):
        assert str(project.folder / "x.npy") in Path(f"/proc/{run.pid_of(job)}/maps").read_text()


def test_a_table_keeps_its_labels_and_scaling_through_the_export(project):
    labels = ['=say "hi"', "<b>,é"]
    quoted = ['"=say ""hi"""', '"<b>,é"']
    rows = [f"{1000 + value},{'uv'[row % 2]},{quoted[int(value > 0)]}" for row, value in enumerate(project.x[:, 0])]
    project.write("t.csv", "\n".join(["size,kind,label", *rows, f",u,{quoted[0]}"]))
    run = project.run("data.train={file='t.csv', target='label'}", "decoder.test={}", "train.max_steps=200")
    assert "as inputs f32 [3]; 2 classes" in troupe("check", project.config, "--set", run.sets[0]).stdout
    assert "1 missing cell filled in" in run.finish().stderr
    assert {row["reference"] for row in run.decoded("test", 200)} == set(labels)
    schema = json.loads((run.export() / "model.json").read_text())["schema"][""]
    assert schema["columns"][1]["mean"] == pytest.approx(1000, abs=0.2)

    export = shutil.move(run.export(), project.folder / "moved")
    (project.folder / "t.csv").unlink()
    new = project.write("new.csv", "Kind;Note;SIZE\nu;x;998,5\nv;y;1001,5\n")
    assert predictions(export, new) == labels
    assert "no column `size`" in troupe("predict", export, project.write("bad.csv", "kind\nu\n"), status=2).stderr


def test_a_spreadsheets_copy_of_a_table_trains_to_the_same_bytes(project):
    example = SOURCE / "examples/table"
    text = (example / "deliveries.csv").read_text().replace(",", ";").replace(".", ",").replace("_k", " K")
    (project.folder / "saved.csv").write_bytes(("Deliveries;;;;;\n\n" + text).replace("\n", "\r\n").encode("utf-16"))
    clean = project.run("train.max_epochs=5", config=example / "table.toml")
    saved = project.run(*clean.sets, f"data.train.file={project.folder / 'saved.csv'}", config=clean.config)
    clean.finish()
    saved.finish()
    assert saved.weights() == clean.weights()


def test_seq2seq_learns_to_reverse_and_its_error_rates_are_those_of_its_decodes(project):
    generator = np.random.default_rng(0)
    words = sorted({"".join(generator.choice(list("abcé"), generator.integers(2, 7))) for _ in range(1500)})
    project.write("pairs.tsv", "".join(f"{word}\t{' '.join(reversed(word))}\n" for word in words))
    task = "task={kind='seq2seq', width=32, source_tokens='characters'}"
    sets = ["data.train={file='pairs.tsv'}", "decoder.test={}", "train.max_steps=400", "optimizer.learning_rate=0.01"]
    run = project.run(task, *sets, "checkpoint={every_steps=400, at_steps=[30]}")
    run.finish()

    def distance(one, other):
        costs = list(range(len(other) + 1))
        for token in one:
            previous, costs = costs, [costs[0] + 1]
            for column, rival in enumerate(other):
                costs.append(min(previous[column] + (token != rival), previous[column + 1] + 1, costs[-1] + 1))
        return costs[-1]

    early, late = run.events("decode_done")
    pairs = [(row["reference"].split(), row["prediction"].split()) for row in run.decoded("test", 30)]
    assert early["metrics"] == pytest.approx(
        {
            "token_error_rate": sum(distance(*pair) for pair in pairs) / sum(len(pair[0]) for pair in pairs),
            "sequence_error_rate": np.mean([pair[0] != pair[1] for pair in pairs]),
        }
    )
    assert late["metrics"]["token_error_rate"] < 0.1 < early["metrics"]["token_error_rate"]
    assert predictions(run.export(), project.write("new.txt", "abcé\n")) == ["é c b a"]


def linear_outputs(run, inputs):
    weight, bias = (run.tensors()[f"fc0.{name}"].double().numpy() for name in ("weight", "bias"))
    return inputs @ weight.T + bias


@pytest.mark.parametrize(("origin", "unit"), [(1.7e9, 1), (0, 1e-50)])
def test_a_regressors_decodes_and_their_mae_keep_the_targets_precision(project, origin, unit):
    x = project.x[:60, :2].astype(float)
    y = origin + unit * (10 * x[:, 0] + 3)
    np.savetxt(project.folder / "t.csv", np.c_[x, y], delimiter=",")
    table = "data={train={file='t.csv', columns=['a', 'b', 'y'], target='y'}}"
    run = project.run("task={kind='regressor', hidden=[]}", table, "evaler={}", "decoder.train={}")
    run.finish()
    expected = linear_outputs(run, (x - x.mean(0)) / x.std(0))[:, 0] * y.std() + y.mean()
    assert run.events("decode_done")[-1]["metrics"]["mae"] == pytest.approx(abs(expected - y).mean(), rel=1e-5, abs=0)
    written = [row["prediction"] for row in run.decoded("train", 60)]
    assert written == pytest.approx(expected, rel=0, abs=1e-3 * unit)
    assert predictions(run.export(), project.folder / "t.csv", "--columns=a,b,y") == pytest.approx(
        written, rel=1e-5, abs=0
    )


def test_labels_that_are_equal_as_numbers_stay_apart_in_decodes_and_predictions(project):
    labels = [("250.1", "250.10", "401.9")[row % 3] for row in range(30)]
    file = project.write("t.csv", "kind,label\n" + "".join(f"k{row % 3},{labels[row]}\n" for row in range(30)))
    run = project.run("data.train={file='t.csv', target='label'}", "decoder.train={}", "evaler={}")
    assert "`250.10` differs from `250.1`" in run.finish().stderr
    assert {row["reference"] for row in run.decoded("train", 60)} == set(labels)
    assert predictions(run.export(), file) == labels


def test_a_nan_is_refused_before_training_and_before_predicting(project):
    run = project.run("train.max_steps=1")
    run.finish()
    project.x[37, 5] = np.nan
    project.save(holes=project.x)
    named = "holes.npy: row 37: its element 5 is nan"
    assert named in troupe("predict", run.export(), project.folder / "holes.npy", status=2).stderr
    refused = project.run("data.test={inputs='holes.npy', targets='y.npy'}")
    assert named in refused.finish(status=2).stderr
    assert not refused.events()


OVERWRITES = """
class Net(nn.Linear):
    def __init__(self):
        super().__init__(8, 3)

    def on_step_end(self, context):
        if context.step == 25 and (HERE / "other.npy").exists():
            before = (HERE / "x.npy").stat()
            with (HERE / "x.npy").open("r+b") as same_file:
                same_file.write((HERE / "other.npy").read_bytes())
            os.utime(HERE / "x.npy", ns=(before.st_atime_ns, before.st_mtime_ns))
"""


def test_an_array_that_is_overwritten_fails_the_run_which_continues_once_it_is_restored(project):
    project.save(other=project.x[::-1])
    run = project.python_task(OVERWRITES, "task.loss=cross_entropy", "evaler={}")
    assert "x.npy: it was changed" in run.finish(status=1).stderr
    assert run.steps("job_lost") == [26]
    (project.folder / "other.npy").unlink()
    project.save(x=project.x)
    run.finish()
    assert run.weights() == project.twin(run).weights()
