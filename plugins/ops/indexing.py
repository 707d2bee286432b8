"""Reading and writing at positions that are data. A position out of range raises `IndexError`."""

import math
from typing import Any

import numpy as np

from glassgrad import Example, Op, Tensor, arange, int64, ops, require, where, zeros_like
from glassgrad.backend import Array
from glassgrad.examples import integers
from glassgrad.functions.indexing import in_range
from glassgrad.op import Primitive, Spec


def out_of_range(index: int, size: int) -> IndexError:
    """The error that every backend raises for a bad position."""
    return IndexError(f"an index is out of range: {index} is not between 0 and {size - 1}")


def _checked(rows: Array, table: Array) -> Array:
    if (bad := rows[(rows < 0) | (rows >= len(table))]).size:
        raise out_of_range(int(bad[0]), len(table))
    return rows


def _taken_shape(table: Tensor, rows: Tensor) -> tuple[int, ...]:
    require(
        table.ndim and rows.ndim == 1 and rows.dtype.kind in "iu", "positions must be a vector of integers"
    )
    return (len(rows), *table.shape[1:])


class Arange(Primitive):
    """`0, 1, ..., count - 1`. Inside a fused loop it is the loop's own counter."""

    count: int
    examples = [Example(count=37)]

    def infer(self) -> Spec:
        return (self.count,), int64

    def reference(self, xp: Any) -> Array:
        return xp.arange(self.count)


class TakeRows(Primitive):
    """`table[rows]`."""

    examples = [
        Example((5, 19), np.array([0, 0, 4, 0, 2])),
        Example((5,), integers(9, below=5, dtype=np.int32)),
    ]

    def infer(self, table: Tensor, rows: Tensor) -> Spec:
        return _taken_shape(table, rows), table.dtype

    def reference(self, xp: Any, table: Array, rows: Array) -> Array:
        return table[_checked(rows, table)]

    def backward(self, grad: Tensor, out: Tensor, table: Tensor, rows: Tensor) -> Any:
        return zeros_like(table).index_add(0, rows, grad), None


class Scatter(Primitive, register=False):
    """A copy of a table with some rows changed. In a plan, the copy is skipped if the table is dead."""

    overwrites = 0

    def infer(self, table: Tensor, rows: Tensor, values: Tensor) -> Spec:
        fits = (values.shape, values.dtype) == (_taken_shape(table, rows), table.dtype)
        require(fits, "there must be one row of values, of the table's dtype, for each position")
        return table.shape, table.dtype


class AddRows(Scatter):
    """`table[rows] += values`, where a repeated row receives every one of its values."""

    examples = [Example((5, 19), np.array([0, 0, 4, 0]), (4, 19))]

    def infer(self, table: Tensor, rows: Tensor, values: Tensor) -> Spec:
        require(table.dtype.kind == "f", "the table must be floats")
        return super().infer(table, rows, values)

    def reference(self, xp: Any, table: Array, rows: Array, values: Array) -> Array:
        result = xp.array(table)
        xp.add.at(result, _checked(rows, table), values)
        return result

    def backward(self, grad: Tensor, out: Tensor, table: Tensor, rows: Tensor, values: Tensor) -> Any:
        return grad, None, grad.index_select(0, rows)


class PutRows(Scatter):
    """`table[rows] = values`, where a repeated row keeps the last of its values."""

    examples = [Example((5, 2, 3), np.array([3, 0]), (2, 2, 3)), Example((4, 3), np.array([1, 2, 1]), (3, 3))]

    def reference(self, xp: Any, table: Array, rows: Array, values: Array) -> Array:
        result = xp.array(table)
        result[_checked(rows, table)] = values
        return result

    def backward(self, grad: Tensor, out: Tensor, table: Tensor, rows: Tensor, values: Tensor) -> Any:
        order = arange(len(rows))
        winners = zeros_like(arange(len(table))).index_copy(0, rows, order).index_select(0, rows)
        kept = (winners == order).reshape(len(rows), *[1] * (table.ndim - 1))
        return grad.index_copy(0, rows, zeros_like(values)), None, where(kept, grad.index_select(0, rows), 0)


class Embedding(Op):
    """The row of `table` for each of `ids`."""

    examples = [Example(integers(2, 7, below=5), (5, 19))]

    def forward(self, ids: Tensor, table: Tensor) -> Tensor:
        return table.index_select(0, ids.flatten()).reshape(*ids.shape, *table.shape[1:])

    def backward(self, grad: Tensor, out: Tensor, ids: Tensor, table: Tensor) -> Any:
        return None, zeros_like(table).index_add(
            0, ids.flatten(), grad.reshape(ids.numel(), *table.shape[1:])
        )


class Gather(Op):
    """One element for each of `index`: along `dim` at that position, and elsewhere at its own."""

    dim: int
    examples = [
        Example((3, 5), integers(3, 7, below=5), dim=1),
        Example((4, 3, 2), integers(5, 2, 2, below=4), dim=0),
    ]

    def flat_positions(self, x: Tensor, index: Tensor) -> Tensor:
        inside = all(dim == self.dim or a <= b for dim, (a, b) in enumerate(zip(index.shape, x.shape)))
        require(index.ndim == x.ndim and inside, f"the index may be larger only in dimension {self.dim}")
        flat = in_range(index, x.shape[self.dim]) * math.prod(x.shape[self.dim + 1 :])
        for dim, size in enumerate(index.shape):
            if dim != self.dim:
                flat += arange(size).reshape(size, *[1] * (x.ndim - dim - 1)) * math.prod(x.shape[dim + 1 :])
        return flat.flatten()

    def forward(self, x: Tensor, index: Tensor) -> Tensor:
        require(index.dtype.kind in "iu", "positions must be integers")
        return ops.take_rows(x.flatten(), self.flat_positions(x, index)).reshape(index.shape)

    def backward(self, grad: Tensor, out: Tensor, x: Tensor, index: Tensor) -> Any:
        flat = zeros_like(x.flatten()).index_add(0, self.flat_positions(x, index), grad.flatten())
        return flat.reshape(x.shape), None
