"""The benchmark's code runs, with the simulator for a GPU."""

import os
import subprocess
import sys

import pytest
from conftest import oracle
from gpu import simulator

import glassgrad as gg
from glassgrad import testing


@pytest.mark.slow
def test_it_needs_neither_hydra_nor_mlflow(benchmark, torch):
    oracle("cpuinfo")
    folder = os.path.dirname(benchmark.__file__)
    script = "import sys; sys.modules.update(hydra=None, mlflow=None); import gpu; gpu.main()"
    options = ["--backend", "cpu", "--no-check", "--no-torch-compile", "--rounds", "1", "mnist"]
    out = subprocess.run([sys.executable, "-c", script, *options], cwd=folder, capture_output=True, text=True)
    assert out.returncode == 0 and out.stdout.splitlines()[-1].startswith("| mnist"), out.stderr


def test_it_checks_a_model(benchmark, simulated):
    assert benchmark.check_model("mnist", simulated("tf32"), benchmark.TOLERANCES["tf32"]) > 1e-6
    with pytest.raises(SystemExit, match="the gradient is off"):
        benchmark.check_model("mnist", simulated("tf32"), 1e-7)


@pytest.mark.slow
def test_it_checks_every_op_eager_and_compiled(benchmark, simulated, collecting, monkeypatch):
    with monkeypatch.context() as patch:  # a rehearsal, so that g++ gets all the kernels at once
        patch.setattr(testing, "assert_close", lambda *arguments, **options: None)
        patch.setattr(testing, "check_gradients", lambda *arguments: None)
        benchmark.check_ops(rehearsal := collecting("fp32"))
    simulator.link().device.load(rehearsal.link.device.sources)
    assert benchmark.check_ops(simulated()) >= 75


@pytest.mark.slow
def test_pytorch_can_be_timed_beside_bf16(benchmark, simulated, torch, monkeypatch):
    monkeypatch.syspath_prepend(os.path.dirname(benchmark.__file__))
    small = {"batch_size": 2, "blocks": 1, "width": 48, "context": 16}
    monkeypatch.setitem(benchmark.VARIANTS, "small", benchmark.VARIANTS["shakespeare_large"] | small)
    with gg.use_backend(simulated("bf16")):
        rivals = benchmark.training_rivals("small", simulated(), "cpu", "bf16", torch_compile=False)
        rivals["PyTorch"]()
        assert rivals["glassgrad"]() > 0
