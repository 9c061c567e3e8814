import contextlib
import fcntl
import os
import pty
import re
import signal
import struct
import subprocess
import termios

import pytest
from harness import TROUPE, troupe

COLOUR = re.compile(r"\x1b\[[0-9;]*m")
ERASE = re.compile(r"\r\x1b\[(\d+)A\x1b\[J")


def on_a_terminal(arguments, columns, until, act, **environment):
    """All that is written. `act` is called with the process once `until` has been shown."""
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    modes = termios.tcgetattr(terminal)
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "", **environment}
    shown = b""
    with subprocess.Popen([TROUPE, *map(str, arguments)], stdout=terminal, stderr=terminal, env=environment) as process:
        os.close(terminal)
        with contextlib.suppress(OSError):  # How a terminal says that its last writer has gone.
            while True:
                shown += os.read(screen, 4096)
                if act and until.encode() in shown:
                    act = act(process)
    assert termios.tcgetattr(screen) == modes
    os.close(screen)
    return shown.decode().replace("\r\n", "\n")


def replay(shown):
    """The lines that stay, and every line that was erased."""
    first, *rest = ERASE.split(shown)
    lines, erased = first.splitlines(), []
    for height, text in zip(rest[::2], rest[1::2], strict=True):
        erased += lines[-int(height) :]
        lines[-int(height) :] = text.splitlines()
    return lines, erased


@pytest.mark.parametrize(("columns", "no_color"), [(100, ""), (100, "1"), (30, "")])
def test_the_live_panel_fits_keeps_troubles_above_it_and_leaves_nothing_behind(project, columns, no_color):
    run = project.run("train.max_steps=8000", "checkpoint.every_steps=200")

    def kill_the_trainer(_):
        run.signal("trainer")
        project.release(run)

    shown = on_a_terminal(run.arguments(*run.hold(35)), columns, "best", kill_the_trainer, NO_COLOR=no_color)
    assert bool(COLOUR.search(shown)) != bool(no_color)
    lines, erased = replay(COLOUR.sub("", shown))
    assert "\x1b" not in "".join(lines + erased)
    assert max(map(len, erased)) < columns
    assert any("━" in line and "/8000" in line for line in erased)
    assert any("steps/s" in line and "left" in line for line in erased) == (columns == 100)
    assert any("evaler" in line and "accuracy" in line for line in erased)
    assert any("trainer failed at step" in line for line in lines)
    assert any("completed at step 8000" in line for line in lines)
    assert not any("━" in line for line in lines)


def test_piped_it_is_plain_lines(project):
    errors = project.run().finish().stderr
    assert "evaler.test at step 60: accuracy" in errors
    assert "\x1b" not in errors


@pytest.fixture
def full_pipe():
    reading, writing = os.pipe()
    os.write(writing, b"\n" * fcntl.fcntl(writing, fcntl.F_GETPIPE_SZ))
    with open(reading) as reader, open(writing, "w") as writer:
        yield reader, writer


def test_a_run_ends_while_nobody_reads_its_output_and_then_tells_the_newest_lines(project, full_pipe):
    reader, writer = full_pipe
    run = project.run("train.max_steps=550", "checkpoint.every_steps=1").start(output=writer)
    writer.close()
    run.next("run_ended", outcome="completed")
    told = reader.read()
    run.wait()
    assert re.search(r"held up, so it leaves out \d+ lines here", told)
    assert "saved step 2\n" not in told
    assert told.index("saved step 550\n") < told.index("best weights")


def test_signals_stop_a_run_whose_output_nobody_reads(project, full_pipe):
    run = project.run("train.max_steps=10000000").start(output=full_pipe[1])
    run.next("eval_done")
    run.process.terminate()
    run.next("run_ended", outcome="interrupted")
    run.process.send_signal(signal.SIGINT)
    run.wait(130)


def test_status_shows_each_job_of_a_live_or_killed_run(project):
    run = project.run("train.max_steps=1000000", "evaler.test.start_delay_secs=1000").start()
    run.next("checkpoint_saved", step=160)
    run.ever("job_status", lambda event: event["text"].startswith("waiting"))
    run.ever("job_status", job="evaler.test", text="ready")
    live = troupe("status", run.directory).stdout
    run.kill()
    for condition, text in (("running", live), ("killed", troupe("status", run.directory).stdout)):
        assert f"{condition} at step 160 of 1000000" in text
        assert "waiting for evaler.test" in text
        assert "8 behind" in text
