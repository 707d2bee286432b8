"""Making new tensors, and joining them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from glassgrad import ops
from glassgrad.backend import get_backend
from glassgrad.context import origin
from glassgrad.errors import ShapeError, UserError
from glassgrad.functions.dimensions import axis, sizes
from glassgrad.operands import constant, float32, host_array, promoted, tensor
from glassgrad.tensors import Tensor


def full(shape: Sequence[int], value: float, dtype: Any = None, requires_grad: bool = False) -> Tensor:
    """One value everywhere."""
    backend = get_backend()
    number = host_array(value, dtype, backend)
    filled = ops.expand(constant(number.item(), number.dtype, backend), shape=sizes([shape]))
    return tensor(filled, requires_grad=requires_grad)


def zeros(*shape: Any, dtype: Any = float32, requires_grad: bool = False) -> Tensor:
    """All zeros."""
    return full(sizes(shape), 0, dtype, requires_grad)


def ones(*shape: Any, dtype: Any = float32, requires_grad: bool = False) -> Tensor:
    """All ones."""
    return full(sizes(shape), 1, dtype, requires_grad)


def zeros_like(x: Tensor) -> Tensor:
    """Zeros with the shape, dtype and backend of `x`."""
    return full_like(x, 0)


def ones_like(x: Tensor) -> Tensor:
    """Ones with the shape, dtype and backend of `x`."""
    return full_like(x, 1)


def full_like(x: Tensor, value: float) -> Tensor:
    """One value, with the shape, dtype and backend of `x`."""
    return constant(value, x.dtype, x.backend).expand(x.shape)


def eye(size: int, dtype: Any = float32) -> Tensor:
    """The identity matrix."""
    return (arange(size).unsqueeze(1) == arange(size)).to(dtype)


def arange(start: float, stop: float | None = None, step: float = 1, dtype: Any = None) -> Tensor:
    """Evenly spaced values, like `range`."""
    if stop is None:
        start, stop = 0, start
    if step == 0:
        raise UserError(f"arange at {origin()}: the step cannot be 0")
    counted = ops.arange(count=max(math.ceil((stop - start) / step), 0))
    if dtype is not None or isinstance(start + stop + step, float | np.floating):
        counted = counted.to(dtype or float32)
    return counted if (start, step) == (0, 1) else counted * step + start


def linspace(start: float, end: float, steps: int, dtype: Any = float32) -> Tensor:
    """So many evenly spaced values, both ends included."""
    return tensor(np.linspace(start, end, steps), dtype)


def where(condition: Any, chosen: Any, other: Any) -> Tensor:
    """`chosen` where `condition` is true, else `other`."""
    return ops.where(condition, chosen, other)


def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join along an existing dimension."""
    if not tensors:
        raise ShapeError(f"cat at {origin()}: there is nothing to join")
    parts = promoted(tensors)
    return ops.cat(*parts, dim=axis(parts[0], dim, "cat"))


def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join along a new dimension."""
    return cat([x.unsqueeze(dim) for x in tensors], dim)
