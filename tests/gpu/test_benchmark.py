"""The benchmark's code runs, with the simulator for a GPU."""

import os
import subprocess
import sys

import hydra
import pytest
from conftest import oracle
from gpu import simulator
from omegaconf import OmegaConf

import glassgrad as gg
from glassgrad import testing
from glassgrad.experiments.settings import OptimSettings, checked


@pytest.mark.slow
def test_it_needs_neither_hydra_nor_mlflow(benchmark, torch):
    oracle("cpuinfo")
    folder = os.path.dirname(benchmark.__file__)
    script = "import sys; sys.modules.update(hydra=None, mlflow=None); import gpu; gpu.main()"
    options = ["--backend", "cpu", "--no-check", "--no-torch-compile", "--rounds", "1", "mnist"]
    out = subprocess.run([sys.executable, "-c", script, *options], cwd=folder, capture_output=True, text=True)
    assert out.returncode == 0, out.stderr
    name, precision, peer, _, ours, images, gain, goal = map(str.strip, out.stdout.split("|")[-9:-1])
    assert (name, precision, goal) == ("mnist", "fp32", "2x")
    assert float(images.replace(",", "")) == pytest.approx(100e3 / float(ours), rel=0.02)
    assert float(gain.removesuffix("x")) == pytest.approx(float(peer) / float(ours), rel=0.02, abs=0.01)


def test_it_reads_each_recipe_as_hydra_does(benchmark):
    with hydra.initialize_config_module("glassgrad.conf", version_base="1.3"), gg.use_backend("numpy"):
        for name in benchmark.RECIPES:
            composed = OmegaConf.to_container(hydra.compose("config", [f"experiment={name}"]))
            model, optim, _, batch = benchmark.workload(name, blocks=1)
            keys = benchmark.recipe(name)
            assert (keys["model"], keys["train"]) == (composed["model"], composed["train"])
            assert optim == checked(OptimSettings, composed["optim"])
            if hasattr(model, "generate"):
                window = composed["data"]["context"] or composed["model"]["context"]
                assert batch.inputs.shape == (composed["train"]["batch_size"], window)


def test_the_large_gpt2_step_has_whole_contexts(benchmark):
    with gg.use_backend("numpy"):
        assert benchmark.workload(**benchmark.VARIANTS["gpt2_1024"]).batch.inputs.shape == (8, 1024)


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
        race = benchmark.training_race("small", simulated(), "cpu", "bf16", torch_compile=False)
        race.runs["PyTorch"]()
        assert race.runs["glassgrad"]() > 0 and race.tokens == 2 * 16
