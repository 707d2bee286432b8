"""Losses as functions, with PyTorch's names. `functional` has them too."""

from typing import Any

import numpy as np

from glassgrad import ops
from glassgrad.context import context, origin
from glassgrad.errors import ShapeError, UserError
from glassgrad.functions.creation import ones_like, stack, where, zeros_like
from glassgrad.nn.quantized import Quantized
from glassgrad.operands import as_tensors
from glassgrad.tensors import Tensor


def _targets(like: Tensor, target: Any, mask: Any, ignore_index: int) -> tuple[Tensor, Tensor]:
    """Each target, safe to look up, and its weight."""
    _, target, weights = as_tensors([like, target, 1 if mask is None else mask])
    weights = weights.to(like.dtype) * (target != ignore_index)
    return where(weights != 0, target, 0), weights


def _reduced(losses: Tensor, weights: Tensor, reduction: str) -> Tensor:
    if reduction not in ("none", "sum", "mean"):
        raise UserError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    if reduction != "mean":
        return losses.sum() if reduction == "sum" else losses
    total = weights.sum()
    return losses.sum() / where(total > 0, total, 1)


def cross_entropy(
    logits: Tensor,
    target: Any,
    *,
    mask: Any = None,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
    ignore_index: int = -100,
) -> Tensor:
    """The loss for `logits [..., classes]` and integer `target [...]`; classes are the last dimension.

    `mask` weighs each target. The mean is over the total weight, and is 0 if that is.
    """
    target, weights = _targets(logits, target, mask, ignore_index)
    return _reduced(ops.cross_entropy(logits, target, weights, smoothing=label_smoothing), weights, reduction)


def linear_cross_entropy(
    x: Tensor,
    weight: Tensor | Quantized,
    target: Any,
    bias: Tensor | None = None,
    mask: Any = None,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
    ignore_index: int = -100,
) -> Tensor:
    """`cross_entropy(linear(x, weight, bias), target)`, summed or averaged, never holding all the logits."""
    if reduction == "none":
        raise UserError("linear_cross_entropy gives a sum or a mean; use cross_entropy for each loss")
    target, weights = _targets(x, target, mask, ignore_index)
    if isinstance(weight, Quantized):
        weight = weight.take(np.arange(weight.shape[0]))  # fewer floats than a batch's logits
    inputs = [x, weight] if bias is None else [x, weight, bias]
    wanted = tuple(context.grad_enabled and tensor.requires_grad for tensor in inputs)
    total = ops.linear_cross_entropy(target, weights, *inputs, smoothing=label_smoothing, wanted=wanted)
    return _reduced(total, weights, reduction)


def nll_loss(
    log_probabilities: Tensor, target: Any, *, reduction: str = "mean", ignore_index: int = -100
) -> Tensor:
    """Minus the log-probability of each target; classes are the last dimension."""
    target, weights = _targets(log_probabilities, target, None, ignore_index)
    if target.shape != log_probabilities.shape[:-1]:
        given = f"{log_probabilities.describe()}, {target.describe()}"
        raise ShapeError(f"nll_loss({given}) at {origin()}: there must be one target for each row")
    picked = log_probabilities.gather(-1, target.unsqueeze(-1)).squeeze(-1)
    return _reduced(where(weights == 0, 0, -picked), weights, reduction)


def _alike(x: Tensor, target: Any, caller: str) -> Tensor:
    """Targets `[n]` would broadcast against outputs `[n, 1]`, and the loss would be silently wrong."""
    _, target = as_tensors([x, target])
    if target.shape != x.shape:
        raise ShapeError(
            f"{caller}({x.describe()}, {target.describe()}) at {origin()}: the shapes must be equal"
        )
    return target


def mse_loss(x: Tensor, target: Any, reduction: str = "mean") -> Tensor:
    """The squared difference."""
    return _reduced((x - _alike(x, target, "mse_loss")).square(), ones_like(x), reduction)


def binary_cross_entropy_with_logits(logits: Tensor, target: Any, *, reduction: str = "mean") -> Tensor:
    """The loss of `sigmoid(logits)` against probabilities, computed without overflow."""
    target = _alike(logits, target, "binary_cross_entropy_with_logits")
    log_total = stack([logits, zeros_like(logits)], -1).logsumexp(-1)
    return _reduced(log_total - logits * target, ones_like(logits), reduction)
