"""A real GPU, through CuPy. This file and `cublas.py` are the part that only hardware can run."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import cupy
import numpy as np
from cupy.cuda import driver, runtime

from glassgrad import UserError
from glassgrad.plugins.backends.cuda.cublas import WORKSPACE_BYTES, Cublas
from glassgrad.plugins.backends.cuda.device import Gemm, Memory
from glassgrad.plugins.backends.cuda.nvrtc import cubin

FIRST = 0  # of the devices that CUDA_VISIBLE_DEVICES leaves
OLDEST = 8  # Ampere, the first with TF32 and bfloat16


class Gpu:
    """The first visible device, with one stream. See `Device` for what each method does."""

    def __init__(self) -> None:
        try:
            properties = runtime.getDeviceProperties(FIRST)
        except runtime.CUDARuntimeError as error:
            raise UserError(
                f"backend cuda found no NVIDIA GPU with a driver for CUDA 13 ({error}); choose backend cpu"
            ) from None
        name = properties["name"].decode()
        if properties["major"] < OLDEST:
            raise UserError(
                f"backend cuda needs an Ampere GPU or a later one, not {name}; choose backend cpu"
            )
        self._architecture = f"sm_{properties['major']}{properties['minor']}"
        self.description = f"{name}, CUDA driver {runtime.driverGetVersion()}, CuPy {cupy.__version__}"
        runtime.setDevice(FIRST)
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self._pool = cupy.cuda.MemoryPool()  # of our own, since it hands out again what only this stream used
        self._kernels: dict[str, int] = {}
        self.multiply: Callable[[Gemm, int, int, int, int], None]
        self.multiply = Cublas(self.allocate(WORKSPACE_BYTES), self._stream.ptr).multiply

    def allocate(self, size: int) -> Memory:
        return self._pool.malloc(size)  # CuPy's OutOfMemoryError is a MemoryError

    def pinned(self, size: int) -> np.ndarray:
        return np.frombuffer(cupy.cuda.alloc_pinned_memory(size), np.uint8, size)

    def copy(self, target: int, source: int, size: int) -> None:
        runtime.memcpyAsync(target, source, size, runtime.memcpyDefault, self._stream.ptr)

    def load(self, sources: Sequence[str]) -> list[int]:
        if new := list(set(sources) - self._kernels.keys()):
            with ThreadPoolExecutor() as threads:
                cubins = list(threads.map(partial(cubin, architecture=self._architecture), new))
            runtime.setDevice(FIRST)
            for source, code in zip(new, cubins):
                self._kernels[source] = driver.moduleGetFunction(driver.moduleLoadData(code), "kernel")
        return [self._kernels[source] for source in sources]

    def launch(self, kernel: int, grid: tuple[int, int], block: tuple[int, int], words: np.ndarray) -> None:
        runtime.setDevice(FIRST)  # unlike the runtime, the driver does not give a new thread a context
        parameters = np.array([words.ctypes.data], np.uintp)
        driver.launchKernel(kernel, *grid, 1, *block, 1, 0, self._stream.ptr, parameters.ctypes.data, 0)

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        self._stream.begin_capture()
        try:
            work()
        finally:
            graph = self._stream.end_capture()
        return partial(graph.launch, self._stream)

    def event(self) -> Callable[[], None]:
        return self._stream.record(cupy.cuda.Event(disable_timing=True)).synchronize
