"""NVIDIA's own compiler takes every kernel of every recipe, for Ampere and for Hopper."""

import itertools
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gpu.simulator import entry_of, side_by_side

import glassgrad as gg
from glassgrad.experiments.learner import Learner
from glassgrad.plugins.backends.cuda.sources import prelude


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::glassgrad.plugins.models.decoding.CutShortWarning")
def test_every_kernel_of_every_recipe_compiles(nvrtc, benchmark, collecting):
    for name, precision in itertools.product(benchmark.RECIPES, ["fp32", "tf32", "bf16"]):
        with gg.use_backend(collecting(precision)):
            # Further blocks would repeat the kernels of these.
            model, optim, clip, batch = benchmark.workload(name, blocks=2, encoder_blocks=2, decoder_blocks=2)
            Learner(model, optim, clip).step([batch], optim.lr)
            if model.name == "transformer":
                model.translate(chr(0x10000), beam=2, max_tokens=3)
            elif model.name != "mlp":
                model.generate(chr(0x10000), tokens=3, temperature=0, stop_at_end=False)
    with gg.use_backend(collecting("fp32")) as backend:
        for op in (gg.registry.ops[x.name] for x in gg.registry.ops.entries()):
            if issubclass(op, gg.op.Primitive):
                for example in op.examples:
                    gg.compile(op(**example.settings))(*example.arrays(np.random.default_rng(0)))

    sources = backend.link.device.sources
    assert len(sources) > 100
    with ThreadPoolExecutor() as threads:
        for cubin in threads.map(nvrtc.cubin, [side_by_side(sources)] * 2, ["sm_80", "sm_90"]):
            assert all(entry_of(source).encode() in cubin for source in sources)


@pytest.mark.parametrize("columns", [768, 50257, 2**24 + 1])
def test_no_width_of_row_takes_local_memory(columns, nvrtc, collecting):
    """The driver reserves a kernel's stack for every thread that the GPU can hold: 270,000 on an H100."""
    with gg.use_backend(collecting("fp32")) as backend:
        gg.compile(lambda x: (x.sum(0), x.sum(-1)))(gg.State.zeros((2, columns)))
    (source,) = backend.link.device.sources
    library = nvrtc.nvrtc
    program = library.createProgram(prelude() + source, "kernel.cu", [], [])
    library.compileProgram(program, [*nvrtc.OPTIONS, "--gpu-architecture=sm_90", "--ptxas-options=-v"])
    assert re.findall(r"(\d+) bytes stack frame", library.getProgramLog(program)) == ["0"]


def test_machine_code_is_kept_on_disk(nvrtc, tmp_path, monkeypatch):
    monkeypatch.setenv("GLASSGRAD_CACHE", str(tmp_path))
    source = "KERNEL kernel(float* x) { *x = %d; }"
    first = nvrtc.cubin(source % 1, "sm_90")
    assert len({first, nvrtc.cubin(source % 2, "sm_90"), nvrtc.cubin(source % 1, "sm_80")}) == 3
    with pytest.raises(RuntimeError, match='"y" is undefined'):
        nvrtc.cubin("KERNEL kernel() { y = 1; }", "sm_90")
    monkeypatch.setattr(nvrtc, "compile_cubin", None)
    assert nvrtc.cubin(source % 1, "sm_90") == first
