"""A GPU on the host: the backend's own kernel sources, compiled as C++, behind its `Device` interface.

Like a stream, it does nothing until the host waits, so a buffer that is reused too soon gives wrong numbers.
New memory is full of NaN and has guard bytes round it. Products follow cuBLAS's rules, in NumPy.
"""

import ctypes
import functools
import hashlib
import os
import shutil
import subprocess
import tempfile
import weakref
from collections import Counter, deque
from pathlib import Path
from types import SimpleNamespace

import ml_dtypes
import numpy as np

from glassgrad.plugins import ranks
from glassgrad.plugins.backends.cuda import CudaBackend
from glassgrad.plugins.backends.cuda.link import Link
from glassgrad.plugins.backends.cuda.sources import THREADS, prelude

HERE = Path(__file__).parent
COMPILER = shutil.which("g++")
FLAGS = [
    "-std=c++17",
    "-shared",
    "-fPIC",
    "-w",
    "-fwrapv",
    "-fno-strict-aliasing",
    "-ffp-contract=off",
    "-pipe",
]
FLAGS += ["-U_FORTIFY_SOURCE", "-fcf-protection=none"]  # both refuse a jump to another stack
ALIGNMENT_TRAPS = ["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]  # as a GPU has
GUARD = 256


def entry_of(source):
    return "kernel_" + hashlib.sha256(source.encode()).hexdigest()[:16]


def side_by_side(sources):
    """Many kernels as one source, which compiles far sooner than each alone."""
    return "".join(
        f"namespace of_{name} {{\n#define kernel {name}\n{source}\n#undef kernel\n}}\n"
        for source in sources
        for name in [entry_of(source)]
    )


def build(source, *flags):
    with tempfile.TemporaryDirectory() as folder:
        library = os.path.join(folder, f"{entry_of(source)}.so")
        command = [COMPILER, *FLAGS, *flags, f"-I{HERE}", "-x", "c++", "-", "-o", library]
        done = subprocess.run(command, input=source, text=True, capture_output=True)
        assert done.returncode == 0, done.stderr
        return ctypes.CDLL(library, ctypes.RTLD_GLOBAL)


@functools.cache
def scheduler():
    launch = build((HERE / "simulator.cpp").read_text(), "-O2").launch
    launch.restype, launch.argtypes = ctypes.c_bool, [ctypes.c_void_p] * 3
    return launch


class Kernels:
    """Every source that has been loaded. They are compiled together when one of them has to run."""

    sources = {}
    addresses = {}

    @classmethod
    def address_of(cls, source):
        if source not in cls.addresses:
            scheduler()
            new = [source for source in cls.sources if source not in cls.addresses]
            calls = "".join(
                f'extern "C" void call_{name}(const of_{name}::Arguments* a) {{ of_{name}::{name}(*a); }}\n'
                f'extern "C" const long size_{name} = sizeof(of_{name}::Arguments);\n'
                for name in map(entry_of, new)
            )
            text = f'#include "simulator.h"\n{prelude()}{side_by_side(new)}{calls}'
            library = build(text, "-O0", "-fno-semantic-interposition", *ALIGNMENT_TRAPS)
            for each in new:
                name = entry_of(each)
                cls.addresses[each] = (
                    library[f"call_{name}"],
                    ctypes.c_long.in_dll(library, f"size_{name}").value,
                )
        return cls.addresses[source]


class Allocation:
    def __init__(self, size):
        self.bytes = np.full(size + 3 * GUARD, 0xFF, np.uint8)
        start = GUARD + -self.bytes.ctypes.data % GUARD
        self.ptr = self.bytes.ctypes.data + start
        self.guards = self.bytes[start - GUARD : start], self.bytes[start + size :]


def stored(address, matrix, batch, dtype):
    """The matrices that cuBLAS would see, before any transposing."""
    assert matrix.leading >= max(matrix.rows, 1) and address % matrix.alignment == 0
    shape, steps = (batch, matrix.rows, matrix.columns), (matrix.batch_stride, 1, matrix.leading)
    size = np.dtype(dtype).itemsize
    assert matrix.batch_stride * size % matrix.alignment == 0
    extent = 1 + sum((count - 1) * step for count, step in zip(shape, steps))
    memory = (ctypes.c_char * (extent * size)).from_address(address)
    return np.ndarray(shape, dtype, memory, strides=[step * size for step in steps])


def multiply(gemm, a, b, d, bias):
    def operand(address, matrix):
        dtype = ml_dtypes.bfloat16 if gemm.precision == "bf16" else np.float32
        values = stored(address, matrix, gemm.batch, dtype).astype(np.float32)
        if gemm.precision == "tf32":
            values = ((values.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)
        return values.mT if matrix.transposed else values

    assert not gemm.d.transposed and bool(bias) == bool(gemm.bias_alignment) and not (bias and gemm.batch > 1)
    assert bias % 16 == 0
    with np.errstate(all="ignore"):
        product = operand(a, gemm.a) @ operand(b, gemm.b)
        assert product.shape == (gemm.batch, gemm.d.rows, gemm.d.columns) and product.size
        if bias:
            product += np.ctypeslib.as_array((ctypes.c_float * gemm.d.rows).from_address(bias))[:, None]
    stored(d, gemm.d, gemm.batch, np.float32)[...] = product


class Simulator:
    number, description = 0, "a simulator"

    def __init__(self):
        self.capacity = 2**32  # bytes
        self.calls = Counter()
        self.products = []
        self.queue, self.capturing = deque(), None
        self.queued = self.finished = 0

    def enqueue(self, kind, work):
        if self.capturing is not None:
            self.capturing.append(work)
        else:
            self.calls[kind] += 1
            self.queue.append(work)
            self.queued += 1

    def run_until(self, count):
        assert self.capturing is None, "the host cannot wait during a capture"
        self.calls["wait"] += self.finished < count
        while self.finished < count:
            self.finished += 1
            self.queue.popleft()()

    def allocate(self, size):
        assert self.capturing is None
        if size > self.capacity:
            raise MemoryError
        self.calls["allocate"] += 1
        memory = Allocation(size)
        weakref.finalize(memory, self.free, memory.guards).atexit = False
        return memory

    def free(self, guards):
        def check():
            assert all((guard == 0xFF).all() for guard in guards), "a kernel wrote outside its memory"
            guards[0].base[:] = 0xFF

        self.queue.append(check)  # which keeps the bytes until earlier work is done with them
        self.queued += 1

    def trim(self):
        self.run_until(self.queued)

    def pinned(self, size):
        return np.full(size, 0xFF, np.uint8)

    def copy(self, target, source, size):
        self.enqueue("copy", functools.partial(ctypes.memmove, target, source, size))

    def load(self, sources):
        Kernels.sources.update(dict.fromkeys(sources))
        return list(sources)

    def launch(self, kernel, grid, block, words):
        threads = block[0] * block[1]
        assert 0 < grid[0] < 2**31 and 0 < grid[1] < 2**16 and 0 < threads <= THREADS and threads % 32 == 0
        words, sizes = words.copy(), np.array([*grid, *block], np.uint32)

        def run():
            function, size = Kernels.address_of(kernel)
            assert size == words.nbytes, "the arguments do not fill the kernel's struct"
            assert scheduler()(function, words.ctypes.data, sizes.ctypes.data), "threads wait for ever"

        self.enqueue("launch", run)

    def multiply(self, gemm, *addresses):
        self.products.append(gemm)
        self.enqueue("multiply", functools.partial(multiply, gemm, *addresses))

    def all_reduce(self, address, count):
        assert self.capturing is None, "the other ranks may not be capturing"
        vector = np.ctypeslib.as_array((ctypes.c_float * count).from_address(address))
        self.enqueue("all_reduce", functools.partial(ranks.world().add_up, vector))

    def capture(self, work):
        self.capturing = graph = []
        try:
            work()
        finally:
            self.capturing = None
        return lambda: self.enqueue("graph", lambda: [node() for node in graph])

    def event(self):
        return functools.partial(self.run_until, self.queued)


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


@functools.cache
def link():
    return Link(Simulator())


class SimulatedCuda(CudaBackend):
    name = "simulated_cuda"

    def connect(self, device):
        return link()


backend = functools.cache(SimulatedCuda)
