"""What the page could get wrong, or make hard to read. `status` and `compare` are asked too where they say the same."""

import json
import shutil
import time

import pytest
from harness import troupe
from made_up import MIDNIGHT, MadeUp, add_trial, sweep_of

LEFT_OF = "document.querySelector({!r}).getBoundingClientRect().left"


def beside_browser(scripts, *arguments):
    """Unlike the project's own way, it does not mind that the browser's processes live on."""
    troupe(*arguments, cwd=scripts.source, env=scripts.environment)


def test_a_value_that_is_not_finite_is_marked_and_read_out(tmp_path, page):
    run = MadeUp(tmp_path / "run", last_step=50)
    run.logged = lambda step: {"grad_norm": {20: "inf", 30: "nan"}.get(step, 1 + step / 100)}
    page.show(run.train(50).directory, "#find=grad_norm").note_labels()
    page.middle("#charts canvas")
    assert {"inf", "nan"} <= {label["text"] for label in page.labels(upright=None)}
    page.evaluate("document.querySelector('#charts .plot').focus()")
    page.press("Right")
    assert page.texts("#charts .readout") == ["step 40trainer1.4"]
    page.press("Left")
    assert page.texts("#charts .readout") == ["step 30trainernan"]


def test_slow_steps_are_not_a_stall(tmp_path, page):
    with MadeUp(tmp_path / "run", start=time.time() - 85).live() as run:
        for step in range(6, 45, 6):
            run.wait(10).say("step_reached", step=step)
        page.show(run.directory).says("#verdict", "Running at step 42")
        assert "running" in run.text()


def test_a_fork_is_followed_from_the_command_to_the_page(scripts, page):
    scripts.write("""
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--lr", type=float)
        toy = Toy(parser.parse_args().lr)
        for step, batch in troupe.steps(toy.batches, state=toy.state, max_steps=200, checkpoint_every=40):
            step.log(loss=toy.train(*batch))
        """)
    parent = scripts.run("checkpoint.keep=9", args=["--lr", "0.02"])
    beside_browser(scripts, *parent.arguments())
    fork = parent.directory / "slower"
    beside_browser(scripts, "fork", parent.directory, "--step=120", "--dir", fork, "--", "--lr", "0.001")
    assert "run0 at step 120" in troupe("status", fork).stdout
    compared = troupe("compare", parent.directory, fork).stdout
    assert "run0 at step 120" in compared
    assert ["--lr", "0.02", "0.001"] in map(str.split, compared.splitlines())
    assert "run0/slower" in troupe("list", scripts.folder).stdout

    page.show(scripts.folder, "#pick=:run0&pick=:run0/slower").note_labels()
    page.says("#runs tbody tr:first-child", "run0 at step 120")
    page.says("#differences", "run0 at step 120")
    assert "--lr0.020.001" in page.texts("#differences tbody tr")
    assert not any("task.params" in row for row in page.texts("#differences tbody tr"))
    page.click("#runs tbody tr:first-child td:nth-child(2)")
    page.says("#verdict", "run0 at step 120")
    assert page.is_focused("#name")
    page.middle("#charts canvas")
    assert "fork" in [label["text"] for label in page.labels(upright=None)]
    secs = page.state("run=run0/slower&x=time")["run"]["shown"]["logged"][0]["series"][0]["secs"]
    assert secs[0] < secs[60] < secs[119] <= secs[-1]


def test_decoded_text_has_a_column_for_each_key_and_wrong_rows_are_within_reach(tmp_path, page):
    run = MadeUp(tmp_path / "run").reach(100, loss=0.5)
    answers = [("2.5", "2.4"), ("cat", "dog"), ("7", "1"), ("no", "no")]
    run.decode([{"reference": one, "prediction": other} for one, other in answers], "texts")
    run.decode([{"target": row, "prediction": row * (row < 52)} for row in range(60)], "many")
    run.decode([{"answer": "a", "correct": False}, {"answer": "b", "correct": True}], "judged")
    run.decode([{"prompt": "Once", "text": "upon\na time"}], "story").decode([], "nothing")
    page.show(run.reach(200, loss=0.1).directory)

    def of(name, part):
        return f"[id='decodes-decoder.{name}'] {part}"

    page.has(of("texts", ".wrong"), 3)
    page.has(of("judged", ".wrong"), 1)
    assert page.texts(of("story", "th")) == ["row", "prompt", "text"]
    assert page.evaluate(f'document.querySelector("{of("story", "td:last-child")}").innerText') == "upon\na time"
    page.says(of("story", ".tally"), "yield prediction with reference")
    page.says(of("nothing", "p"), "No rows")
    page.says(of("many", "p"), "The best step, 200, was not decoded")
    page.says(of("many", ".tally"), "50 of 60 rows")
    page.click(of("many", ".tally button"))
    page.has(of("many", ".wrong"), 8)


def test_a_decoders_images_and_sounds_are_shown_as_such_at_each_checkpoint(scripts, page):
    scripts.write("""
        toy = Toy()

        @troupe.decoder
        def samples():
            width = int(toy.optimizer.state_dict()["state"][0]["step"])
            yield {"picture": troupe.image(torch.rand(3, 8, width)), "sound": troupe.audio(torch.zeros(4000), 8000)}

        for step, batch in troupe.steps(toy.batches, state=toy.state, max_steps=20, checkpoint_every=10):
            step.log(loss=toy.train(*batch))
        """)
    run = scripts.run("decoder.samples.inline=true")
    beside_browser(scripts, *run.arguments())
    page.show(run.directory).middle("#decodes img")
    page.until("document.querySelector('#decodes img').naturalWidth == 20")
    page.evaluate("(sound => (sound.preload = 'auto', sound.load()))(document.querySelector('#decodes audio'))")
    page.until("document.querySelector('#decodes audio').duration == 0.5")
    page.click("#decodes [aria-label='An earlier checkpoint']")
    page.until("document.querySelector('#decodes img').naturalWidth == 10")


def test_a_hang_shows_on_the_timeline_with_its_stacks_and_a_rollback_with_its_autopsy(tmp_path, page):
    place = {"file": "/code/train.py", "line": 31, "function": "load", "text": "lock.acquire()"}
    run = MadeUp(tmp_path / "run").reach(100).wait(20)
    hang = {"reason": "it hung", "silent_secs": 20, "stacks": [{"pid": 7, "frames": [place], "own": place}]}
    run.say("job_lost", job="trainer", attempt=1, step=100, action="restarting it", fate="restarted", **hang)
    blamed = [{"index": "4412", "holds": "NaN", "input": "input 0"}]
    found = {"step": 150, "fault": "loss", "rows": ["4411", "4412"], "row_count": 2, "blamed": blamed}
    run.restart(100).train(150).say(
        "rolled_back", from_step=150, to_step=100, reason="the loss is nan", autopsy=[found]
    )
    page.show(run.finish().directory)
    (hung,), (lane, *_) = page.boxes(".lane .hung"), page.boxes(".lane")
    assert hung["width"] / lane["width"] == pytest.approx(20 / (run.time - MIDNIGHT), abs=0.003)
    assert page.texts("#incidents .cause") == [
        "it hung, with the script at train.py:31",
        "the loss is nan: row 4412 holds NaN in input 0",
    ]
    page.says("#incidents .action", "Restarted it")
    page.click("#incidents li:first-child button")
    page.says(".stacks", 'File "/code/train.py", line 31, in load')
    page.click("#incidents li:last-child button")
    page.says(".findings", "Its rows were 4411, 4412")


def test_a_damaged_journal_is_called_unreadable_everywhere(tmp_path, page):
    MadeUp(tmp_path / "runs/sound").finish()
    journal = MadeUp(tmp_path / "runs/damaged").finish().directory / "events.jsonl"
    lines = journal.read_text().splitlines(keepends=True)
    journal.write_text("".join([*lines[:4], "{oops\n", *lines[5:]]))
    page.show(tmp_path / "runs", "#pick=:damaged&pick=:sound")
    page.says("#differences tbody tr", "outcomeunreadablecompleted")
    page.evaluate("location.hash = 'run=damaged'")
    page.says("#outcome", "unreadable")
    assert "killed" not in page.texts("main")[0].lower()


def test_a_sweep_ranks_by_its_goal_marks_its_winner_and_counts_no_failed_trial(tmp_path, page):
    config = {"objective": {"metric": "evaler.test/accuracy", "goal": "max"}, "sweep": {"max_trials": 2, "repeats": 2}}
    run = MadeUp(tmp_path / "runs/sweep", config, last_step=100, trials=4)
    for trial, (rate, accuracy) in enumerate([(0.1, 0.7), (0.1, 0.99), (0.2, 0.6), (0.2, 0.8)]):
        run.begin(trial, rate=rate, seed=trial % 2).reach(100, accuracy=accuracy)
        run.end_trial("failed" if trial == 1 else "completed", best={"step": 100, "value": accuracy})
    listed = json.loads(troupe("list", tmp_path / "runs", "--json").stdout)
    assert listed["runs"][0]["best"]["value"] == 0.8
    page.show(run.end_run(best_trial=3).directory).texts("#trials")
    page.click("#trials th:nth-child(2)")
    assert page.texts("#trials td:first-child") == ["3", "2", "0", "1"]
    page.says("#trials tbody tr:first-child", "winner")
    assert page.texts("#groups td:nth-child(2)") == ["0.7", "0.7"]
    page.says("#groups tbody tr:last-child", "1 of 2")


def test_the_log_of_a_killed_command_is_shown_as_it_was_then_and_a_kills_only_once(tmp_path, page):
    run = MadeUp(tmp_path / "run").reach(100)
    length = run.write("logs/trainer.log", "".join(f"line {number}\n" for number in range(100)))
    page.show(run.directory).says("#verdict .log", "line 99")
    run.say("run_started", resumed=True, format=1, log_bytes=length).restart(100)
    run.crash(printed="later\n").restart(100).write("logs/trainer.log", "latest\n")
    page.has("#incidents li", 2)
    page.click("#incidents li:first-child button")
    assert page.says("#incidents .log", "line 99").endswith("line 99")
    page.click("#incidents li:last-child button")
    assert page.says("#incidents .log", "later").endswith("line 99\nlater")
    page.has("#incidents pre", 1)
    box, text = page.boxes("#incidents .log")[0], page.boxes("#incidents .log span")[0]
    assert text["bottom"] <= box["bottom"]


def test_on_a_phone_long_names_can_be_told_apart_and_stay_in_view(tmp_path, page):
    names = [f"resnet50_imagenet_cosine_warmup5_bs256_lr0.1_seed{seed}" for seed in range(2)]
    for seed, name in enumerate(names):
        MadeUp(tmp_path / "runs" / name, {f"key{key}": seed for key in range(12)}, start=MIDNIGHT - seed).finish()
    page.show(tmp_path / "runs", width=320)
    assert page.texts("#runs td b") == names
    cut = "[...document.querySelectorAll('#runs td:first-child')].some(cell => cell.scrollWidth > cell.clientWidth)"
    assert not page.evaluate(cut)
    before = page.evaluate(LEFT_OF.format("#runs td b"))
    page.evaluate("document.querySelector('#runs').parentNode.scrollLeft = 500")
    assert page.evaluate(LEFT_OF.format("#runs td:nth-child(2)")) < 0
    assert page.evaluate(LEFT_OF.format("#runs td b")) == before
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    page.evaluate("document.querySelector('#runs th button').focus()")
    page.press("Tab")
    assert page.is_focused("#runs tbody tr:first-child")


def test_an_empty_folder_fills_and_its_list_outlives_the_open_run(tmp_path, page):
    page.show(tmp_path / "runs").says("main", "There is no run here yet")
    for number in range(8):
        MadeUp(tmp_path / f"runs/r{number}", start=MIDNIGHT + number).reach(100)
    page.has("#runs tbody tr", 8)
    page.click("#runs th")
    page.click("#runs tbody tr:last-child td:nth-child(2)")
    page.says("#name", "r7")
    page.click("#folder")
    assert page.texts("#runs td b") == [f"r{number}" for number in range(8)]
    page.click("#runs tbody tr:last-child td:nth-child(2)")
    page.says("#name", "r7")
    shutil.rmtree(tmp_path / "runs/r7")
    page.has("#runs tbody tr", 7)
    for row in range(1, 8):
        page.click(f"#runs tbody tr:nth-child({row}) input")
    legend = "#charts .card:first-child .key > span"
    colours = f"Object.fromEntries([...document.querySelectorAll('{legend}')].map(e => [e.textContent, e.firstChild.style.cssText]))"  # noqa: E501
    page.has(legend, 7)
    before = page.evaluate(colours)
    page.click("#runs tbody tr:nth-child(2) input")
    page.has(legend, 6)
    assert page.evaluate(colours).items() < before.items()
    page.click("#differences header button")
    page.has("#differences", 0)
    assert page.is_focused("#runs tr")


def test_a_finger_zooms_a_chart_and_the_toolbar_covers_none_that_has_the_focus(tmp_path, page):
    page.show(MadeUp(tmp_path / "run").finish().directory, width=390, height=700)
    x, y = page.middle("#charts .u-over")
    page.swipe([(x + offset, y) for offset in range(-60, 61, 20)])
    page.until("location.hash.includes('from=')")
    page.evaluate("(scrollTo(0, 1e6), document.querySelector('#charts .plot').focus())")
    assert page.boxes("#charts .plot")[0]["top"] >= page.boxes("#toolbar")[0]["bottom"]
    page.servers[0].kill()
    page.says("#link", "No answer")
    assert 0 <= page.boxes("#link")[0]["top"] < 700


CONTRAST = """[...document.querySelectorAll('.pill')].map(pill => {
    const canvas = document.createElement('canvas').getContext('2d'), style = getComputedStyle(pill);
    const light = (...colours) => {
        for (const colour of colours) { canvas.fillStyle = colour; canvas.fillRect(0, 0, 1, 1) }
        const [red, green, blue] = [...canvas.getImageData(0, 0, 1, 1).data]
            .map(level => level <= 10 ? level / 3294.6 : ((level / 255 + 0.055) / 1.055) ** 2.4);
        return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
    };
    const card = getComputedStyle(pill.closest('.card') ?? document.body).backgroundColor;
    const ratio = light(card, style.backgroundColor) / light(style.color);
    return Math.max(ratio, 1 / ratio);
})"""


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_pill_can_be_read_and_settings_are_short(tmp_path, page, scheme):
    run = sweep_of(tmp_path / "run", [0.012345678901234567], trials=6)
    add_trial(run, 1, 0.07654321098765432)
    for trial, outcome in enumerate(["failed", "pruned", "early_stopped", "diverged"], 2):
        run.begin(trial).reach(100).end_trial(outcome, "see `model`")
    page.prefer(scheme)
    page.show(run.directory, "#pick=0:&pick=1:&trial=2")
    page.says("#differences tr.settings", "0.01235")
    page.says("#shown code", "model")
    assert min(page.evaluate(CONTRAST)) >= 4.5


def test_a_stalled_run_gives_its_times_in_the_readers_zone(tmp_path, page, monkeypatch):
    monkeypatch.setenv("TZ", "XXX-11:30")
    with MadeUp(tmp_path / "run").reach(100).live() as run:
        page.show(run.directory)
        at = page.evaluate(f"new Date({1000 * run.time}).toLocaleTimeString('en-GB')")
        assert page.says("#verdict", "no progress since").count(at) == 2
