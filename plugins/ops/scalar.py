"""Functions of one number."""

import math
from typing import Any

import numpy as np

from glassgrad import Example, Op, Tensor, where
from glassgrad.backend import Array
from glassgrad.examples import positive
from glassgrad.op import Pointwise

ANYWHERE = [Example((3, 19)), Example(np.linspace(-12.1, 12.3, 50))]
POSITIVE = [Example(positive(3, 19)), Example(np.geomspace(0.1, 1e6, 50))]


class Function(Pointwise, register=False):
    """A function that the array namespace has under the same name."""

    kinds = "f"
    examples = ANYWHERE

    def reference(self, xp: Any, x: Array) -> Array:
        return getattr(xp, self.name)(x)


class Exp(Function):
    """`e ** x`."""

    def backward(self, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        return grad * out


class Log(Function):
    """The natural logarithm."""

    examples = POSITIVE

    def backward(self, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        return grad / x


class Sqrt(Function):
    """The square root."""

    examples = POSITIVE

    def backward(self, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        return grad / (2 * out)


class Sin(Function):
    """The sine."""

    def backward(self, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        return grad * x.cos()


class Cos(Function):
    """The cosine."""

    def backward(self, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        return -grad * x.sin()


class Tanh(Function):
    """The hyperbolic tangent."""

    def backward(self, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        return grad * (1 - out * out)


class Erf(Function):
    """The error function."""

    def backward(self, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        return grad * (2 / math.sqrt(math.pi)) * (-x * x).exp()


class Floor(Function):
    """Round down. The gradient is zero."""

    def backward(self, grad: Tensor, out: Tensor, x: Tensor) -> None:
        return None


class Rsqrt(Op):
    """`1 / sqrt(x)`."""

    examples = POSITIVE

    def forward(self, x: Tensor) -> Tensor:
        return 1 / x.sqrt()

    def backward(self, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        return -0.5 * grad * out**3


class Sign(Op):
    """-1, 0 or 1. The gradient is zero."""

    examples = ANYWHERE

    def forward(self, x: Tensor) -> Tensor:
        return (x > 0).to(x.dtype) - (x < 0).to(x.dtype)

    def backward(self, grad: Tensor, out: Tensor, x: Tensor) -> None:
        return None


class Abs(Op):
    """`|x|`."""

    examples = ANYWHERE

    def forward(self, x: Tensor) -> Tensor:
        return where(x <= 0, 0 - x, x)  # unlike `-x`, this gives +0 for either zero

    def backward(self, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        return grad * x.sign()
