"""The backends under test. Those named for real hardware skip where there is none."""

import importlib.util
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

import glassgrad as gg
from conftest import missing
from gpu import simulator


@pytest.fixture(scope="session")
def simulated():
    """Gives the cuda backend of a precision, on the simulator."""
    if not simulator.COMPILER:
        missing("needs g++ to run CUDA kernels on the host")
    return lambda precision="fp32": simulator.backend(precision)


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
    try:
        with gg.use_backend(name, **options) as backend:
            return backend
    except gg.UserError as error:
        if "self-check" in str(error):
            raise
        return pytest.skip(f"needs a device: {error}")


def make(request, precision="fp32"):
    if request.param == "simulated":
        return request.getfixturevalue("simulated")(precision)
    if request.param == "mlx_on_cpu":
        request.getfixturevalue("mx")
        return on_hardware("metal", device="cpu")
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
