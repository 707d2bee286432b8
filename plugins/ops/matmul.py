"""Matrix products."""

from typing import Any

from glassgrad import Example, Op, Tensor, require
from glassgrad.action import apply
from glassgrad.backend import Array
from glassgrad.op import Primitive, Spec, broadcast
from glassgrad.operands import as_tensors


def _rows(x: Tensor) -> Tensor:
    """All leading dimensions as one."""
    return x.flatten(0, -2) if x.ndim > 1 else x.unsqueeze(0)


class Matmul(Primitive):
    """`a @ b`. Leading dimensions are a batch and broadcast; a vector is one row or one column."""

    examples = [
        Example((7, 5), (5, 19)),
        Example((2, 1, 3, 4), (5, 4, 2)),
        Example((2, 3, 4), (4, 5)),
        Example((4,), (2, 4, 3)),
        Example((4,), (4,)),
        Example((75, 300), (300, 131)),
        Example((3, 0), (0, 2)),
    ]

    def __call__(self, *inputs: Any) -> Tensor:
        a, b = as_tensors(inputs)
        if b.ndim == 1 and a.shape[-1:] == b.shape:
            return self(a, b.unsqueeze(1)).squeeze(-1)
        if a.ndim == 1 and b.shape[-2:-1] == a.shape:
            return self(a.unsqueeze(0), b).squeeze(-2)
        return apply(self, [a, b])

    def infer(self, a: Tensor, b: Tensor) -> Spec:
        require(a.ndim >= 2 <= b.ndim and a.shape[-1] == b.shape[-2], "the inner dimensions must be equal")
        require(a.dtype == b.dtype and a.dtype.kind == "f", "both must be floats of one dtype")
        return (*broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]), a.dtype

    def reference(self, xp: Any, a: Array, b: Array) -> Array:
        return xp.matmul(a, b)

    def backward(self, grad: Tensor, out: Tensor, a: Tensor, b: Tensor) -> Any:
        if b.ndim == 2:  # one product over the whole batch, instead of a sum of many
            return grad @ b.mT, _rows(a).mT @ _rows(grad)
        return grad @ b.mT, a.mT @ grad


class Linear(Op):
    """`x @ weight.T + bias`. The bias is optional."""

    examples = [
        Example((2, 3, 5), (19, 5), (19,)),
        Example((5,), (4, 5)),
        Example((2, 70), (33, 70)),
        Example((8, 270), (7, 270)),
    ]

    def forward(self, x: Tensor, weight: Tensor, *bias: Tensor) -> Tensor:
        require(weight.ndim == 2 and x.shape[-1:] == weight.shape[1:], "the last dimensions must be equal")
        require(all(b.shape == weight.shape[:1] for b in bias), "the bias needs one value for each output")
        return sum(bias, x @ weight.mT)

    def backward(self, grad: Tensor, out: Tensor, x: Tensor, weight: Tensor, *bias: Tensor) -> Any:
        # The bias comes first: its sum then joins the loop that makes `grad`, before a product ends it.
        d_bias = [grad.sum(range(grad.ndim - 1)) for _ in bias]
        return grad @ weight, _rows(grad).mT @ _rows(x), *d_bias
