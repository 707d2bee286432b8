"""The optimisers' arithmetic. Each gives new values, or the old ones when the gradients are not `finite`."""

from typing import Any

import numpy as np

from glassgrad import Example, Op, Tensor, where
from glassgrad.examples import positive

_CLIP_RATE_FINITE = np.array(0.5), np.array(0.01), np.array(True)


class SgdUpdate(Op):
    """`velocity = momentum * velocity + grad`, and a step against it."""

    momentum: float = 0.0
    weight_decay: float = 0.0
    examples = [Example((3, 19), (3, 19), (3, 19), *_CLIP_RATE_FINITE, momentum=0.9, weight_decay=0.1)]

    def forward(
        self, value: Tensor, grad: Tensor, velocity: Tensor, clip: Tensor, lr: Tensor, finite: Tensor
    ) -> Any:
        moved = self.momentum * velocity + grad * clip + self.weight_decay * value
        return where(finite, value - lr * moved, value), where(finite, moved, velocity)


class AdamUpdate(Op):
    """A step against the gradient's running mean, divided by the root of its running mean square."""

    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0
    decoupled: bool = False
    examples = [
        Example((3, 19), (3, 19), positive(3, 19), np.array(4), (3, 19), *_CLIP_RATE_FINITE, **settings)
        for settings in ({"weight_decay": 0.1}, {"weight_decay": 0.1, "decoupled": True})
    ]

    def forward(
        self, value: Tensor, mean: Tensor, square: Tensor, step: Tensor,
        grad: Tensor, clip: Tensor, lr: Tensor, finite: Tensor,
    ) -> Any:  # fmt: skip
        beta1, beta2 = self.betas
        count = (step + 1).to(value.dtype)
        # Both averages start at zero, so early on they fall short by these factors.
        rate = lr / (1 - beta1**count)
        unbias = (1 - beta2**count).rsqrt()
        shrink = 1 - lr * (self.weight_decay if self.decoupled else 0)
        new_step = step + finite

        grad = grad * clip if self.decoupled else grad * clip + self.weight_decay * value
        new_mean = beta1 * mean + (1 - beta1) * grad
        new_square = beta2 * square + (1 - beta2) * grad * grad
        new_value = value * shrink - rate * new_mean / (new_square.sqrt() * unbias + self.eps)
        pairs = (new_value, value), (new_mean, mean), (new_square, square)
        return *(where(finite, new, old) for new, old in pairs), new_step
