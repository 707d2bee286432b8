"""What the tests of sweeps and of launchers share."""

import importlib.util
import shlex
import time
from pathlib import Path

import pytest
from conftest import missing


@pytest.fixture
def needs():
    def check(plugin, extra):
        if not (
            importlib.util.find_spec("hydra_plugins") and importlib.util.find_spec(f"hydra_plugins.{plugin}")
        ):
            missing(f"needs {plugin}: pip install -e '.[{extra}]'")

    return check


@pytest.fixture
def weights():
    return lambda run: Path(run, "last/model.safetensors").read_bytes()


@pytest.fixture
def reproduce(glassgrad):
    """Run the command at the end of a sweep's output into `again/`, and give the best trial's folder."""

    def run(out):
        *_, best, command = out.splitlines()
        program, *words = shlex.split(command)
        assert program == "glassgrad"
        glassgrad(*words, "run_dir=again")
        return best.removeprefix("Best: ").removesuffix(". To train it again:")

    return run


@pytest.fixture
def wait_for():
    def wait(child, *paths):
        for _ in range(6000):
            if all(Path(path).exists() for path in paths):
                return
            assert child.poll() is None, child.communicate()
            time.sleep(0.02)
        pytest.fail(f"no {paths}")

    return wait
