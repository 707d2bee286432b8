"""The primitives in MLX. Most are their own NumPy-like references; these are the ones where MLX differs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from glassgrad.backend import Array
from glassgrad.op import Primitive
from glassgrad.plugins.ops.arithmetic import FloorDivide, Remainder
from glassgrad.plugins.ops.indexing import AddRows, PutRows, TakeRows
from glassgrad.plugins.ops.logic import Cast, ShiftRight
from glassgrad.plugins.ops.views import Unslice, as_slices


def mlx_dtype(mx: Any, dtype: np.dtype) -> Any:
    """MLX's name for a NumPy dtype."""
    return getattr(mx, dtype.type.__name__ + "_" * (dtype.kind == "b"))


def compute(mx: Any, op: Primitive, arrays: Sequence[Array], dtype: np.dtype, faults: list[Array]) -> Array:
    """One primitive. An op that takes positions adds `[is one bad, which, the size]` to `faults`."""
    if type(op) in _BY_ROWS:
        table, rows, *values = arrays
        if not rows.size:
            return table[:] if values else table[:0]
        # MLX would read or write outside the table, so positions are checked and then brought inside.
        bad = (rows < 0) | (rows >= len(table))
        faults.append(mx.stack([bad.any(), rows[bad.argmax()], mx.array(len(table))]).astype(mx.int64))
        return _BY_ROWS[type(op)](mx, table, mx.where(bad, 0, rows).astype(mx.int32), *values)
    result = _OWN.get(type(op), type(op).reference)(op, mx, *arrays)
    return result.astype(mlx_dtype(mx, dtype))


def _put_rows(mx: Any, table: Array, rows: Array, values: Array) -> Array:
    if table.itemsize == 8:  # Metal has no 64-bit scatter
        table, values = (x[..., None].view(mx.int32) for x in (table, values))
        return _put_rows(mx, table, rows, values).view(mx.int64).squeeze(-1)
    # A scatter has no order, so all the writes to a row are given the last of its values.
    last = mx.zeros(len(table), mx.int32).at[rows].maximum(mx.arange(len(rows)))
    changed = table[:]
    changed[rows] = values[last[rows]]
    return changed


def _is_float(mx: Any, x: Array) -> bool:
    return bool(mx.issubdtype(x.dtype, mx.floating))


def _remainder(op: Any, mx: Any, a: Array, b: Array) -> Array:
    return a % (b if _is_float(mx, b) else mx.where(b == 0, 1, b))


def _floor_divide(op: Any, mx: Any, a: Array, b: Array) -> Array:
    multiple = a - _remainder(op, mx, a, b)  # of b, so it does not matter which way MLX rounds
    if _is_float(mx, b):
        return mx.where(b == 0, a / b, mx.round(multiple / b))
    return mx.where(b == 0, 0, multiple // mx.where(b == 0, 1, b))


def _shift_right(op: Any, mx: Any, a: Array, b: Array) -> Array:
    top = 8 * a.itemsize - 1  # C leaves a shift by more undefined
    return mx.where((b < 0) | (b > top), a >> top >> 1, a >> mx.clip(b, 0, top))


def _unslice(op: Unslice, mx: Any, x: Array) -> Array:
    padded = mx.zeros(op.shape, x.dtype)
    if x.size:
        padded[as_slices(op.ranges)] = x
    return padded


_BY_ROWS: dict[type, Callable[..., Array]] = {
    TakeRows: lambda mx, table, rows: table[rows],
    AddRows: lambda mx, table, rows, values: table.at[rows].add(values),
    PutRows: _put_rows,
}
_OWN: dict[type, Callable[..., Array]] = {
    Cast: lambda op, mx, x: x,  # `compute` converts every result
    Remainder: _remainder,
    FloorDivide: _floor_divide,
    ShiftRight: _shift_right,
    Unslice: _unslice,
}
