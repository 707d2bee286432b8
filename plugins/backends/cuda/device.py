"""All that the backend asks of a GPU. `gpu.py` is the real one; the tests have a simulator."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

ALIGNMENT = 256  # bytes, of every allocation: the most that any kernel of cuBLASLt asks for


class Memory(Protocol):
    """Device memory. Work that is already queued may go on using it once dropped."""

    ptr: int


class Matrix(NamedTuple):
    """How a column-major operand is stored, in elements. `alignment` is that of its address, in bytes."""

    rows: int
    columns: int
    leading: int
    batch_stride: int
    transposed: bool
    alignment: int = 0  # until the address is known


class Gemm(NamedTuple):
    """`d = a @ b + bias`, as BLAS sees it. `d` and the bias, which runs down each column, are float32."""

    a: Matrix
    b: Matrix
    d: Matrix
    batch: int
    precision: str  # with "bf16", `a` and `b` are stored as bfloat16
    bias_alignment: int = 0  # 0 if there is no bias


class Device(Protocol):
    """One queue of work, done in order. Only waiting for an event makes the host stop."""

    number: int  # among the visible GPUs
    description: str

    def allocate(self, size: int) -> Memory:
        """Raises `MemoryError` if there is no room."""

    def trim(self) -> None:
        """Give dropped memory back to the driver, so that it is not cut up for small arrays."""

    def pinned(self, size: int) -> np.ndarray:
        """Bytes on the host that copies and kernels can reach at the same address."""

    def copy(self, target: int, source: int, size: int) -> None:
        """Queue a copy between any two addresses, each on the device or pinned."""

    def load(self, sources: Sequence[str]) -> list[Any]:
        """A handle to the function `kernel` of each source. Sources leave out the prelude."""

    def launch(self, kernel: Any, grid: tuple[int, int], block: tuple[int, int], words: np.ndarray) -> None:
        """Queue a kernel whose one argument is these int64 words."""

    def multiply(self, gemm: Gemm, a: int, b: int, d: int, bias: int) -> None:
        """Queue a product of the matrices at these addresses."""

    def all_reduce(self, address: int, count: int) -> None:
        """Queue the replacement of some floats by their sum over the ranks. Never during a capture."""

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        """Record what `work` would queue, and give a function that queues all of it as one graph."""

    def event(self) -> Callable[[], None]:
        """A function that waits for all that has been queued so far."""
