"""Matrix products: two rewrites of the plan, and the calls of the library that a product becomes."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np

from glassgrad import Plan, Tensor
from glassgrad.action import Action
from glassgrad.op import Op, Strides
from glassgrad.passes.layout import Layout, is_contiguous, stretched
from glassgrad.plugins.backends.cuda.device import Gemm, Matrix
from glassgrad.plugins.backends.cuda.steps import Product
from glassgrad.plugins.backends.nest import merge_dimensions
from glassgrad.plugins.ops.arithmetic import Add
from glassgrad.plugins.ops.logic import Cast
from glassgrad.plugins.ops.matmul import Matmul
from glassgrad.tensors import Shape

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
LEAST_NARROWED = 32  # a side; a thinner product costs less than converting its other operand would
MOST_BATCH = 65535  # in one call
BIAS_STEP = 4  # floats: some of the library's kernels fault on a bias that starts off a 16-byte boundary


class BiasedMatmul(Op, register=False):
    """`a @ b + bias`, where the library adds the bias as it stores the product."""


def add_biases_in_products(plan: Plan) -> None:
    """The pass "epilogue": join a product and the bias that is all that reads it.

    Activations stay in the fused loops, which work from the op's own definition.
    """
    readers = Counter(
        map(plan.buffer, [*plan.results, *(x for action in plan.actions for x in action.inputs)])
    )
    products = {action.outputs[0]: action for action in plan.actions if type(action.op) is Matmul}
    joined = set()
    for place, action in enumerate(plan.actions):
        for x, bias in (action.inputs, action.inputs[::-1]) if type(action.op) is Add else ():
            if (
                x in products
                and readers[x] == 1
                and bias.shape == x.shape[-1:]
                and plan.layout(bias).strides == (1,)
                and plan.layout(bias).offset % BIAS_STEP == 0
            ):
                a, b = products[x].inputs
                if (
                    b.ndim == 2
                    and min(b.shape) > 1
                    and (a.ndim == 2 or is_contiguous(a.shape, plan.layout(a).strides))
                ):
                    plan.actions[place] = Action(BiasedMatmul(), [a, b, bias], action.outputs, action.origin)
                    joined.add(products[x])
    plan.actions = [action for action in plan.actions if action not in joined]


def narrow_operands(plan: Plan) -> None:
    """The pass "narrow": give products bfloat16 copies of their operands. Results stay float32.

    A buffer is converted once, just after it is made, so fusion stores the copy from the same loop,
    and stores no float32 at all if only products read it.
    """
    makers = {x: action for action in plan.actions for x in action.outputs}
    before: dict[Action, list[Action]] = {action: [] for action in plan.actions}
    after: dict[Action, list[Action]] = {action: [] for action in plan.actions}
    copies: dict[Tensor, Tensor] = {}

    def narrowed(x: Tensor, reader: Action) -> Tensor:
        buffer, offset, strides = plan.layout(x)
        source = buffer if buffer.numel() == x.numel() else x
        if source not in copies:
            copies[source] = Tensor(source.shape, BFLOAT16, x.backend)
            queue = after[makers[source]] if source in makers else before[reader]
            queue.append(Action(Cast(BFLOAT16), [source], [copies[source]], reader.origin))
        if source is x:
            return copies[x]
        view = Tensor(x.shape, BFLOAT16, x.backend)
        plan.layouts[view] = Layout(copies[source], offset, strides)
        return view

    for action in plan.actions:
        if type(action.op) in (Matmul, BiasedMatmul):
            a, b, *bias = action.inputs
            if min(math.prod(a.shape[:-1]), *b.shape[-2:]) >= LEAST_NARROWED:
                action.inputs = [narrowed(a, action), narrowed(b, action), *bias]
    plan.actions = [step for action in plan.actions for step in (*before[action], action, *after[action])]


def as_matrix(shape: Shape, strides: Strides, batch_stride: int = 0) -> Matrix | None:
    """The transpose of a tensor's last two dimensions, as BLAS describes it; `None` if it cannot."""
    for transposed, order in ((False, -1), (True, 1)):
        (rows, columns), (step, leading) = shape[-2:][::order], strides[-2:][::order]
        if (rows <= 1 or step == 1) and (columns <= 1 or leading >= rows):
            return Matrix(
                rows, columns, max(leading if columns > 1 else rows, 1), batch_stride, transposed, 0
            )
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
    matrices: list[Any] = [
        as_matrix((depth, columns), (b_step, b_column), b_batch[-1]),
        as_matrix((rows, depth), (a_row, a_step), a_batch[-1]),
        as_matrix((rows, columns), (columns, 1), rows * columns * (batch[-1] > 1)),
    ]
    precision = "tf32" if precision == "bf16" and a.dtype != BFLOAT16 else precision
    for number, outer in enumerate(np.ndindex(*batch[:-1])):  # the library steps along one dimension only
        for first in range(0, batch[-1], MOST_BATCH):
            a_start, b_start = (sum(map(math.prod, zip((*outer, first), s))) for s in (a_batch, b_batch))
            operands = [(b, b_start), (a, a_start), (out, (number * batch[-1] + first) * rows * columns)]
            gemm = Gemm(
                matrices[0], matrices[1], matrices[2], min(batch[-1] - first, MOST_BATCH), precision, 0
            )
            yield Product(gemm, operands + [(x, 0) for x in bias])
