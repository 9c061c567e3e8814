import pytest

from troupe._determinism import kernels


@pytest.mark.parametrize(
    ("saved_on", "now", "warns"), [("A10", "H100", True), ("A10", "A10", False), ("A10", "", False), ("", "A10", False)]
)
def test_a_checkpoint_from_another_gpu_draws_a_warning(monkeypatch, saved_on, now, warns):
    monkeypatch.setattr(kernels.accelerator, "describe", lambda: now)
    warnings = []
    kernels.warn_of_other_gpu(saved_on, warnings.append)
    assert [f"from {saved_on}, and this is {now}" in text for text in warnings] == [True] * warns
