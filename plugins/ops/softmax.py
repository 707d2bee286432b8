"""Softmax and its relatives. Each subtracts the row's greatest value first, so `exp` cannot overflow."""

import numpy as np

from glassgrad import Example, Op, Tensor, where

ROWS = [Example((3, 19), dim=1), Example((4, 3, 5), dim=0), Example(np.array([[900.0, 899, -900]]), dim=1)]


def _peak(x: Tensor, dims: int | tuple[int, ...]) -> Tensor:
    """The greatest value, or 0 where that is infinite and subtracting it would give NaN."""
    peak = x.amax(dims, keepdim=True)
    return where(peak.isfinite(), peak, 0)


class Softmax(Op):
    """`exp(x) / sum(exp(x))` along `dim`. A row that is all `-inf` gives zeros, not NaN."""

    dim: int = -1
    examples = ROWS

    def forward(self, x: Tensor) -> Tensor:
        weights = (x - _peak(x, self.dim)).exp()
        total = weights.sum(self.dim, keepdim=True)
        return weights * where(total == 0, 0, 1 / total)

    def backward(self, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        return out * (grad - (grad * out).sum(self.dim, keepdim=True))


class LogSoftmax(Op):
    """`x - log(sum(exp(x)))` along `dim`. A row that is all `-inf` stays so."""

    dim: int = -1
    examples = ROWS

    def forward(self, x: Tensor) -> Tensor:
        shifted = x - _peak(x, self.dim)
        total = shifted.exp().sum(self.dim, keepdim=True)
        return shifted - where(total == 0, 0, total.log())

    def backward(self, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        return grad - out.exp() * grad.sum(self.dim, keepdim=True)


class Logsumexp(Op):
    """`log(sum(exp(x)))` over `dims`, which are kept with size 1."""

    dims: tuple[int, ...]
    examples = [Example((3, 19), dims=(1,)), Example((4, 3, 5), dims=(0, 2))]

    def forward(self, x: Tensor) -> Tensor:
        peak = _peak(x, self.dims)
        return peak + (x - peak).exp().sum(self.dims, keepdim=True).log()

    def backward(self, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        return grad * (x - where(out == -np.inf, 0, out)).exp()  # a row of -inf gets zeros, not NaN
