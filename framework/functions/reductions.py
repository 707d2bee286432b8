"""Folding a tensor along its dimensions."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import glassgrad as gg
from glassgrad import ops
from glassgrad.functions.dimensions import Dims, axes, axis

if TYPE_CHECKING:
    from glassgrad.tensors import Tensor


class Picked(NamedTuple):
    """What `max` and `min` return along a dimension."""

    values: Tensor
    indices: Tensor


def _pick(x: Tensor, indices: Tensor, dim: int, keepdim: bool) -> Picked:
    """The values at one position along `dim`, beside those positions."""
    both = x.gather(dim, indices), indices
    return Picked(*(part if keepdim else part.squeeze(dim) for part in both))


def _reduce(x: Tensor, op: Callable[..., Tensor], dim: Dims, keepdim: bool, **settings: Any) -> Tensor:
    dims = axes(x, dim, op.__name__)
    folded = op(x, dims=dims, **settings)
    return folded if keepdim else folded.squeeze(dims)


def sum(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Add up over `dim`, or over everything."""
    return _reduce(x if x.dtype.kind == "f" else x.long(), ops.sum, dim, keepdim)


def mean(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The average."""
    return _reduce(x, ops.mean, dim, keepdim)


def var(
    x: Tensor, dim: Dims = None, unbiased: bool = True, keepdim: bool = False, correction: int | None = None
) -> Tensor:
    """The variance, over `n - correction`; by default, `n - 1`."""
    return _reduce(x, ops.var, dim, keepdim, correction=int(unbiased) if correction is None else correction)


def std(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """The square root of `var`."""
    return x.var(*args, **kwargs).sqrt()


def norm(x: Tensor, *, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The Euclidean length. At zero, the gradient is zero."""
    total = x.square().sum(dim, keepdim)
    return total.masked_fill(total == 0, 1).sqrt().masked_fill(total == 0, 0)


def amax(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The greatest values. Ties share the gradient."""
    return _reduce(x, ops.amax, dim, keepdim)


def amin(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The least values. Ties share the gradient."""
    return _reduce(x, ops.amin, dim, keepdim)


def max(x: Tensor, dim: int | Tensor | None = None, keepdim: bool = False) -> Any:
    """The greatest element; along `dim`, the `values` and their `indices`; given a tensor, `maximum`."""
    if isinstance(dim, gg.Tensor):
        return x.maximum(dim)
    return x.amax() if dim is None else _pick(x, x.argmax(dim, True), dim, keepdim)


def min(x: Tensor, dim: int | Tensor | None = None, keepdim: bool = False) -> Any:
    """The least element; along `dim`, the `values` and their `indices`; given a tensor, `minimum`."""
    if isinstance(dim, gg.Tensor):
        return x.minimum(dim)
    return x.amin() if dim is None else _pick(x, x.argmin(dim, True), dim, keepdim)


def argmax(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The position of the first greatest value."""
    if dim is None or not x.ndim:
        return x.flatten().argmax(0).reshape([1] * x.ndim if keepdim else [])
    found = ops.argmax(x, dim=axis(x, dim, "argmax"))
    return found if keepdim else found.squeeze(dim)


def argmin(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The position of the first least value."""
    return (-x if x.dtype.kind == "f" else ~x).argmax(dim, keepdim)


def any(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether some element is not zero."""
    return x.bool().sum(dim, keepdim) > 0


def all(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether no element is zero."""
    return ~(~x.bool()).any(dim, keepdim)


def cumsum(x: Tensor, dim: int) -> Tensor:
    """Running totals. Each round doubles the length of the run that an element has added up."""
    totals, run = (x if x.dtype.kind == "f" else x.long()).transpose(0, dim), 1
    while run < len(totals):
        totals, run = gg.cat([totals[:run], totals[run:] + totals[:-run]]), 2 * run
    return totals.transpose(0, dim)


def logsumexp(x: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """`log(sum(exp(x)))` without overflow."""
    return _reduce(x, ops.logsumexp, dim, keepdim)


def softmax(x: Tensor, dim: int = -1) -> Tensor:
    """Probabilities along `dim`. A row that is all `-inf` gives zeros."""
    return ops.softmax(x, dim=axis(x, dim, "softmax"))


def log_softmax(x: Tensor, dim: int = -1) -> Tensor:
    """Log-probabilities along `dim`."""
    return ops.log_softmax(x, dim=axis(x, dim, "log_softmax"))
