"""Muon (Jordan et al. 2024): momentum, with each matrix's step made orthogonal."""

import math
from collections.abc import Iterable
from typing import Any

from glassgrad.functions.creation import where
from glassgrad.optim.optimizer import Group
from glassgrad.optim.rules import AdamW
from glassgrad.parameter import Parameter
from glassgrad.tensors import Tensor

QUINTIC = 3.4445, -4.7750, 2.0315  # steep at 0, so five rounds bring every singular value near 1
ADAM_RMS = 0.2  # of a typical Adam step. Scaling to it lets both share a learning rate (Liu et al. 2025)


def orthogonalised(x: Tensor, rounds: int = 5) -> Tensor:
    """Nearly `U Vᵀ`, where `x = U S Vᵀ`, by the Newton-Schulz iteration."""
    a, b, c = QUINTIC
    tall = x.shape[0] > x.shape[1]
    x = x / (x.square().sum().sqrt() + 1e-7)
    for _ in range(rounds):
        gram = x.T @ x if tall else x @ x.T
        polynomial = b * gram + c * (gram @ gram)
        x = a * x + (x @ polynomial if tall else polynomial @ x)
    return x


class Muon(AdamW):
    """Muon for matrices; AdamW for other parameters, and for groups with `"muon": False`.

    Put embeddings and the output layer in such a group.
    """

    def __init__(self, params: Iterable[Any], lr: float = 1e-3, momentum: float = 0.95, **adamw: Any) -> None:
        super().__init__(params, lr, **adamw)
        for group in self.param_groups:
            group.setdefault("muon", True)
            group.setdefault("momentum", momentum)

    def update(self, parameter: Parameter, grad: Tensor, scale: Tensor, group: Group) -> None:
        if parameter.ndim != 2 or not group["muon"]:
            super().update(parameter, grad, scale, group)
            return
        grad, momentum, velocity = grad * scale, group["momentum"], self.state[parameter]["mean"]
        moved = momentum * velocity + grad
        direction = orthogonalised(momentum * moved + grad)  # Nesterov's look ahead
        rate = group.lr * (ADAM_RMS * math.sqrt(max(parameter.shape)))
        value = parameter * (1 - group.lr * group["weight_decay"]) - rate * direction
        velocity.assign(where(self.finite, moved, velocity))
        parameter.assign(where(self.finite, value, parameter))
