"""Arithmetic. Inputs broadcast, and the engine sums a gradient back to its input's shape."""

from typing import Any

import numpy as np

from glassgrad import Example, Tensor, where
from glassgrad.backend import Array
from glassgrad.examples import integers, positive
from glassgrad.op import Pointwise

Pair = tuple[Tensor | None, Tensor | None]
BROADCASTS = [Example((3, 5), (3, 5)), Example((2, 1, 19), (4, 1)), Example((), (7,))]
WHOLE_NUMBERS = Example(np.array([7, -7, 7, -7, 0, 6]), np.array([2, 2, -2, -2, 3, -3]))


class Add(Pointwise):
    """`a + b`."""

    examples = [*BROADCASTS, WHOLE_NUMBERS]
    free_backward = True

    def reference(self, xp: Any, a: Array, b: Array) -> Array:
        return a + b

    def backward(self, grad: Tensor, out: Tensor, a: Tensor, b: Tensor) -> Pair:
        return grad, grad


class Sub(Pointwise):
    """`a - b`."""

    examples = [*BROADCASTS, WHOLE_NUMBERS]

    def reference(self, xp: Any, a: Array, b: Array) -> Array:
        return a - b

    def backward(self, grad: Tensor, out: Tensor, a: Tensor, b: Tensor) -> Pair:
        return grad, -grad


class Mul(Pointwise):
    """`a * b`."""

    examples = [*BROADCASTS, WHOLE_NUMBERS, Example((3, 5), integers(5, below=4))]

    def reference(self, xp: Any, a: Array, b: Array) -> Array:
        return a * b

    def backward(self, grad: Tensor, out: Tensor, a: Tensor, b: Tensor) -> Pair:
        return grad * b, grad * a


class Div(Pointwise):
    """`a / b`."""

    kinds = "f"
    examples = [Example((3, 5), positive(5)), WHOLE_NUMBERS]

    def reference(self, xp: Any, a: Array, b: Array) -> Array:
        return a / b

    def backward(self, grad: Tensor, out: Tensor, a: Tensor, b: Tensor) -> Pair:
        return grad / b, -grad * out / b


class FloorDivide(Pointwise):
    """`a // b`, rounded down as in Python. For integers, dividing by zero gives zero."""

    examples = [WHOLE_NUMBERS, Example((3, 5), positive(5))]

    def reference(self, xp: Any, a: Array, b: Array) -> Array:
        return xp.floor_divide(a, b)

    def backward(self, grad: Tensor, out: Tensor, a: Tensor, b: Tensor) -> Pair:
        return None, None


class Remainder(Pointwise):
    """`a % b`, with the sign of `b` as in Python."""

    examples = FloorDivide.examples

    def reference(self, xp: Any, a: Array, b: Array) -> Array:
        return xp.remainder(a, b)

    def backward(self, grad: Tensor, out: Tensor, a: Tensor, b: Tensor) -> Pair:
        return grad, -grad * (a // b)


class Neg(Pointwise):
    """`-x`."""

    examples = [Example((3, 5)), Example(integers(4, below=9))]

    def reference(self, xp: Any, x: Array) -> Array:
        return -x

    def backward(self, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        return -grad


class Pow(Pointwise):
    """`a ** b`, as floats."""

    kinds = "f"
    examples = [Example(positive(3, 5), (5,))]

    def reference(self, xp: Any, a: Array, b: Array) -> Array:
        return xp.power(a, b)

    def backward(self, grad: Tensor, out: Tensor, a: Tensor, b: Tensor) -> Pair:
        # Both formulas are 0 * inf at a = 0, where the limits are 0.
        return where(b == 0, 0, grad * b * a ** (b - 1)), where(a == 0, 0, grad * out * a.log())


def _to_the_winner(grad: Tensor, a_wins: Tensor, tie: Tensor) -> Pair:
    to_a = where(tie, grad / 2, where(a_wins, grad, 0))
    return to_a, grad - to_a


class Maximum(Pointwise):
    """The greater of two. A NaN wins; a tie shares the gradient."""

    examples = [*BROADCASTS, WHOLE_NUMBERS]

    def reference(self, xp: Any, a: Array, b: Array) -> Array:
        return xp.maximum(a, b)

    def backward(self, grad: Tensor, out: Tensor, a: Tensor, b: Tensor) -> Pair:
        return _to_the_winner(grad, a > b, a == b)


class Minimum(Pointwise):
    """The lesser of two. A NaN wins; a tie shares the gradient."""

    examples = Maximum.examples

    def reference(self, xp: Any, a: Array, b: Array) -> Array:
        return xp.minimum(a, b)

    def backward(self, grad: Tensor, out: Tensor, a: Tensor, b: Tensor) -> Pair:
        return _to_the_winner(grad, a < b, a == b)
