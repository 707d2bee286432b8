"""Reading the arguments that name sizes and dimensions."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from glassgrad.context import origin
from glassgrad.errors import ShapeError

if TYPE_CHECKING:
    from glassgrad.tensors import Tensor

Dims = int | Sequence[int] | None


def misfit(x: Tensor, caller: str, reason: str) -> ShapeError:
    """The error for a call that does not suit `x`."""
    return ShapeError(f"{caller}({x.describe()}) at {origin()}: {reason}")


def sizes(arguments: Sequence[Any]) -> tuple[int, ...]:
    """Accept both `f(2, 3)` and `f((2, 3))`."""
    several = len(arguments) == 1 and isinstance(arguments[0], tuple | list)
    return tuple(map(operator.index, arguments[0] if several else arguments))


def axis(x: Tensor, dim: int, caller: str, extra: int = 0) -> int:
    """`dim` counted from the front."""
    rank = max(x.ndim + extra, 1)
    if not -rank <= dim < rank:
        raise misfit(x, caller, f"there is no dimension {dim}")
    return int(dim) % rank


def axes(x: Tensor, dim: Dims, caller: str) -> tuple[int, ...]:
    """One dimension, several, or with `None` all, in order."""
    chosen = range(x.ndim) if dim is None else [dim] if isinstance(dim, int | np.integer) else dim
    return tuple(sorted({axis(x, d, caller) for d in chosen}))[: x.ndim]
