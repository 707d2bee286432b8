"""The calls of cuBLASLt that a matrix product becomes."""

import math
from collections.abc import Iterator

import numpy as np

from glassgrad import Plan
from glassgrad.action import Action
from glassgrad.op import Strides
from glassgrad.passes.layout import stretched
from glassgrad.plugins.backends.cuda.arrays import BFLOAT16
from glassgrad.plugins.backends.cuda.device import Gemm, Matrix
from glassgrad.plugins.backends.cuda.steps import Operand, Product
from glassgrad.plugins.backends.nest import merge_dimensions
from glassgrad.tensors import Shape

MOST_BATCH = 65535  # in one call


def as_matrix(shape: Shape, strides: Strides, batch_stride: int = 0) -> Matrix | None:
    """The transpose of a tensor's last two dimensions, as BLAS describes it; `None` if it cannot."""
    for transposed, order in ((False, -1), (True, 1)):
        (rows, columns), (step, leading) = shape[-2:][::order], strides[-2:][::order]
        if (rows <= 1 or step == 1) and (columns <= 1 or leading >= rows):
            return Matrix(rows, columns, max(leading if columns > 1 else rows, 1), batch_stride, transposed)
    return None


def library_calls(plan: Plan, action: Action, precision: str) -> Iterator[Product]:
    """BLAS is column-major, so `out = a @ b` is asked for as `outᵀ = bᵀ @ aᵀ`, which moves nothing."""
    (a, b, *bias), (out,) = action.inputs, action.outputs
    *batch, rows, columns = out.shape
    depth = a.shape[-1]
    *a_batch, a_row, a_step = stretched(a.shape, plan.layout(a).strides, (*batch, rows, depth))
    *b_batch, b_step, b_column = stretched(b.shape, plan.layout(b).strides, (*batch, depth, columns))
    if not any(b_batch):  # one right matrix for the whole batch: if the rows line up, it is one product
        sizes, (steps,) = merge_dimensions([*batch, rows], [[*a_batch, a_row]])
        if len(sizes) == 1 and as_matrix((sizes[0], depth), (steps[0], a_step)):
            batch, a_batch, b_batch, rows, a_row = [], [], [], sizes[0], steps[0]
    batch, (a_batch, b_batch) = merge_dimensions(batch, [a_batch, b_batch])
    left = as_matrix((depth, columns), (b_step, b_column), b_batch[-1])
    right = as_matrix((rows, depth), (a_row, a_step), a_batch[-1])
    result = as_matrix((rows, columns), (columns, 1), rows * columns * (batch[-1] > 1))
    assert left and right and result  # `dense_inputs` has had any other layout copied
    precision = "tf32" if precision == "bf16" and a.dtype != BFLOAT16 else precision
    for number, outer in enumerate(np.ndindex(*batch[:-1])):  # the library steps along one dimension only
        for first in range(0, batch[-1], MOST_BATCH):
            a_start, b_start = (sum(map(math.prod, zip((*outer, first), s))) for s in (a_batch, b_batch))
            out_start = (number * batch[-1] + first) * rows * columns
            gemm = Gemm(left, right, result, min(batch[-1] - first, MOST_BATCH), precision)
            yield Product(gemm, Operand(b, b_start), Operand(a, a_start), Operand(out, out_start), *bias)
