"""`x[...]`: Python's subscripts as slices and row look-ups."""

import operator
from typing import Any, NamedTuple

import numpy as np

from glassgrad import ops
from glassgrad.context import origin
from glassgrad.creation import as_tensors
from glassgrad.tensors import Tensor


def index(x: Tensor, key: Any) -> Tensor:
    """Integers, forward slices, `None`, `...`, and integer arrays on neighbouring dimensions."""

    def refuse(reason: str) -> IndexError:
        return IndexError(f"indexing {x.describe()} at {origin()}: {reason}")

    parts = list(key) if isinstance(key, tuple) else [key]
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
        if isinstance(part, Tensor | np.ndarray | list | range):
            lookups[len(shape)] = as_tensors([x, part])[1]
            part = slice(None)
        if isinstance(part, slice):
            ranges.append(whole[part])
            shape.append(len(ranges[-1]))
        elif -len(whole) <= operator.index(part) < len(whole):
            ranges.append(range(whole[part], whole[part] + 1))
        else:
            raise refuse(f"index {part} is out of range for size {len(whole)}")
    if any(chosen.step < 0 for chosen in ranges):
        raise refuse("a slice's step must be positive")
    if any(ids.dtype.kind == "b" for ids in lookups.values()):
        raise refuse("a mask would make the shape depend on the data; use gg.where or masked_fill")
    if lookups and max(lookups) - min(lookups) >= len(lookups):
        raise refuse("index arrays must be on neighbouring dimensions")

    if tuple(map(len, ranges)) != x.shape:
        x = ops.slice(x, ranges=tuple(ranges))
    return _look_up(x.reshape(shape), lookups) if lookups else x.reshape(shape)


def _look_up(x: Tensor, lookups: dict[int, Tensor]) -> Tensor:
    """Merge the indexed dimensions into one, and take slices along it."""
    first, last = min(lookups), max(lookups)
    flat, valid = 0, True
    for dim, ids in lookups.items():
        size = x.shape[dim]
        valid = (ids >= -size) & (ids < size) & valid  # type: ignore[assignment]
        flat = flat * size + ops.where(ids < 0, ids + size, ids)
    rows = ops.where(valid, flat, -1)
    taken = x.flatten(first, last).index_select(first, rows.flatten())
    return taken.reshape(*x.shape[:first], *rows.shape, *x.shape[last + 1 :])


class Picked(NamedTuple):
    """What `max` and `min` return along a dimension."""

    values: Tensor
    indices: Tensor


def pick(x: Tensor, indices: Tensor, dim: int, keepdim: bool) -> Picked:
    """The values at one position along `dim`, beside those positions."""
    both = x.gather(dim, indices), indices
    return Picked(*(part if keepdim else part.squeeze(dim) for part in both))
