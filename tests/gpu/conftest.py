"""The backends under test. Those named for real hardware skip where there is none."""

import functools
import importlib.util
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
from conftest import missing
from gpu import simulator

import glassgrad as gg
from glassgrad.plugins import ranks
from glassgrad.plugins.backends import self_check
from glassgrad.plugins.backends.cuda import CudaBackend
from glassgrad.plugins.backends.cuda.link import Link


@pytest.fixture(scope="session")
def simulated():
    """Gives the cuda backend of a precision, on the simulator."""
    if not simulator.COMPILER:
        missing("needs g++ to run CUDA kernels on the host")
    return lambda precision="fp32": simulator.backend(precision)


@pytest.fixture
def collecting(monkeypatch):
    """Gives the cuda backend of a precision, on one device that only gathers kernels."""
    link = Link(simulator.Collector())

    class Collecting(CudaBackend):
        def connect(self, device):
            return link

    Collecting.name = "collecting"  # apart from cuda's random numbers, and not registered

    def make(precision):
        with monkeypatch.context() as patch:
            patch.setattr(self_check, "once", lambda *arguments: None)
            return Collecting(precision)

    return make


@pytest.fixture
def two_ranks(monkeypatch):
    """A second rank, all of whose numbers are 10."""
    monkeypatch.setattr(ranks.world(), "size", 2)
    monkeypatch.setattr(ranks.world(), "add_up", lambda values: values.__iadd__(10))


@pytest.fixture(scope="session")
def nvrtc():
    if not importlib.util.find_spec("cupy"):
        missing("needs NVRTC: pip install -e '.[cuda]'")
    return importlib.import_module("glassgrad.plugins.backends.cuda.nvrtc")


@pytest.fixture
def mx():
    """MLX, with its compiler off: on a CPU, each kernel that it fuses takes a run of g++."""
    if not importlib.util.find_spec("mlx"):
        missing("needs MLX: pip install -e '.[metal]'")
    module = importlib.import_module("mlx.core")
    module.disable_compile()
    yield module
    module.enable_compile()


def on_hardware(name, **options):
    with gg.use_backend(name, **options) as backend:
        return backend


@functools.cache
def devices():
    """The backends that have their hardware here. One that fails its self-check has it."""
    found = set()
    for name in ("cuda", "metal"):
        try:
            on_hardware(name)
        except gg.UserError as error:
            if "self-check" not in str(error):
                continue
        found.add(name)
    return found


def make(request, precision="fp32"):
    if request.param == "simulated":
        return request.getfixturevalue("simulated")(precision)
    if request.param == "mlx_on_cpu":
        request.getfixturevalue("mx")
        return on_hardware("metal", device="cpu")
    if request.param not in devices():
        pytest.skip(f"needs {'an NVIDIA' if request.param == 'cuda' else 'an Apple'} GPU, and its extra")
    return on_hardware(request.param, **{"precision": precision} if request.param == "cuda" else {})


@pytest.fixture(params=["simulated", "cuda", "mlx_on_cpu", "metal"])
def gpu(request):
    """Each GPU backend in float32, as the current one."""
    with gg.use_backend(make(request)) as backend:
        yield backend


@pytest.fixture(params=["simulated", "cuda"])
def cuda(request):
    """Gives the cuda backend of a precision."""
    return lambda precision="fp32": make(request, precision)


@pytest.fixture
def device(simulated):
    """The simulator itself, idle and with its counts at zero, under the current backend."""
    with gg.use_backend(simulated()) as backend:
        backend.link.settle()
        backend.link.device.calls.clear()
        yield backend.link.device


@pytest.fixture(scope="session")
def benchmark():
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/gpu.py")))
