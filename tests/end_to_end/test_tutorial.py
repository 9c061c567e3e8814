"""Follows docs/tutorial.md as a reader would."""

import os
import re
import subprocess

from harness import SOURCE, TROUPE, living_descendants

BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
FILES = {"python": "train.py", "toml": "sweep.toml"}


def without_figures(text):
    """Times differ from run to run, and losses from processor to processor."""
    return [" ".join(re.sub(r"\d[\d.:e+-]*( ?m?s\b)?", "N", line).split()) for line in text.splitlines()]


def side(diff, sign):
    return "".join(line[1:] for line in diff.splitlines(keepends=True) if line[0] in (" ", sign))


def test_the_commands_print_what_the_tutorial_shows(scripts):
    environment = {**scripts.environment, "PATH": f"{TROUPE.parent}:{os.environ['PATH']}"}
    options = {"cwd": scripts.source, "env": environment, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    printed, shown = "", 0
    for language, text in BLOCK.findall((SOURCE / "docs/tutorial.md").read_text()):
        if language == "diff":
            scripts.edit(side(text, "-"), side(text, "+"))
        elif language == "sh":
            done = subprocess.run(["bash", "-ec", text], text=True, timeout=300, **options)
            assert done.returncode == 0, text + done.stdout
            printed = done.stdout
        elif language == "text":
            assert set(without_figures(text)) <= set(without_figures(printed)), printed
            shown += 1
        else:
            scripts.write(text, FILES[language], imports="")
    assert shown == 6
    assert not living_descendants()
