"""The opening example of each guide."""

import pytest
from environments import environment, installs
from harness import SOURCE, living_descendants
from manual import follow, typed

WITH_LIBRARIES = ["accelerate.md", "hugging-face.md", "hydra.md", "lightning.md"]
WITH_SERVERS = {"notifications.md": "test_outlets.py", "slurm.md": "test_slurm.py", "spot-machines.md": "test_store.py"}
PLAIN = sorted({page.name for page in (SOURCE / "docs/guides").iterdir()} - {*WITH_LIBRARIES, *WITH_SERVERS})


@pytest.mark.parametrize("guide", [*PLAIN, *(pytest.param(one, marks=installs()) for one in WITH_LIBRARIES)])
def test_the_commands_print_what_the_guide_shows(scripts, guide):
    variables = {**scripts.environment, "TROUPE_QUEUE_DIR": str(scripts.folder / "queue"), "HF_HUB_OFFLINE": "1"}
    if guide in WITH_LIBRARIES:
        variables["TROUPE_PYTHON"] = str(environment("oldest") / "bin/python")
    follow(guide, scripts.source, lambda commands: typed(commands, scripts.source, variables))
    assert not living_descendants(within=10)


@pytest.mark.parametrize(("guide", "file"), WITH_SERVERS.items())
def test_a_guide_that_needs_a_server_is_followed_where_that_is_started(guide, file):
    assert f'follow("{guide}"' in (SOURCE / "tests/end_to_end" / file).read_text()
