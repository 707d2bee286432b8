"""SGD, Adam and AdamW, with PyTorch's defaults. Their arithmetic is ops, so that backends fuse it."""

from collections.abc import Iterable
from typing import Any

from glassgrad import ops
from glassgrad.errors import UserError
from glassgrad.optim.optimizer import Group, Optimizer
from glassgrad.parameter import Parameter
from glassgrad.tensors import Tensor


class SGD(Optimizer):
    """Gradient descent, with optional momentum."""

    moments = ("velocity",)

    def __init__(
        self, params: Iterable[Any], lr: float = 1e-3, momentum: float = 0.0, weight_decay: float = 0.0
    ) -> None:
        super().__init__(params, lr=lr, momentum=momentum, weight_decay=weight_decay)

    def update(self, parameter: Parameter, grad: Tensor, scale: Tensor, group: Group) -> None:
        momentum, velocity = group["momentum"], self.state[parameter]["velocity"]
        settings = {"momentum": momentum, "weight_decay": group["weight_decay"]}
        previous = velocity if momentum else grad  # without momentum, the velocity takes no memory
        value, moved = ops.sgd_update(parameter, grad, previous, scale, group.lr, self.finite, **settings)
        parameter.assign(value)
        if momentum:
            velocity.assign(moved)


class Adam(Optimizer):
    """Adam. Weight decay is added to the gradient."""

    moments = ("mean", "square")
    decoupled = False

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float | None = None,
    ) -> None:
        if not all(0 <= beta < 1 for beta in betas):
            raise UserError(f"betas must be at least 0 and below 1, not {betas}")
        decay = 0.01 * self.decoupled if weight_decay is None else weight_decay
        super().__init__(params, lr=lr, betas=tuple(betas), eps=eps, weight_decay=decay)

    def update(self, parameter: Parameter, grad: Tensor, scale: Tensor, group: Group) -> None:
        states = [parameter, *self.state[parameter].values()]
        settings = {name: group[name] for name in ("betas", "eps", "weight_decay")}
        values = ops.adam_update(
            *states, grad, scale, group.lr, self.finite, decoupled=self.decoupled, **settings
        )
        for state, value in zip(states, values):
            state.assign(value)


class AdamW(Adam):
    """Adam whose weight decay, 0.01 by default, shrinks the weights directly."""

    decoupled = True
