"""The page, in a real browser. Most runs are made up, so that they cost nothing and every value is known."""

import contextlib
import itertools
import json
import re
import shutil
import signal
import time

import pytest
from harness import Watch
from made_up import MIDNIGHT, TRACEBACK, MadeUp, add_trial, falling, sweep_of, troubled_night

HOSTILE = "<script>document.title='owned'</script><img src=x>"
# A picture of the first chart, once it has something in the trainer's blue.
PICTURE = """(canvas => canvas && canvas.width > 320
    && canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data
        .some((red, at, all) => at % 4 == 0 && all[at + 2] - red > 150)
    && canvas.toDataURL())(document.querySelector('#charts canvas'))"""


def overlap(one, other):
    return all(
        one[low] < other[high] and other[low] < one[high] for low, high in (("left", "right"), ("top", "bottom"))
    )


def test_the_page_follows_a_real_run_through_a_crash_and_a_suspension_to_its_end(project, page):
    rows = [f"{value},{HOSTILE if value > 0 else 'plain'}" for value in project.x[:, 0]]
    project.write("t.csv", "\n".join(["x,label", *rows]))
    sets = ["data.train={file='t.csv', target='label'}", "decoder.test={}", "train.max_steps=10000000"]
    run = project.run(*sets, "checkpoint.every_steps=500", "train.log_every=50").start("--dashboard", "0")
    with Watch(project.folder) as watch:
        page.open(watch.until(lambda: re.search(r"http://\S+/", run.errors.read_text()), run.process)[0])
    first = page.until(PICTURE)
    page.until(f"(picture => picture && picture != '{first}')({PICTURE})")
    page.says("#decodes td", HOSTILE)
    assert page.is_only_text()

    run.signal("evaler.test")
    page.says("#incidents", "killed by SIGKILL")
    page.has(".lane .mark.start", 1)

    run.process.send_signal(signal.SIGSTOP)
    page.says("#verdict", "no progress has been seen since")
    run.process.send_signal(signal.SIGCONT)
    page.says("#outcome", "running")
    run.process.terminate()
    run.wait(143)
    page.says("#outcome", "interrupted")


def test_a_troubled_night_is_told_in_words_and_each_incident_opens_its_traceback_and_log(tmp_path, page):
    page.show(troubled_night(tmp_path / "run").directory)
    told = page.texts("#incidents li")
    assert len(told) == 9
    at = page.evaluate(f"new Date({1000 * (MIDNIGHT + 160)}).toLocaleTimeString('en-GB')")
    for part in ("trainer failed at step 150", at, "CUDA out of memory", "Restarted it", "1 min 5 s of training lost"):
        assert part in told[0]
    assert "3 times" in told[3]
    assert page.texts("#time td")[:6] == ["training", "16 min 40 s", "51%", "restarts", "11 min 25 s", "35%"]
    badges = page.boxes(".flag .badge")
    marks = [box["x"] + box["width"] / 2 for box in page.boxes(".mark:not(.start)")]
    assert len(badges) >= 8
    assert all(min(abs(badge["x"] + badge["width"] / 2 - mark) for mark in marks) < 2 for badge in badges)
    assert not any(overlap(*pair) for pair in itertools.combinations(page.boxes(".flag"), 2))

    page.click("#incidents li button")
    page.texts(".log")
    page.reload()
    assert page.texts(".traceback") == [TRACEBACK]
    assert page.texts(".log") == ["epoch 1\n 50%\nbefore the crash"]


@pytest.mark.parametrize("width", [1280, 375])
def test_in_a_long_run_a_crash_stands_out_with_its_time_and_cause(tmp_path, page, width):
    run = MadeUp(tmp_path / "run", last_step=30_000)
    for step in range(20, 30_000, 20):
        run.train(step, 20).save().score().status("waiting_for_scorer").wait(1).status("training")
        if step == 3000:
            crashed = run.time
            run.crash().restart(step)
    page.show(run.finish().directory, width=width)
    at = page.evaluate(f"new Date({1000 * crashed}).toLocaleTimeString('en-GB')")
    assert page.texts(".flag .words") == [f"{at} its process was killed by SIGKILL"]
    (crash,), (restart,), (lane, _) = (page.boxes(each) for each in (".mark.lost", ".mark.start", ".lane"))
    assert not overlap(crash, restart)
    assert (crash["x"] - lane["x"]) / lane["width"] == pytest.approx(0.1, abs=0.01)
    assert all(re.fullmatch(r"\d\d:\d\d|\d+ \w+", label) for label in page.texts(".axis span"))
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.click(".flag")
    assert page.is_focused("#incidents [aria-expanded=true]")


def test_each_ending_has_its_word_and_its_reason(tmp_path, page):
    def run(name, config=None):
        return MadeUp(tmp_path / "runs" / name, config).reach(100)

    run("early", {"early_stop": {"window": 50}}).end_trial("early_stopped").end_run()
    run("diverged").end_trial("diverged", "the loss is nan").end_run("failed", "the loss is nan")
    run("crashed").end_trial("failed", TRACEBACK).end_run("failed", TRACEBACK)
    sweep_of(tmp_path / "runs" / "sweep", [0.1, 0.2]).end_run("failed", "no trial has a result")
    killed = run("it's killed").directory
    quiet = run("quiet")
    page.show(tmp_path / "runs")
    with quiet.live():
        for name, word, reason in [
            ("early", "early stopped", "evaler.test/loss had not improved for more than early_stop.window = 50 steps"),
            ("diverged", "diverged", "the loss is nan"),
            ("crashed", "failed", "CUDA out of memory"),
            ("sweep", "failed", "no trial has a result"),
            ("it's killed", "killed", f"--dir '{killed.parent}/it'\\''s killed'"),
            ("quiet", "stalled", "no progress since"),
        ]:
            page.evaluate(f"location.hash = new URLSearchParams({{run: {json.dumps(name)}}})")
            assert page.says("#verdict", reason).lower().startswith(word)
            assert page.texts("#outcome") == [word]


def test_decodes_open_at_the_best_step_and_a_regression_shows_each_error(tmp_path, page):
    run = MadeUp(tmp_path / "run")
    for step, loss in ((100, 0.9), (200, 0.1), (300, 0.5)):
        run.reach(step, loss=loss)
        run.decode([{"reference": 1, "prediction": 1 + loss}, {"reference": "2 2", "prediction": "1.5 3"}], "price")
        run.decode([{"reference": 1, "prediction": 1, "input": step}, {"reference": 2, "prediction": 0}], "label")
        run.decode([{"sample": f"text {step}"}], "story")
    page.show(run.directory)
    assert page.texts("#decodes option:checked") == ["step 200, the best"] * 3
    assert page.texts("#decodes .error") == ["0.1", "0.75"]
    assert page.texts("#decodes .wrong") == ["120"]
    page.click("#decodes option")
    page.says("#decodes", "text 100")
    page.reload()
    assert page.texts("#decodes .error") == ["0.9", "0.75"]


def test_another_run_at_the_same_path_takes_the_place_of_the_old_one(tmp_path, page):
    old = MadeUp(tmp_path / "run").reach(100).crash()
    page.show(old.directory).says("#incidents", "SIGKILL")
    # Between two looks, and with a longer journal.
    new = MadeUp(tmp_path / "new", start=MIDNIGHT + 5).reach(100).reach(200).reach(300)
    (new.directory / "events.jsonl").replace(old.directory / "events.jsonl")
    page.says("#verdict", "at step 300")
    page.has("#incidents li", 0)
    shutil.rmtree(old.directory)
    page.says("#problem", "The run is gone")
    page.has("#charts", 0)
    MadeUp(old.directory, start=MIDNIGHT + 9).reach(50)
    page.says("#verdict", "at step 50")
    page.has("#problem", 0)


def test_the_trials_can_be_sorted_chosen_and_overlaid(tmp_path, page):
    page.show(sweep_of(tmp_path / "run", [1e-3, 1e-5, 1e-2, 1e-4]).end_run().directory)

    def order():
        return [int(text) for text in page.texts("#trials td:first-child")]

    assert order() == [2, 0, 3, 1]
    page.click("#trials th:last-child")
    assert order() == [1, 3, 0, 2]
    page.click("#trials tbody tr:first-child")
    page.says("#shown", "Trial 1 ")
    for row in (2, 3):
        page.click(f"#trials tbody tr:nth-child({row}) input")
    page.reload()
    assert order() == [1, 3, 0, 2]
    assert page.texts("#charts .card:first-child .key > span") == [
        f"trial {trial}{falling(200) + power:.4g}" for trial, power in ((3, 4), (0, 3))
    ]
    assert page.texts("#differences tr.settings")[0] == "optimizer.learning_rate0.00010.001"
    page.says("#shown", "Trial 1 ")


def test_a_click_in_a_live_sweep_lands_though_news_come_between_press_and_release(tmp_path, page):
    with sweep_of(tmp_path / "run", [1e-2, 1e-3], trials=9).live() as run:
        page.show(run.directory)
        point = page.middle("#trials tbody tr:last-child")
        page.mouse("Pressed", *point)
        add_trial(run, 2, 0.1)
        page.evaluate("import('./link.js').then(module => window.link = module.link)")
        page.until("window.link?.page.trials.length == 3")
        page.mouse("Released", *point)
        page.says("#shown", "Trial 1 ")
        page.has("#trials tbody tr", 3)


def test_the_keyboard_reaches_every_control_and_keeps_its_place(tmp_path, page):
    with sweep_of(tmp_path / "run", [rate / 100 for rate in range(1, 31)], trials=40).live() as run:
        run.crash().decode([{"reference": 1, "prediction": 1}])
        page.show(run.directory).until(PICTURE)
        page.evaluate("(window.met = new Set(), addEventListener('focusin', event => met.add(event.target)))")
        page.press(*["Tab"] * 24)
        controls = (
            "button:not(.flag, th *), th:first-child button, select, a, summary, .plot, input:not(.tick *), tr.chosen"
        )
        missed = f"[...document.querySelectorAll('{controls}')].filter(control => !met.has(control))"
        assert page.evaluate(missed + ".map(control => control.outerHTML)") == []

        page.evaluate("document.querySelector('#trials th button').focus()")
        page.press("Tab", "Down", "Down", "Enter", " ")
        page.says("#shown", "Trial 27 ")
        page.says("#differences", "trial 27")
        add_trial(run, 30, 0.9)
        page.has("#trials tbody tr", 31)
        assert page.is_focused("tr.chosen:nth-child(4)")
        page.press("Tab")
        assert not page.is_focused("#trials *")


def test_the_page_outlives_its_server_through_a_change_of_theme(tmp_path, page):
    light = page.show(MadeUp(tmp_path / "run").finish().directory).until(PICTURE)
    page.servers[0].kill()
    page.says("#link", "No answer from the server")
    page.prefer("dark")
    page.until(f"(picture => picture && picture != '{light}')({PICTURE})")
    page.says("#verdict", "Completed at step 1,000")


def test_seven_tabs_all_load_and_the_first_still_follows(tmp_path, page):
    run = MadeUp(tmp_path / "run").reach(100)
    page.show(run.directory).says("#verdict", "step 100")
    with contextlib.ExitStack() as tabs:
        for _ in range(6):
            tabs.enter_context(page.tab())
            page.open(page.address, 400, 300)
            page.says("#verdict", "step 100")
    run.reach(200)
    page.says("#verdict", "step 200")


def test_axis_labels_are_whole_and_distinct_for_values_of_any_size(tmp_path, page):
    losses = {
        "huge": lambda step: step * -1.2345e300,
        "tiny": lambda step: step * 1.2345e-200,
        "close": lambda step: 123456.789 + step * 1e-7,
        "flat": lambda step: 1e25,
        "wide": lambda step: 1.7e308 * (-1) ** (step // 10),
    }
    for name, loss in losses.items():
        run = MadeUp(tmp_path / "runs" / name, last_step=123_456_789_000)
        run.loss = loss
        run.train(100).say("progress", step=123_456_788_000, loss=loss(100))
    page.show(tmp_path / "runs", width=375).note_labels()
    for name, loss in losses.items():
        page.evaluate(f"location.hash = 'run={name}'")
        page.says("#name", name)
        page.middle("#charts canvas")
        assert all(label["whole"] for label in page.labels(upright=None))
        values = [float(label["text"]) for label in page.labels()]
        assert len(set(values)) == len(values) >= 2
        low, *_, high = sorted(loss(step) for step in range(10, 101, 10))
        assert all(low <= value <= high or value == pytest.approx(low, rel=0.11) for value in values)


def test_charts_show_every_value_as_the_address_says(tmp_path, page):
    run = MadeUp(tmp_path / "run", last_step=4000)
    run.loss = lambda step: 1000 if step == 2001 else falling(step)
    run.logged = lambda step: {f"layer {number}": step for number in range(70)} if step < 3 else {}
    page.show(run.train(4000, log_every=1).directory).note_labels()
    page.has("#charts .card", 70 + 3)
    page.middle("#charts canvas")
    assert page.labels()[-1]["text"] == "1000"  # Although the curve is thinned.
    page.click("#log")
    assert [label["text"] for label in page.labels()] == ["1", "10", "100", "1000"]
    rough = page.until(PICTURE)
    page.evaluate("document.getElementById('smooth').focus()")
    page.press("End")
    page.until(f"(picture => picture && picture != '{rough}')({PICTURE})")

    x, y = page.middle("#charts .u-over")
    for action, offset in (("Pressed", -5), ("Moved", 0), ("Moved", 5), ("Released", 5)):
        page.mouse(action, x + offset, y)
    page.until("location.hash.includes('from=')")
    view = dict(part.split("=") for part in page.evaluate("location.hash.slice(1)").split("&"))
    assert (view["log"], view["smooth"]) == ("1", "0.99")
    assert 1800 < float(view["from"]) < 2001 < float(view["to"]) < 2200

    page.open(page.address + "#x=time&from=2008&to=2012&find=loss")
    page.has("#charts .card", 1)
    page.middle("#charts canvas")
    page.evaluate("document.querySelector('#charts .plot').focus()")
    page.press("Right")
    assert page.texts("#charts .readout") == ["after 33 min 31 strainer1000at 2,001"]


def test_a_folder_lists_its_runs_and_overlays_any_runs_and_trials(tmp_path, page):
    runs = tmp_path / "runs"
    MadeUp(runs / "old", {"seed": 1, "batch": 8}).finish()
    sweep_of(runs / "tuned" / "a&b #1", [0.1, 0.01], config={"seed": 2, "batch": 8}, start=MIDNIGHT + 5000).end_run()
    page.show(runs)
    assert page.texts("#runs td b") == ["tuned/a&b #1", "old"]
    assert "batch" not in page.texts("#runs th")
    page.click("#runs tbody tr:last-child input")
    page.click("#runs tbody tr:first-child td:nth-child(2)")
    page.texts("#trials td")
    page.click("#trials tbody tr:last-child input")
    page.click("#folder")
    page.reload()
    assert page.texts("#differences thead th") == ["", "old", "tuned/a&b #1, trial 1"]
    assert "seed12" in page.texts("#differences tbody tr")
    page.has("#charts .card:first-child .key > span", 2)
    MadeUp(runs / "new", start=time.time())
    page.says("#runs tbody tr:first-child", "new")


def test_logs_tracebacks_names_and_decodes_stay_text(tmp_path, page):
    name = HOSTILE.replace("/", "")
    run = MadeUp(tmp_path / "runs" / name, {HOSTILE: HOSTILE}, trials=2).begin(0, **{HOSTILE: HOSTILE})
    run.reach(100, loss=1, **{HOSTILE: 2}).decode([{"reference": HOSTILE, "prediction": HOSTILE, "x": HOSTILE}], name)
    run.crash(f"{HOSTILE}\n{HOSTILE}", printed=HOSTILE).say("node_joined", node=HOSTILE, labels=[HOSTILE])
    run.end_trial("failed", HOSTILE).end_run("failed", HOSTILE)
    MadeUp(tmp_path / "runs" / "plain", start=MIDNIGHT - 1000)
    page.show(tmp_path / "runs").says("#runs", HOSTILE)
    assert page.is_only_text()
    page.click("#runs tbody tr td:nth-child(2)")
    page.texts("#incidents li")
    page.click("#incidents li button")
    for part in ("#verdict", "#trials th", "#charts h2", ".flag", ".traceback", ".log", "#decodes td", "#nodes"):
        page.says(part, HOSTILE)
    assert page.is_only_text()
