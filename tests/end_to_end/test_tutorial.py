"""Follows docs/tutorial.md as a reader would."""

from harness import SOURCE, living_descendants
from manual import BLOCK, typed, without_figures

FILES = {"python": "train.py", "toml": "sweep.toml"}


def side(diff, sign):
    return "".join(line[1:] for line in diff.splitlines(keepends=True) if line[0] in (" ", sign))


def test_the_commands_print_what_the_tutorial_shows(scripts):
    printed, shown = "", 0
    for language, text in BLOCK.findall((SOURCE / "docs/tutorial.md").read_text()):
        if language == "diff":
            scripts.edit(side(text, "-"), side(text, "+"))
        elif language == "sh":
            printed = typed(text, scripts.source, scripts.environment)
        elif language == "text":
            assert without_figures(text) <= without_figures(printed), printed
            shown += 1
        else:
            scripts.write(text, FILES[language], imports="")
    assert shown == 6
    assert not living_descendants()
