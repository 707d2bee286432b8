"""An attention action taken apart, for the backends that have a kernel for it."""

from typing import Any, NamedTuple

from glassgrad import Tensor
from glassgrad.action import Action
from glassgrad.autodiff import Gradient
from glassgrad.plugins.ops.attention import Attention


class AttentionCall(NamedTuple):
    """The operands of `attention` or of `attention.backward`."""

    op: Attention
    backward: bool
    by_head: list[Tensor]  # q, k, v and out; going backward, then the gradients of out, q, k and v
    log_total: Tensor
    span: tuple[Tensor, Tensor]  # start and stop
    draw: list[Tensor]  # with dropout, the random key and the first row

    @classmethod
    def of(cls, action: Action) -> "AttentionCall":
        """Name the inputs and outputs of an action."""
        op: Any = action.op
        if isinstance(op, Gradient):
            grad, out, log_total, q, k, v, start, stop, *draw = action.inputs
            assert isinstance(op.op, Attention)
            return cls(op.op, True, [q, k, v, out, grad, *action.outputs], log_total, (start, stop), draw)
        (q, k, v, start, stop, *draw), (out, log_total) = action.inputs, action.outputs
        return cls(op, False, [q, k, v, out], log_total, (start, stop), draw)

    @property
    def sizes(self) -> tuple[int, int, int, int, int, int]:
        """`batch, queries, keys, heads, width, value_width`."""
        q, _, v = self.by_head[:3]
        batch, queries, heads, width = q.shape
        return batch, queries, v.shape[1], heads, width, v.shape[3]
