"""A launch: one kernel with its arguments, before addresses are known."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from glassgrad import Tensor

LEAST_WORK = 8192  # simple operations on one element; less is not worth sending to another core


class ErrorWords:
    """Stands for the address where a kernel reports a bad index."""


Argument = int | Tensor | np.ndarray | ErrorWords  # tensors and arrays go by address


class Launch(NamedTuple):
    """`source` defines the kernel, which is called once for each of `parts`, with `scratch` bytes to use."""

    source: str
    args: Sequence[Argument]
    parts: int = 1
    scratch: int = 0


def written_kernel(expression: str) -> str:
    """The source for a kernel of the `kernels` package, such as `rows.take`."""
    modules = ", ".join(re.findall(r"(\w+)\.", expression))
    return f"from glassgrad.plugins.backends.cpu.kernels import {modules}\nkernel = {expression}\n"


def parts_for(work: float, threads: int, most: int) -> int:
    """How many parts to cut work into: one for each thread, or several if it is long, to even out delays."""
    shares = int(work // LEAST_WORK)
    each = min(max(shares // (64 * threads), 1), 4) if threads > 1 else 1
    return max(min(shares, threads * each, most), 1)
