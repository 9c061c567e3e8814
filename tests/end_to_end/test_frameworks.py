"""Unedited scripts of Lightning and Hugging Face, with plain `python` as the referee. framework_soak.py has more."""

import json
import subprocess

import pytest
from environments import installs
from framework_harness import Place, compare, interpreter
from harness import troupe

pytestmark = installs()
PLAIN = ["lightning_plain", "hugging_face_plain"]


@pytest.mark.parametrize(
    ("script", "arguments", "dies_in"),
    [
        ("lightning_plain", "--does=new_name+two_fits", "2,4,between,b3"),
        ("lightning_awkward", "--workers=2", "0.3,1.0,2.2"),
        ("hugging_face_awkward", "", "2,4,7"),
    ],
)
def test_a_killed_script_ends_as_plain_python_does(tmp_path, script, arguments, dies_in):
    run = compare(tmp_path, script, arguments, dies_in).run
    assert len(run.events("job_lost")) == len(dies_in.split(","))
    assert not any(set(lost["reason"]) & set("\r\x1b\ufffd") for lost in run.events("job_lost"))
    if "two_fits" in arguments:
        assert (run.steps("phase_began"), run.steps("trial_ended")) == ([9], [15])
    if script == "hugging_face_awkward":
        assert {"adapter_config.json", "adapter_model.safetensors"} <= {
            one.name for one in run.export("best").iterdir()
        }


def test_a_transformers_models_best_opens_with_from_pretrained(tmp_path):
    place = compare(tmp_path, "hugging_face_plain", "", "5")
    step = place.run.events("trial_ended")[0]["best"]["step"]
    check = f"""if True:
        import torch
        from transformers import AutoModelForCausalLM as Auto
        ours, theirs = map(Auto.from_pretrained, ({str(place.run.export("best"))!r}, "out/checkpoint-{step}"))
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)"""
    subprocess.run([interpreter(), "-c", check], cwd=place.folder, env=place.variables, check=True)


@pytest.mark.parametrize(("script", "arguments"), [(PLAIN[0], "--does=nan --epochs=1"), (PLAIN[1], "--does=nan")])
def test_a_nan_batch_is_rolled_back(tmp_path, script, arguments):
    place = Place(tmp_path / "supervised", script, arguments).troupe()
    (rollback,) = place.run.events("rolled_back")
    assert [row["index"] for row in rollback["autopsy"][0]["blamed"]] == ["17"]
    assert place.run.events("trial_ended")[0]["outcome"] == "completed"
    assert all(0 < loss < 3 for _, loss in place.result()["validations"])


def test_validation_is_not_moved_beside_training_if_the_script_acts_on_it(tmp_path):
    place = Place(tmp_path / "supervised", "lightning_awkward", "").troupe("task.validate_beside=true", status=2)
    assert "the script acts on `val/loss`" in place.done.stderr


def test_what_cannot_be_resumed_is_only_watched_and_still_ends_the_same(tmp_path):
    plain = Place(tmp_path / "plain", "lightning_plain", "--does=reloads").python()
    place = Place(tmp_path / "supervised", "lightning_plain", "--does=reloads").troupe()
    assert place.result() == plain.result()
    assert "reload_dataloaders_every_n_epochs" in place.done.stderr
    status = json.loads(troupe("status", place.run.directory, "--json").stdout)
    assert status["can_resume"] is False
