"""Runs and checkpoints that released versions wrote, in tests/stored. They are never made again."""

import json
import shutil
from pathlib import Path

import pytest

from glassgrad.experiments.run_folder import RunFolder

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(params=["v1"])
def expected(request):
    shutil.copytree(STORED / request.param, ".", dirs_exist_ok=True)
    return json.loads(Path("expected.json").read_bytes())


@pytest.mark.parametrize("run", ["transformer", "lm", "words", "gpt2", "mlp"])
def test_a_stored_run_scores_as_it_did_and_resumes(run, expected, glassgrad):
    result = RunFolder(run).read_result()
    for model, key in {run: "best_val_loss", f"{run}/last": "val_loss"}.items():
        assert json.loads(glassgrad("evaluate", model, "--json").out)["loss"] == pytest.approx(
            result[key], 1e-5
        )
    glassgrad("resume", run, "--steps=33")
    assert RunFolder(run).read_result()["val_loss"] == pytest.approx(
        expected["val_loss_at_step_33"][run], 1e-4
    )


@pytest.mark.parametrize("model", ["int8", "int4"])
def test_a_stored_quantised_model_scores_as_it_did(model, expected, glassgrad):
    scored = json.loads(glassgrad("evaluate", model, "--data=text.txt", "--json").out)
    assert scored["loss"] == pytest.approx(expected["loss_on_text"][model], 1e-5)
