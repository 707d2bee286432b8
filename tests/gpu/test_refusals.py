"""A GPU backend works, or says in one line why not. It never runs on the CPU in silence."""

import subprocess
import sys

import numpy as np
import pytest
from gpu import simulator

import glassgrad as gg
from glassgrad.plugins.backends import self_check
from glassgrad.plugins.backends.cuda import loops


def refusal(backend, folder, before=""):
    script = f"import sys; {before}\nfrom glassgrad.experiments.cli import main; main()"
    command = [sys.executable, "-c", script, "model=transformer", f"backend={backend}", "tracking=none"]
    finished = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    (line,) = finished.stderr.splitlines()
    assert finished.returncode == 1 and not list(folder.iterdir())
    return line


@pytest.mark.parametrize("backend, library", [("cuda", "cupy"), ("metal", "mlx")])
def test_without_the_library(backend, library, tmp_path):
    assert f"pip install '.[{backend}]'" in refusal(backend, tmp_path, f"sys.modules['{library}'] = None")


def test_without_an_nvidia_gpu(nvrtc, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "found no NVIDIA GPU" in refusal("cuda", tmp_path)


def test_without_an_apple_gpu(mx, tmp_path):
    assert "found no Apple GPU" in refusal(
        "metal", tmp_path, "import mlx.core as m; m.metal.is_available = bool"
    )


@pytest.mark.parametrize(
    "backend, option",
    [("cuda", {"precision": "fp16"}), ("cuda", {"device": "cpu"}), ("metal", {"device": "npu"})],
)
def test_a_bad_option(backend, option):
    with pytest.raises(gg.UserError, match="must be"):
        gg.set_backend(backend, **option)


def test_metal_with_several_ranks(two_ranks):
    with pytest.raises(gg.UserError, match="runs in one process"):
        gg.registry.backends["metal"]()


def test_the_self_check_refuses_wrong_numbers_and_remembers_only_a_pass(simulated, tmp_path, monkeypatch):
    simulated()
    monkeypatch.setenv("GLASSGRAD_CACHE", str(tmp_path))
    with monkeypatch.context() as planted:
        planted.setitem(loops.SPELLINGS, "erf", "erf({0}) * 1.01f")
        with pytest.raises(gg.UserError, match="fails its self-check on a simulator"):
            simulator.SimulatedCuda("fp32")
    assert not (tmp_path / "checked").exists()

    before = gg.get_rng_state()
    with gg.no_grad():
        simulator.SimulatedCuda("fp32")
    np.testing.assert_equal(gg.get_rng_state(), before)
    monkeypatch.setattr(self_check, "trial", None)
    simulator.SimulatedCuda("fp32")


def test_the_self_check_notices_a_graph_that_does_not_replay(device, monkeypatch):
    monkeypatch.setattr(device, "capture", lambda work: lambda: None)
    with pytest.raises(gg.UserError, match="of step 3 is off"):
        self_check.compare(gg.get_backend(), "a simulator", 1e-4)


def test_the_simulator_notices_a_barrier_that_is_not_reached(device):
    source = "struct Arguments { int64 n; };"
    source += "KERNEL kernel(Arguments a) { if (threadIdx.x < a.n) __syncthreads(); }"
    device.launch(*device.load([source]), (1, 1), (64, 1), np.array([32]))
    with pytest.raises(AssertionError, match="wait for ever"):
        device.event()()
