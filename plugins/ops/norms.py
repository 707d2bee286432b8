"""Normalisation over the last dimension."""

from typing import Any

from glassgrad import Example, Op, Tensor, require


def _row_mean(x: Tensor) -> Tensor:
    return x.mean(-1, keepdim=True)


def _check(x: Tensor, *parameters: Tensor) -> None:
    require(all(p.shape == x.shape[-1:] for p in parameters), "the weights must match the last dimension")


class LayerNorm(Op):
    """`(x - mean) / sqrt(variance + eps) * weight + bias`. The bias is optional."""

    eps: float = 1e-5
    saved = 2
    examples = [Example((2, 3, 19), (19,), (19,)), Example((300, 130), (130,), eps=0.1)]

    def forward(self, x: Tensor, weight: Tensor, *bias: Tensor) -> Any:
        _check(x, weight, *bias)
        mean = _row_mean(x)
        scale = (_row_mean((x - mean).square()) + self.eps).rsqrt()
        return sum(bias, (x - mean) * scale * weight), mean, scale

    def backward(self, grad: Tensor, out: Any, x: Tensor, weight: Tensor, *bias: Tensor) -> Any:
        _, mean, scale = out
        normal, d_normal = (x - mean) * scale, grad * weight
        # Moving x also moves the mean and the variance, which takes those two components out.
        dx = scale * (d_normal - _row_mean(d_normal) - normal * _row_mean(d_normal * normal))
        return dx, grad * normal, grad


class RmsNorm(Op):
    """`x / sqrt(mean(x²) + eps) * weight`."""

    eps: float = 1e-6
    saved = 1
    examples = [Example((2, 3, 19), (19,)), Example((4, 32), (32,), eps=0.1)]

    def forward(self, x: Tensor, weight: Tensor) -> Any:
        _check(x, weight)
        scale = (_row_mean(x.square()) + self.eps).rsqrt()
        return x * scale * weight, scale

    def backward(self, grad: Tensor, out: Any, x: Tensor, weight: Tensor) -> Any:
        _, scale = out
        normal, d_normal = x * scale, grad * weight
        return scale * (d_normal - normal * _row_mean(d_normal * normal)), grad * normal
