"""What a plan becomes, before addresses are known: launches of kernels, products, and sums over ranks."""

from collections.abc import Sequence
from typing import NamedTuple

from glassgrad import Tensor
from glassgrad.plugins.backends.cuda.device import Gemm


class ErrorWords:
    """Stands for the address where a kernel reports a bad index."""


class Scratch(NamedTuple):
    """Stands for the address of `size` bytes that the launches of one action share."""

    size: int


Argument = int | Tensor | Scratch | ErrorWords  # a tensor goes by address


class Launch(NamedTuple):
    """`source` defines the kernel. Its one parameter is a struct with a 64-bit field for each of `args`."""

    source: str
    grid: tuple[int, int]
    block: tuple[int, int]
    args: Sequence[Argument]


class Operand(NamedTuple):
    """Stands for the address that is `start` elements past a tensor's own."""

    tensor: Tensor
    start: int


class Product(NamedTuple):
    """A call of cuBLASLt: `d = a @ b + bias`."""

    gemm: Gemm
    a: Operand
    b: Operand
    d: Operand
    bias: Tensor | None = None


class RankSum(NamedTuple):
    """A call of NCCL, which replaces a dense vector by its sum over the ranks."""

    vector: Tensor


Step = Launch | Product | RankSum


def blocks(count: int, each: int) -> int:
    """How many blocks of `each` it takes to cover `count`, and at least one."""
    return max(-(-count // each), 1)


def power_of_two(least: int) -> int:
    """The first power of two that is at least `least`."""
    return 1 << max(least - 1, 0).bit_length()
