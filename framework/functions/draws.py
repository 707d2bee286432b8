"""Tensors of random numbers."""

from typing import Any

import numpy as np

from glassgrad import ops
from glassgrad.backend import get_backend
from glassgrad.context import origin, scope
from glassgrad.errors import UserError
from glassgrad.functions.dimensions import sizes
from glassgrad.operands import float32, tensor
from glassgrad.rng import next_key
from glassgrad.tensors import Tensor


def rand(*shape: Any, dtype: Any = float32, requires_grad: bool = False) -> Tensor:
    """Uniform numbers in [0, 1)."""
    return tensor(ops.uniform(next_key(get_backend()), shape=sizes(shape)), dtype, requires_grad)


def randn(*shape: Any, dtype: Any = float32, requires_grad: bool = False) -> Tensor:
    """Standard normal numbers, by the Box-Muller transform."""
    radius = (-2 * (1 - rand(*shape)).log()).sqrt()
    return tensor(radius * (2 * np.pi * rand(*shape)).cos(), dtype, requires_grad)


def randint(low: int, high: Any, size: Any = None) -> Tensor:
    """Integers with `low <= x < high`, as `randint(high, size)` or `randint(low, high, size)`."""
    if size is None:
        low, high, size = 0, low, high
    if not 0 < high - low <= 2**40:
        raise UserError(f"randint at {origin()} needs between 1 and 2**40 values to choose from")
    first, second = ((rand(size) * 2**24).long() for _ in range(2))  # one draw has too few bits to be even
    return (first * 2**24 + second) % (high - low) + low


def randn_like(x: Tensor) -> Tensor:
    """Standard normal numbers with the shape, dtype and backend of `x`."""
    with scope(backend=x.backend):
        return randn(x.shape, dtype=x.dtype)
