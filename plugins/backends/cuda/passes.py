"""The backend's own passes. Both rewrite matrix products, into forms that cuBLASLt does faster."""

import math
from collections import Counter

from glassgrad import Plan, Tensor
from glassgrad.action import Action
from glassgrad.op import Op
from glassgrad.passes.layout import Layout, is_contiguous
from glassgrad.plugins.backends.cuda.arrays import BFLOAT16
from glassgrad.plugins.ops.arithmetic import Add
from glassgrad.plugins.ops.logic import Cast
from glassgrad.plugins.ops.matmul import Matmul

LEAST_NARROWED = 32  # a side; a thinner product costs less than converting its other operand would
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
            if x in products and readers[x] == 1 and _takes_bias(plan, products[x], bias):
                inputs = [*products[x].inputs, bias]
                plan.actions[place] = Action(BiasedMatmul(), inputs, action.outputs, action.origin)
                joined.add(products[x])
    plan.actions = [action for action in plan.actions if action not in joined]


def _takes_bias(plan: Plan, product: Action, bias: Tensor) -> bool:
    """The library adds a dense, aligned row to a single product of matrices."""
    (a, b), (_, offset, strides) = product.inputs, plan.layout(bias)
    is_one_product = b.ndim == 2 and (a.ndim == 2 or is_contiguous(a.shape, plan.layout(a).strides))
    is_row = bias.shape == b.shape[-1:] and strides == (1,) and offset % BIAS_STEP == 0
    return is_one_product and min(b.shape) > 1 and is_row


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
