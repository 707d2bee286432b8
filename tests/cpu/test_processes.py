"""Threads, other processors, and the kernel cache. Most of this needs a process of its own."""

import os
import platform
import subprocess
import sys

import numpy as np
import pytest

import glassgrad as gg
from glassgrad.plugins.backends.cpu import host

TRAINING = """
import numpy as np, glassgrad as gg

def train(backend, **options):
    with gg.use_backend(backend, **options):
        gg.manual_seed(0)
        table, attention = gg.nn.Embedding(37, 70), gg.nn.MultiheadAttention(70, 2, dropout=0.1, bias=False)
        optimiser = gg.optim.SGD([*table.parameters(), *attention.parameters()], lr=0.01)

        @gg.compile
        def step(ids):
            optimiser.zero_grad()
            mixed = attention(table(ids), span=gg.nn.Span.causal(ids.shape[1]))
            gg.nn.functional.linear_cross_entropy(mixed, table.weight, ids).backward()
            optimiser.step()

        for seed in range(3):
            step(np.random.default_rng(seed).integers(37, size=(9, 75)))
        return np.concatenate([p.numpy().ravel() for p in optimiser.state])
"""
SUM = "import sys, glassgrad as gg; print((gg.ones(3) + 1).tolist(), 'numba' in sys.modules)"


def python(code, **environment):
    run = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    return run.stdout.strip()


def test_every_thread_count_gives_the_same_bits():
    names = {}
    exec(TRAINING, names)
    alone = names["train"]("cpu", threads=1)
    for threads in (2, 3, 7):
        np.testing.assert_array_equal(names["train"]("cpu", threads=threads), alone)


@pytest.mark.skipif(
    platform.machine() != "x86_64" or host.LANES < 8, reason="needs an x86 processor with AVX2"
)
@pytest.mark.parametrize(("cpu", "features", "lanes"), [("haswell", "+avx,+avx2,+fma", 8), ("x86-64", "", 4)])
def test_narrower_vectors(cpu, features, lanes):
    code = f"""{TRAINING}
from glassgrad.plugins.backends.cpu import host
from glassgrad import testing
testing.check_op(gg.registry.ops["quantized_linear"])
for rows in (7, 29):
    arrays = [np.random.default_rng(0).standard_normal((count, 75)) for count in (rows, 83)]
    testing.check_backend(lambda x, weight: x @ weight.T, arrays)
print(host.LANES, np.abs(train("cpu") - train("numpy")).max())"""
    used, error = python(code, NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES=features).split()
    assert int(used) == lanes
    assert float(error) < 1e-5


def test_cached_kernels_need_no_numba_and_damaged_ones_are_made_again(tmp_path):
    assert python(SUM, GLASSGRAD_CACHE=str(tmp_path)) == "[2.0, 2.0, 2.0] True"
    assert python(SUM, GLASSGRAD_CACHE=str(tmp_path)) == "[2.0, 2.0, 2.0] False"
    for file in tmp_path.rglob("kernel_*"):
        file.write_bytes(file.read_bytes()[:-40])
    assert python(SUM, GLASSGRAD_CACHE=str(tmp_path)) == "[2.0, 2.0, 2.0] True"


def test_a_cache_that_cannot_be_written_is_no_obstacle(tmp_path):
    (tmp_path / "file").touch()
    assert python(SUM, GLASSGRAD_CACHE=str(tmp_path / "file" / "cache")) == "[2.0, 2.0, 2.0] True"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_computes():
    code = """
import os, glassgrad as gg
x = gg.ones(300, 300) + 0
total = (x @ x).sum().item()
if not (child := os.fork()):
    os._exit((x @ x).sum().item() != total)
print(round(total, -4), os.waitpid(child, 0)[1])"""
    assert python(code) == "27000000.0 0"


def test_the_callers_denormals_are_left_alone():
    with gg.use_backend("cpu"):
        (gg.ones(3) + 1).numpy()
    assert np.float32(1e-30) * np.float32(1e-10) > 0
