"""Reductions. Each keeps the reduced dimensions, with size 1."""

import math
from typing import Any

import numpy as np

from glassgrad import Example, Op, Tensor, arange, require, where
from glassgrad.backend import Array
from glassgrad.examples import integers, positive
from glassgrad.op import Reduction, Spec

EVERY_WAY = [Example((3, 4, 19), dims=dims) for dims in [(2,), (0, 1), (0, 1, 2), (1,), (0, 2)]]
EVERY_WAY += [
    Example(positive(300, 130), dims=dims) for dims in [(0,), (0, 1)]
]  # large enough to go in parts


def _count(x: Tensor, dims: tuple[int, ...]) -> int:
    return math.prod(x.shape[dim] for dim in dims)


class Sum(Reduction):
    """The sum over `dims`."""

    examples = [*EVERY_WAY, Example(integers(3, 19, below=9), dims=(1,)), Example((0, 3), dims=(0,))]

    def reference(self, xp: Any, x: Array) -> Array:
        return xp.sum(x, axis=self.dims, keepdims=True)

    def backward(self, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        return grad.expand(x.shape)


class Extreme(Reduction, register=False):
    """The greatest or least. The gradient goes to where it was found, in equal shares."""

    examples = [*EVERY_WAY, Example(integers(3, 19, below=9), dims=(1,))]

    def infer(self, x: Tensor) -> Spec:
        require(_count(x, self.dims) > 0, "there are no elements to choose from")
        return super().infer(x)

    def backward(self, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        found = (x == out).to(x.dtype)
        return grad * found / found.sum(self.dims, keepdim=True)


class Amax(Extreme):
    """The greatest value over `dims`."""

    def reference(self, xp: Any, x: Array) -> Array:
        return xp.max(x, axis=self.dims, keepdims=True)


class Amin(Extreme):
    """The least value over `dims`."""

    def reference(self, xp: Any, x: Array) -> Array:
        return xp.min(x, axis=self.dims, keepdims=True)


class Mean(Op):
    """The sum over `dims`, divided by the count."""

    dims: tuple[int, ...]
    examples = EVERY_WAY[:4]

    def forward(self, x: Tensor) -> Tensor:
        return x.sum(self.dims, keepdim=True) / _count(x, self.dims)

    def backward(self, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        return (grad / _count(x, self.dims)).expand(x.shape)


class Var(Op):
    """`sum((x - mean)²) / (count - correction)`."""

    dims: tuple[int, ...]
    correction: int = 1
    examples = [*EVERY_WAY[:2], Example((3, 4), dims=(1,), correction=0)]

    def freedom(self, x: Tensor) -> int:
        return max(_count(x, self.dims) - self.correction, 0)

    def forward(self, x: Tensor) -> Tensor:
        centred = x - x.mean(self.dims, keepdim=True)
        return centred.square().sum(self.dims, keepdim=True) / self.freedom(x)

    def backward(self, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        return 2 * grad * (x - x.mean(self.dims, keepdim=True)) / self.freedom(x)


class SumOfSquares(Op):
    """`sum(x²)` over everything, as a scalar."""

    examples = [Example((300, 130)), Example(())]

    def forward(self, x: Tensor) -> Tensor:
        return x.square().sum()

    def backward(self, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        return 2 * grad * x


class Argmax(Op):
    """The position of the first greatest value along `dim`. A NaN counts as greatest."""

    dim: int
    examples = [Example((3, 70), dim=1), Example(np.array([[1, 5], [5, 5], [5, 0]]), dim=0)]

    def forward(self, x: Tensor) -> Tensor:
        size = x.shape[self.dim]
        positions = arange(size).reshape(size, *[1] * (x.ndim - self.dim - 1))
        found = (x == x.amax(self.dim, keepdim=True)) | x.isnan()
        return where(found, positions, size).amin(self.dim, keepdim=True)
