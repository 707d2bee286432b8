"""A script: run `gpu.py` and `cublas.py`, the code that is meant for hardware, over the simulator.

A stub of the driver lets the real cuBLASLt load, so it checks every descriptor, and products are computed
from what it reads back. Calls that need a GPU have stand-ins, which first hand their arguments to the real
binding, to be checked. It is a process of its own because the stub cannot be unloaded.
"""

import ctypes
import functools
import inspect
import sys
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
from gpu import simulator

DRIVER = """
extern "C" int cuDriverGetVersion(int* version) { *version = 13000; return 0; }
extern "C" int cuGetErrorName(int, const char** name) { *name = "stub"; return 0; }
extern "C" int cuGetErrorString(int, const char** text) { *text = "stub"; return 0; }
"""
simulator.build(DRIVER, "-Wl,-soname,libcuda.so.1")

import cupy  # noqa: E402
from cupy.cuda import driver, runtime  # noqa: E402
from nvmath import CudaDataType  # noqa: E402
from nvmath.bindings import cublas  # noqa: E402
from nvmath.bindings import cublasLt as lt  # noqa: E402

from glassgrad.experiments.cli import main  # noqa: E402
from glassgrad.plugins.backends.cuda import gpu  # noqa: E402
from glassgrad.plugins.backends.cuda.device import Gemm, Matrix  # noqa: E402

STREAM, NO_DEVICE = 77, (RuntimeError, lt.cuBLASLtError)
device, sources, preferences = simulator.Simulator(), [], {}


def stands_for(module, name):
    def replace(stand_in):
        real = getattr(module, name)

        def call(*arguments):
            with suppress(*NO_DEVICE):  # so a TypeError or an OverflowError gets out
                real(*arguments)
            return stand_in(*arguments)

        setattr(module, name, call)

    return replace


def read(getter, dtype_of, target, attribute):
    value, written = np.zeros(1, dtype_of(attribute)), np.zeros(1, np.uintp)
    getter(target, attribute, value.ctypes.data, value.nbytes, written.ctypes.data)
    return value.item()


def of_operation(operation, name):
    attribute = lt.MatmulDescAttribute[name]
    return read(lt.matmul_desc_get_attribute, lt.get_matmul_desc_attribute_dtype, operation, attribute)


def of_layout(layout, name):
    attribute = lt.MatrixLayoutAttribute[name]
    return read(lt.matrix_layout_get_attribute, lt.get_matrix_layout_attribute_dtype, layout, attribute)


def of_preference(preference, name):
    attribute = lt.MatmulPreferenceAttribute[name]
    return read(
        lt.matmul_preference_get_attribute, lt.get_matmul_preference_attribute_dtype, preference, attribute
    )


@stands_for(lt, "matmul_algo_get_heuristic")
def choose(handle, operation, a, b, c, d, preference, wanted, choice, found):
    names = ["MAX_WORKSPACE_BYTES", *(f"MIN_ALIGNMENT_{matrix}_BYTES" for matrix in "ABD")]
    preferences[choice] = [of_preference(preference, name) for name in names]
    ctypes.c_int32.from_address(found).value = 1


@stands_for(lt, "matmul")
def matmul(handle, operation, alpha, a, of_a, b, of_b, beta, c, of_c, d, of_d, choice, _, room, stream):
    def matrix(layout, turn, alignment):
        sizes = (of_layout(layout, name) for name in ("ROWS", "COLS", "LD", "STRIDED_BATCH_OFFSET"))
        return Matrix(*sizes, bool(turn) and of_operation(operation, turn) == cublas.Operation.T, alignment)

    workspace, *alignments = preferences[choice]
    scales = [ctypes.c_float.from_address(x).value for x in (alpha, beta)]
    assert (scales, c, of_c, room, stream) == ([1, 0], d, of_d, workspace, STREAM)
    assert of_layout(of_d, "TYPE") == of_operation(operation, "SCALE_TYPE") == CudaDataType.CUDA_R_32F
    (batch,) = {of_layout(layout, "BATCH_COUNT") for layout in (of_a, of_b, of_d)}
    (dtype,) = {of_layout(layout, "TYPE") for layout in (of_a, of_b)}
    precision = {
        (CudaDataType.CUDA_R_32F, cublas.ComputeType.COMPUTE_32F): "fp32",
        (CudaDataType.CUDA_R_32F, cublas.ComputeType.COMPUTE_32F_FAST_TF32): "tf32",
        (CudaDataType.CUDA_R_16BF, cublas.ComputeType.COMPUTE_32F): "bf16",
    }[dtype, of_operation(operation, "COMPUTE_TYPE")]
    bias = of_operation(operation, "BIAS_POINTER") * (of_operation(operation, "EPILOGUE") == lt.Epilogue.BIAS)
    matrices = map(matrix, (of_a, of_b, of_d), ("TRANSA", "TRANSB", None), alignments)
    device.multiply(Gemm(*matrices, batch, precision, bias and 16), a, b, d, bias)


@stands_for(runtime, "memcpyAsync")
def copy(target, source, size, kind, stream):
    assert (kind, stream) == (runtime.memcpyDefault, STREAM)
    device.copy(target, source, size)


@stands_for(driver, "moduleLoadData")
def load(image):
    sources.extend(device.load([image.decode()]))
    return len(sources) - 1


@stands_for(driver, "launchKernel")
def launch(kernel, x, y, z, across, down, deep, shared, stream, parameters, extra):
    assert (z, deep, shared, stream, extra) == (1, 1, 0, STREAM, 0)
    _, size = simulator.Kernels.address_of(sources[kernel])
    words = ctypes.string_at(ctypes.c_size_t.from_address(parameters).value, size)
    device.launch(sources[kernel], (x, y), (across, down), np.frombuffer(words, np.int64))


def like(real, stand_in):
    """`stand_in`, for a function whose Python signature must accept the same call."""

    def call(*arguments, **options):
        inspect.signature(real).bind(*arguments, **options)
        return stand_in(*arguments, **options)

    return call


class Stream:
    ptr = STREAM

    def begin_capture(self):
        device.capturing = []

    def end_capture(self):
        nodes, device.capturing = device.capturing, None
        graph = device.capture(lambda: device.capturing.extend(nodes))
        return SimpleNamespace(launch=lambda stream: graph())

    def record(self, event):
        return SimpleNamespace(synchronize=device.event())

    def synchronize(self):
        device.event()()


stands_for(runtime, "getDeviceCount")(lambda: 2)
stands_for(runtime, "getDeviceProperties")(lambda number: {"name": b"Stand-in", "major": 9, "minor": 0})
stands_for(runtime, "setDevice")(functools.partial(set.add, numbers := set()))
stands_for(driver, "moduleGetFunction")(lambda module, name: module)
stands_for(cupy.cuda, "alloc_pinned_memory")(bytearray)
stands_for(lt, "create")(int)
cupy.cuda.Stream = like(cupy.cuda.Stream, lambda non_blocking: Stream())
cupy.cuda.Event = like(cupy.cuda.Event, dict)
cupy.cuda.MemoryPool = lambda: SimpleNamespace(malloc=device.allocate, free_all_blocks=lambda: None)
gpu.cubin = lambda source, architecture: source.encode()

if __name__ == "__main__":
    main(sys.argv[1:])
    print(f"GPUs {numbers}, products {sorted({gemm.precision for gemm in device.products})}")
