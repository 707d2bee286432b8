"""A real GPU, through CuPy. This file and `cublas.py` are the part that only hardware can run."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

import cupy
import numpy as np
from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib
from cupy.cuda import driver, runtime

from glassgrad import UserError
from glassgrad.plugins.backends.cuda.cublas import WORKSPACE_BYTES, Cublas
from glassgrad.plugins.backends.cuda.device import Gemm, Memory
from glassgrad.plugins.backends.cuda.nvrtc import cubin
from glassgrad.plugins.ranks import world

OLDEST = 8  # Ampere, the first with TF32 and bfloat16


def _choose(number: int | None) -> int:
    try:
        count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        raise UserError(
            f"backend cuda found no NVIDIA GPU with a driver for CUDA 13 ({error}); choose backend cpu"
        ) from None
    if number is None:
        return world().local_rank % count  # a scheduler may show each rank only its own
    if number >= count:
        raise UserError(f"there is no GPU {number}: the device of backend cuda must be below {count}")
    return number


def _load_libraries() -> None:
    """CuPy installs without them, and would miss them only at the first kernel."""
    for name in ("nvrtc", "cublasLt"):
        try:
            load_nvidia_dynamic_lib(name)
        except DynamicLibNotFoundError:
            raise UserError(f"backend cuda needs NVIDIA's {name}: pip install '.[cuda]'") from None


def _join_ranks(stream: int) -> Callable[[int, int], None]:
    """Meet the other ranks, and give the function that queues a sum in place."""
    with warnings.catch_warnings(action="ignore"):  # CuPy says at length what the next lines say
        from cupy.cuda import nccl
    if not nccl.available:
        raise UserError("backend cuda needs NCCL for several ranks: pip install '.[nccl]'")
    ranks = world()
    try:
        meeting = ranks.broadcast(None if ranks.rank else nccl.get_unique_id())
        team = nccl.NcclCommunicator(ranks.size, meeting, ranks.rank)
    except nccl.NcclError as error:
        raise UserError(f"NCCL cannot join the ranks ({error}): each needs a GPU of its own") from None
    return lambda at, count: team.allReduce(at, at, count, nccl.NCCL_FLOAT32, nccl.NCCL_SUM, stream)


class Gpu:
    """One device, with one stream. See `Device` for what each method does."""

    def __init__(self, number: int | None) -> None:
        self.number = _choose(number)
        properties = runtime.getDeviceProperties(self.number)
        name = properties["name"].decode()
        if properties["major"] < OLDEST:
            raise UserError(
                f"backend cuda needs an Ampere GPU or a later one, not {name}; choose backend cpu"
            )
        _load_libraries()
        self._architecture = f"sm_{properties['major']}{properties['minor']}"
        self.description = f"{name}, CUDA driver {runtime.driverGetVersion()}, CuPy {cupy.__version__}"
        self._kernels: dict[str, int] = {}
        self._sum: Callable[[int, int], None] | None = None
        with self._current():
            self._stream = cupy.cuda.Stream(non_blocking=True)
            self._pool = cupy.cuda.MemoryPool()  # our own: it hands out again what only this stream used
            self._cublas = Cublas(self._pool.malloc(WORKSPACE_BYTES), self._stream.ptr)

    @contextmanager
    def _current(self) -> Iterator[None]:
        """Each thread has its own current device. Contexts, kernels and graphs take memory too."""
        try:
            runtime.setDevice(self.number)
            yield
        except (MemoryError, runtime.CUDARuntimeError, driver.CUDADriverError) as error:
            if getattr(error, "status", runtime.errorMemoryAllocation) != runtime.errorMemoryAllocation:
                raise  # the driver and the runtime have the same number for it
            raise UserError(
                f"GPU {self.number} is full: end other work on it, choose another with backend.device, "
                "or reduce the batch"
            ) from None

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        runtime.setDevice(self.number)
        return function(*arguments)

    def allocate(self, size: int) -> Memory:
        return self._call(self._pool.malloc, size)  # CuPy's OutOfMemoryError is a MemoryError

    def trim(self) -> None:
        self._call(self._stream.synchronize)  # queued work may still use what has been dropped
        self._pool.free_all_blocks()

    def pinned(self, size: int) -> np.ndarray:
        return np.frombuffer(self._call(cupy.cuda.alloc_pinned_memory, size), np.uint8, size)

    def copy(self, target: int, source: int, size: int) -> None:
        self._call(runtime.memcpyAsync, target, source, size, runtime.memcpyDefault, self._stream.ptr)

    def load(self, sources: Sequence[str]) -> list[int]:
        if new := list(set(sources) - self._kernels.keys()):
            with ThreadPoolExecutor() as threads:
                cubins = list(threads.map(partial(cubin, architecture=self._architecture), new))
            with self._current():
                for source, code in zip(new, cubins):
                    self._kernels[source] = driver.moduleGetFunction(driver.moduleLoadData(code), "kernel")
        return [self._kernels[source] for source in sources]

    def launch(self, kernel: int, grid: tuple[int, int], block: tuple[int, int], words: np.ndarray) -> None:
        parameters = np.array([words.ctypes.data], np.uintp)
        with self._current():
            driver.launchKernel(kernel, *grid, 1, *block, 1, 0, self._stream.ptr, parameters.ctypes.data, 0)

    def multiply(self, gemm: Gemm, a: int, b: int, d: int, bias: int) -> None:
        self._call(self._cublas.multiply, gemm, a, b, d, bias)

    def all_reduce(self, address: int, count: int) -> None:
        with self._current():
            self._sum = self._sum or _join_ranks(self._stream.ptr)
            self._sum(address, count)

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        with self._current():
            self._stream.begin_capture()
            try:
                work()
            finally:
                graph = self._stream.end_capture()
        return partial(self._call, graph.launch, self._stream)

    def event(self) -> Callable[[], None]:
        return self._stream.record(self._call(partial(cupy.cuda.Event, disable_timing=True))).synchronize
