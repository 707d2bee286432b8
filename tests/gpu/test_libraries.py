"""The calls of CuPy and cuBLASLt, as far as those can check them with no GPU. See `stand_ins.py`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_the_command_passes_its_self_check_and_trains(nvrtc, simulated, tmp_path):
    keys = ["model=mlp", "model.hidden=[32]", "train.steps=4", "train.batch_size=32", "tracking=none"]
    keys += ["backend=cuda", "backend.precision=bf16", "backend.device=1"]
    variables = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "GLASSGRAD_CACHE": str(tmp_path)}
    command = [sys.executable, "-m", "gpu.stand_ins", *keys]
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert done.stdout.endswith("GPUs {1}, products ['bf16', 'tf32']\n"), done.stderr
    assert list((tmp_path / "checked").iterdir())
