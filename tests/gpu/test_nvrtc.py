"""NVIDIA's own compiler takes every kernel of every recipe, for Ampere and for Hopper."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from types import SimpleNamespace

import numpy as np
import pytest

import glassgrad as gg
from glassgrad.experiments.learner import Learner
from glassgrad.plugins.backends import self_check
from glassgrad.plugins.backends.cuda import CudaBackend
from glassgrad.plugins.backends.cuda.link import Link
from gpu.simulator import entry_of, side_by_side

RECIPES = sorted(file.name.removesuffix(".yaml") for file in (files("glassgrad.conf") / "experiment").iterdir())


class Collector:
    """A device that does nothing but keep the sources that it is given."""

    description = "nothing"

    def __init__(self):
        self.sources = {}

    def load(self, sources):
        self.sources |= dict.fromkeys(sources)
        return sources

    def allocate(self, size):
        return SimpleNamespace(ptr=256)

    def pinned(self, size):
        return np.ones(size, np.uint8)  # so every check holds

    def __getattr__(self, name):
        return lambda *arguments: lambda: None


@pytest.mark.filterwarnings("ignore::glassgrad.plugins.models.decoding.CutShortWarning")
def test_every_kernel_of_every_recipe_compiles(nvrtc, benchmark, monkeypatch):
    link = Link(Collector())

    class Collecting(CudaBackend):
        def connect(self):
            return link

    Collecting.name = "collecting"  # apart from cuda's random numbers, and not registered
    monkeypatch.setattr(self_check, "once", lambda *arguments: None)
    for name, precision in [*((name, "tf32") for name in RECIPES), ("gpt2", "bf16"), ("translation", "fp32")]:
        with gg.use_backend(Collecting(precision)):
            # Further blocks would repeat the kernels of these.
            model, optim, clip, batch = benchmark.workload(name, blocks=2, encoder_blocks=2, decoder_blocks=2)
            Learner(model, optim, clip).step([batch], optim.lr)
            if model.name == "transformer":
                model.translate(chr(0x10000), beam=2, max_tokens=3)
            elif model.name != "mlp":
                model.generate(chr(0x10000), tokens=3, temperature=0, stop_at_end=False)
    with gg.use_backend(Collecting("fp32")):
        for op in (gg.registry.ops[x.name] for x in gg.registry.ops.entries()):
            if issubclass(op, gg.op.Primitive):
                for example in op.examples:
                    gg.compile(op(**example.settings))(*example.arrays(np.random.default_rng(0)))

    sources = link.device.sources
    assert len(sources) > 100
    with ThreadPoolExecutor() as threads:
        for cubin in threads.map(nvrtc.cubin, [side_by_side(sources)] * 2, ["sm_80", "sm_90"]):
            assert all(entry_of(source).encode() in cubin for source in sources)


def test_machine_code_is_kept_on_disk(nvrtc, tmp_path, monkeypatch):
    monkeypatch.setenv("GLASSGRAD_CACHE", str(tmp_path))
    source = "KERNEL kernel(float* x) { *x = %d; }"
    first = nvrtc.cubin(source % 1, "sm_90")
    assert len({first, nvrtc.cubin(source % 2, "sm_90"), nvrtc.cubin(source % 1, "sm_80")}) == 3
    with pytest.raises(RuntimeError, match='"y" is undefined'):
        nvrtc.cubin("KERNEL kernel() { y = 1; }", "sm_90")
    monkeypatch.setattr(nvrtc, "compile_cubin", None)
    assert nvrtc.cubin(source % 1, "sm_90") == first


def test_the_benchmark_needs_neither_hydra_nor_mlflow(benchmark, torch):
    folder = os.path.dirname(benchmark.__file__)
    script = "import sys; sys.modules.update(hydra=None, mlflow=None); import gpu; gpu.main()"
    options = ["--backend", "cpu", "--no-check", "--no-torch-compile", "--rounds", "1", "mnist"]
    out = subprocess.run([sys.executable, "-c", script, *options], cwd=folder, capture_output=True, text=True)
    assert out.stdout.splitlines()[-1].startswith("| mnist"), out.stderr


def test_the_benchmark_checks_a_model(benchmark, simulated):
    assert 1e-6 < benchmark.check_model("shakespeare_char", simulated("tf32"), benchmark.TOLERANCES["tf32"])
    with pytest.raises(SystemExit, match="the gradient is off"):
        benchmark.check_model("mnist", simulated("tf32"), 1e-7)
