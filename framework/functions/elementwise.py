"""Maths and masks, element by element, that need no op of their own."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import glassgrad as gg
from glassgrad import ops

if TYPE_CHECKING:
    from glassgrad.tensors import Tensor


def pow(x: Tensor, exponent: Any) -> Tensor:
    """Raise to a power. Small whole powers, and those of integers, are multiplied out."""
    if isinstance(exponent, int) and exponent >= 1 and (exponent <= 4 or x.dtype.kind != "f"):
        return math.prod([x] * (exponent - 1), start=x.read())
    return ops.pow(x, exponent)


def square(x: Tensor) -> Tensor:
    """`x * x`."""
    return x * x


def round(x: Tensor) -> Tensor:
    """The nearest whole number; halves go to the even one."""
    if x.dtype.kind != "f":
        return x.read()
    below = x.floor()
    return below + ((x - below > 0.5) | ((x - below == 0.5) & (below % 2 == 1)))


def clamp(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    """Limit to a range. The gradient passes inside it, ends included."""
    raised = x if min is None else ops.where(x < min, min, x)
    return raised if max is None else ops.where(raised > max, max, raised)


def masked_fill(x: Tensor, mask: Any, value: Any) -> Tensor:
    """`value` where `mask` is true."""
    return ops.where(mask, value, x)


def isnan(x: Tensor) -> Tensor:
    """Which elements are NaN."""
    return x != x


def isfinite(x: Tensor) -> Tensor:
    """Which elements are neither infinite nor NaN."""
    return (x > -math.inf) & (x < math.inf)


def isinf(x: Tensor) -> Tensor:
    """Which elements are infinite."""
    return ~x.isfinite() & ~x.isnan()


def tril(x: Tensor, diagonal: int = 0) -> Tensor:
    """Zero everything above a diagonal."""
    return x.masked_fill(_diagonals(x) > diagonal, False)


def triu(x: Tensor, diagonal: int = 0) -> Tensor:
    """Zero everything below a diagonal."""
    return x.masked_fill(_diagonals(x) < diagonal, False)


def _diagonals(x: Tensor) -> Tensor:
    with gg.use_backend(x.backend):
        return gg.arange(x.size(-1)) - gg.arange(x.size(-2)).unsqueeze(1)


def type_as(x: Tensor, other: Tensor) -> Tensor:
    """Convert to the dtype of `other`."""
    return x.to(other.dtype)
