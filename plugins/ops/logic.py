"""Comparisons, bits, choosing between values, and changing dtype."""

from typing import Any

import numpy as np

from glassgrad import Example, Tensor, boolean, require, where
from glassgrad.action import apply
from glassgrad.backend import Array
from glassgrad.examples import booleans, integers
from glassgrad.op import Pointwise
from glassgrad.operands import as_tensors, host_array, promoted


class Comparison(Pointwise, register=False):
    """An op that gives booleans, and so has no gradient."""

    kinds = "biuf"
    examples = [Example((3, 5), (5,)), Example(integers(40, below=3), integers(40, below=3))]

    def dtype_of(self, *inputs: Tensor) -> np.dtype:
        return boolean


class Eq(Comparison):
    """`a == b`."""

    def reference(self, xp: Any, a: Array, b: Array) -> Array:
        return a == b


class Ne(Comparison):
    """`a != b`."""

    def reference(self, xp: Any, a: Array, b: Array) -> Array:
        return a != b


class Lt(Comparison):
    """`a < b`."""

    def reference(self, xp: Any, a: Array, b: Array) -> Array:
        return a < b


class Le(Comparison):
    """`a <= b`."""

    def reference(self, xp: Any, a: Array, b: Array) -> Array:
        return a <= b


class Bitwise(Pointwise, register=False):
    """An op on booleans, or on the bits of integers."""

    kinds = "biu"
    examples = [Example(booleans(3, 7), booleans(7)), Example(integers(9, below=99), integers(9, below=99))]


class BitwiseAnd(Bitwise):
    """`a & b`."""

    def reference(self, xp: Any, a: Array, b: Array) -> Array:
        return a & b


class BitwiseOr(Bitwise):
    """`a | b`."""

    def reference(self, xp: Any, a: Array, b: Array) -> Array:
        return a | b


class BitwiseXor(Bitwise):
    """`a ^ b`."""

    def reference(self, xp: Any, a: Array, b: Array) -> Array:
        return a ^ b


class BitwiseNot(Bitwise):
    """`~x`."""

    examples = [Example(booleans(3, 7)), Example(integers(9, below=99))]

    def reference(self, xp: Any, x: Array) -> Array:
        return ~x


class ShiftRight(Pointwise):
    """`a >> b`."""

    kinds = "iu"
    examples = [Example(np.array([-99, 99, 2**40, -5, 5]), np.array([2, 2, 33, 70, 70]))]

    def reference(self, xp: Any, a: Array, b: Array) -> Array:
        return a >> b


class Where(Pointwise):
    """`a` where `condition` is true, else `b`."""

    kinds = "biuf"
    examples = [Example(booleans(3, 19), (3, 19), (19,)), Example(booleans(4, 1), (), (4, 5))]

    def __call__(self, *inputs: Any) -> Tensor:
        condition, a, b = inputs
        a, b = promoted([a, b], beside=[condition])
        return apply(self, as_tensors([condition, a, b]))

    def dtype_of(self, *inputs: Tensor) -> np.dtype:
        require(inputs[0].dtype == boolean, "the condition must be boolean")
        return inputs[1].dtype

    def reference(self, xp: Any, condition: Array, a: Array, b: Array) -> Array:
        return xp.where(condition, a, b)

    def backward(self, grad: Tensor, out: Tensor, condition: Tensor, a: Tensor, b: Tensor) -> Any:
        return None, where(condition, grad, 0), where(condition, 0, grad)


class Cast(Pointwise):
    """A copy in another dtype. Floats become integers by dropping the fraction."""

    dtype: np.dtype
    kinds = "biuf"
    examples = [
        Example((3, 5), dtype=np.dtype(np.int32)),
        Example(integers(9, below=3), dtype=boolean),
        Example(booleans(9), dtype=np.dtype(np.float32)),
    ]

    def dtype_of(self, *inputs: Tensor) -> np.dtype:
        return host_array(0, self.dtype, inputs[0].backend).dtype

    def reference(self, xp: Any, x: Array) -> Array:
        return x.astype(self.dtype)

    def backward(self, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        return grad
