"""Rearranging a tensor's elements."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from glassgrad import ops
from glassgrad.functions.dimensions import Dims, axes, axis, misfit, sizes

if TYPE_CHECKING:
    from glassgrad.tensors import Tensor


def reshape(x: Tensor, *shape: Any) -> Tensor:
    """The same elements in another shape. One size may be -1."""
    wanted = sizes(shape)
    if wanted.count(-1) == 1 and (known := -math.prod(wanted)) > 0 and x.numel() % known == 0:
        wanted = tuple(x.numel() // known if size == -1 else size for size in wanted)
    return x.read() if wanted == x.shape else ops.reshape(x, shape=wanted)


def flatten(x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge a run of dimensions into one."""
    start, end = axis(x, start_dim, "flatten"), axis(x, end_dim, "flatten") + 1
    if start >= end:
        raise misfit(x, "flatten", f"dimension {start_dim} comes after {end_dim}")
    return x.reshape(*x.shape[:start], math.prod(x.shape[start:end]), *x.shape[end:])


def unsqueeze(x: Tensor, dim: int) -> Tensor:
    """Insert a dimension of size 1."""
    dim = axis(x, dim, "unsqueeze", extra=1)
    return x.reshape(*x.shape[:dim], 1, *x.shape[dim:])


def squeeze(x: Tensor, dim: Dims = None) -> Tensor:
    """Drop dimensions of size 1."""
    dims = axes(x, dim, "squeeze")
    return x.reshape([size for d, size in enumerate(x.shape) if size != 1 or d not in dims])


def permute(x: Tensor, *dims: Any) -> Tensor:
    """Reorder the dimensions."""
    return ops.permute(x, dims=tuple(axis(x, dim, "permute") for dim in sizes(dims)))


def transpose(x: Tensor, dim0: int, dim1: int) -> Tensor:
    """Swap two dimensions."""
    first, second = axis(x, dim0, "transpose"), axis(x, dim1, "transpose")
    return x.permute([{first: second, second: first}.get(dim, dim) for dim in range(x.ndim)])


def reversed_dims(x: Tensor) -> Tensor:
    """All dimensions reversed."""
    return x.permute(list(reversed(range(x.ndim))))


def t(x: Tensor) -> Tensor:
    """A matrix, transposed."""
    if x.ndim > 2:
        raise misfit(x, "t", "it is not a matrix; use transpose or mT")
    return x.T


def swapped_last(x: Tensor) -> Tensor:
    """The last two dimensions swapped."""
    return x.transpose(-2, -1)


def expand(x: Tensor, *shape: Any) -> Tensor:
    """Repeat dimensions of size 1 without copying. -1 keeps a size."""
    wanted = sizes(shape)
    own = (1,) * (len(wanted) - x.ndim) + x.shape
    wanted = tuple(kept if size == -1 else size for size, kept in zip(wanted, own))
    return x.read() if wanted == x.shape else ops.expand(x, shape=wanted)


def expand_as(x: Tensor, other: Tensor) -> Tensor:
    """`expand` to the shape of `other`."""
    return x.expand(other.shape)


def view_as(x: Tensor, other: Tensor) -> Tensor:
    """`reshape` to the shape of `other`."""
    return x.reshape(other.shape)


def repeat(x: Tensor, *counts: Any) -> Tensor:
    """Tile the whole tensor, so many times along each dimension."""
    times = sizes(counts)
    if len(times) < x.ndim:
        raise misfit(x, "repeat", "there must be a count for each dimension")
    own = (1,) * (len(times) - x.ndim) + x.shape
    spaced = x.reshape([n for size in own for n in (1, size)])
    return spaced.expand([n for pair in zip(times, own) for n in pair]).reshape(
        [*map(operator.mul, times, own)]
    )


def repeat_interleave(x: Tensor, repeats: int, dim: int) -> Tensor:
    """Repeat each slice along `dim`, in place."""
    dim = axis(x, dim, "repeat_interleave")
    before, after = x.shape[: dim + 1], x.shape[dim + 1 :]
    return x.unsqueeze(dim + 1).expand(*before, repeats, *after).flatten(dim, dim + 1)


def flip(x: Tensor, *dims: Any) -> Tensor:
    """Reverse the order along `dims`."""
    x = x.read()
    for dim in sizes(dims):
        x = x.index_select(dim, np.arange(x.size(dim))[::-1])
    return x


def unbind(x: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """The slices along `dim`, without that dimension."""
    return tuple(piece.squeeze(dim) for piece in x.split([1] * x.size(dim), dim))


def split(x: Tensor, size: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Cut into pieces of one size, or of the given sizes."""
    dim = axis(x, dim, "split")
    if isinstance(size, int | np.integer):
        if size < 1:
            raise misfit(x, "split", f"pieces cannot have size {size}")
        size = [min(size, x.size(dim) - start) for start in range(0, x.size(dim) or 1, size)]
    pieces = ops.split(x, sizes=sizes(size), dim=dim)
    return pieces if isinstance(pieces, tuple) else (pieces,)


def chunk(x: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Cut into `chunks` equal pieces; the last may be smaller."""
    if chunks < 1:
        raise misfit(x, "chunk", f"there cannot be {chunks} pieces")
    return x.split(math.ceil(x.size(dim) / chunks) or 1, dim)
