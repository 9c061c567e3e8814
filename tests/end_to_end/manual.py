"""Follows the manual's examples as a reader would."""

import os
import re
import subprocess

from harness import SOURCE, TROUPE, troupe

BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def without_figures(text):
    """Times differ from run to run, and losses from processor to processor."""
    return {" ".join(re.sub(r"\d[\d.:e+-]*( ?m?s\b)?", "N", line).split()) for line in text.splitlines()}


def typed(commands, folder, environment):
    """Returns what they print."""
    environment = {**environment, "PATH": f"{TROUPE.parent}:{os.environ['PATH']}"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(["bash", "-ec", commands], cwd=folder, env=environment, text=True, timeout=300, **pipes)
    assert done.returncode == 0, commands + done.stdout
    return done.stdout


def opening_of(guide):
    return (SOURCE / "docs/guides" / guide).read_text().partition("\n## ")[0]


def follow(guide, folder, shell):
    """A block of code names its file in its first line. `shell` runs commands, and returns what they print."""
    opening, printed = opening_of(guide), None
    if "`troupe init .`" in " ".join(opening.split()):
        troupe("init", ".", cwd=folder)
    for language, text in BLOCK.findall(opening):
        if language == "sh":
            printed = shell(text)
        elif language == "text":
            assert without_figures(text) <= without_figures(printed), printed
        else:
            (folder / text.partition("\n")[0].removeprefix("# ")).write_text(text)
    assert printed is not None
    return printed
