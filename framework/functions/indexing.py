"""Elements by position: `x[...]`, as slices and row look-ups, and the functions that take positions."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import glassgrad as gg
from glassgrad import ops
from glassgrad.backend import use_backend
from glassgrad.context import origin
from glassgrad.functions.dimensions import axis

if TYPE_CHECKING:
    from glassgrad.tensors import Tensor


class _Chosen(NamedTuple):
    """One dimension of a mask."""

    positions: np.ndarray
    among: int


def index(x: Tensor, key: Any) -> Tensor:
    """Integers, forward slices, `None`, `...`, and masks or integer arrays on neighbouring dimensions."""

    def refuse(reason: str) -> IndexError:
        return IndexError(f"indexing {x.describe()} at {origin()}: {reason}")

    parts: list[Any] = []
    for part in key if isinstance(key, tuple) else [key]:
        if isinstance(part, gg.Tensor | np.ndarray | list | tuple | range | bool):
            part = gg.operands.as_tensors([x, part])[1]
            if part.dtype.kind == "f" and part.numel():
                raise refuse("positions must be integers")
        if not (isinstance(part, gg.Tensor) and part.dtype.kind == "b"):
            parts.append(part)
        elif part.read().array is None:
            raise refuse("a mask would make a plan's shapes depend on the data; use gg.where or masked_fill")
        elif not part.ndim:
            raise refuse("a mask needs at least one dimension")
        else:
            parts += map(_Chosen, np.nonzero(part.numpy()), part.shape)
    spare = x.ndim - sum(part is not None and part is not ... for part in parts)
    ellipses = [place for place, part in enumerate(parts) if part is ...] or [len(parts)]
    if spare < 0 or len(ellipses) > 1:
        raise refuse("too many indices")
    parts[ellipses[0] : ellipses[0] + 1] = [slice(None)] * spare

    ranges: list[range] = []
    shape: list[int] = []
    lookups: dict[int, Tensor] = {}
    for part in parts:
        if part is None:
            shape.append(1)
            continue
        whole = range(x.shape[len(ranges)])
        if isinstance(part, _Chosen):
            if part.among != len(whole):
                raise refuse(f"a mask of size {part.among} does not fit dimension {len(ranges)}")
            part = gg.operands.as_tensors([x, part.positions])[1]
        if isinstance(part, gg.Tensor):
            lookups[len(shape)] = part.long()
            part = slice(None)
        if isinstance(part, slice):
            ranges.append(whole[part])
            shape.append(len(ranges[-1]))
        elif -len(whole) <= operator.index(part) < len(whole):
            ranges.append(range(whole[part], whole[part] + 1))
        else:
            raise refuse(f"index {part} is out of range for size {len(whole)}")
    if any(chosen.step < 0 for chosen in ranges):
        raise refuse("a slice's step must be positive; use flip")
    if lookups and max(lookups) - min(lookups) >= len(lookups):
        raise refuse("index arrays must be on neighbouring dimensions")

    if tuple(map(len, ranges)) != x.shape:
        x = ops.slice(x, ranges=tuple(ranges))
    return _look_up(x.reshape(shape), lookups) if lookups else x.reshape(shape)


def _look_up(x: Tensor, lookups: dict[int, Tensor]) -> Tensor:
    """Merge the indexed dimensions into one, and take slices along it."""
    first, last = min(lookups), max(lookups)
    rows = None
    for dim, ids in lookups.items():
        size = x.shape[dim]
        ids = ops.where((ids < 0) & (ids >= -size), ids + size, ids)
        ids = in_range(ids, size) if len(lookups) > 1 else ids
        rows = ids if rows is None else rows * size + ids
    assert rows is not None
    taken = x.flatten(first, last).index_select(first, rows.flatten())
    return taken.reshape(*x.shape[:first], *rows.shape, *x.shape[last + 1 :])


def in_range(ids: Tensor, size: int) -> Tensor:
    """`ids` as int64, through a look-up that raises `IndexError` unless `0 <= id < size`."""
    with use_backend(ids.backend):
        return gg.arange(size).index_select(0, ids.flatten()).reshape(ids.shape)


def index_select(x: Tensor, dim: int, index: Any) -> Tensor:
    """The slices along `dim` at a vector of positions."""
    return _along_rows(x, dim, ops.take_rows, index)


def index_add(x: Tensor, dim: int, index: Any, source: Tensor) -> Tensor:
    """A copy with `source` added at positions along `dim`. Repeated positions add up."""
    return _along_rows(x, dim, ops.add_rows, index, source)


def index_copy(x: Tensor, dim: int, index: Any, source: Tensor) -> Tensor:
    """A copy with `source` put at positions along `dim`. Of repeated positions, the last wins."""
    return _along_rows(x, dim, ops.put_rows, index, source)


def _along_rows(x: Tensor, dim: int, op: Callable[..., Tensor], index: Any, *source: Tensor) -> Tensor:
    if axis(x, dim, op.__name__) == 0:
        return op(x, index, *source)
    return op(x.transpose(0, dim), index, *(y.transpose(0, dim) for y in source)).transpose(0, dim)


def gather(x: Tensor, dim: int, index: Any) -> Tensor:
    """For dim 1, `out[i, j] = x[i, index[i, j]]`."""
    return ops.gather(x, index, dim=axis(x, dim, "gather"))
