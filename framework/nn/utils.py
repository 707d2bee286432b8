"""Gradient clipping, under the name that PyTorch gives it."""

from collections.abc import Iterable, Sequence

from glassgrad import ops
from glassgrad.errors import UserError
from glassgrad.functions.creation import stack
from glassgrad.operands import constant, tensor
from glassgrad.parameter import Parameter
from glassgrad.tensors import Tensor


def total_norm(tensors: Sequence[Tensor]) -> Tensor:
    """The length of all the elements, taken as one vector."""
    return stack([ops.sum_of_squares(x) for x in tensors]).sum().sqrt() if tensors else tensor(0.0)


def clip_limit(max_norm: float | Tensor, like: Tensor) -> Tensor:
    """The norm to clip to, as a tensor."""
    if isinstance(max_norm, Tensor):
        return max_norm
    if not max_norm >= 0:
        raise UserError(f"the norm to clip to must not be negative, but is {max_norm}")
    return constant(max_norm, like.dtype, like.backend)


def clip_factor(norm: Tensor, max_norm: Tensor) -> Tensor:
    """What to multiply gradients by so that their norm is at most `max_norm`."""
    return (max_norm / (norm + 1e-6)).minimum(1.0)


def clip_grad_norm_(parameters: Parameter | Iterable[Parameter], max_norm: float) -> Tensor:
    """Shrink the gradients to a total norm of `max_norm`, and return the norm that they had.

    `optimizer.step(max_norm=...)` makes the same update without rewriting the gradients.
    """
    parameters = [parameters] if isinstance(parameters, Parameter) else parameters
    grads = {parameter: grad for parameter in parameters if (grad := parameter.grad) is not None}
    norm = total_norm(list(grads.values()))
    factor = clip_factor(norm, clip_limit(max_norm, norm))
    for parameter, grad in grads.items():
        parameter.grad = grad * factor
    return norm
