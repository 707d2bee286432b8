"""Layers and losses as functions, with PyTorch's names."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from glassgrad import ops
from glassgrad.context import context, origin, scope
from glassgrad.creation import arange, as_tensors, constant, ones_like, stack, where, zeros_like
from glassgrad.errors import ShapeError, UserError
from glassgrad.indexing import in_range
from glassgrad.nn.quantized import Quantized
from glassgrad.rng import next_mask
from glassgrad.tensors import Tensor

relu, sigmoid, tanh = Tensor.relu, Tensor.sigmoid, Tensor.tanh
softmax, log_softmax = Tensor.softmax, Tensor.log_softmax


def _given(*tensors: Any) -> list[Any]:
    return [x for x in tensors if x is not None]


def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    """GELU: exact, or with `approximate="tanh"` the form that GPT-2 was trained with."""
    if approximate not in ("none", "tanh"):
        raise UserError(f"approximate must be 'none' or 'tanh', not {approximate!r}")
    return ops.gelu_tanh(x) if approximate == "tanh" else ops.gelu(x)


def silu(x: Tensor) -> Tensor:
    """`x * sigmoid(x)`."""
    return ops.silu(x)


def leaky_relu(x: Tensor, negative_slope: float = 0.01) -> Tensor:
    """`x` where it is positive, else `negative_slope * x`."""
    return where(x > 0, x, negative_slope * x)


def one_hot(ids: Tensor, num_classes: int) -> Tensor:
    """A row for each id, with 1 at that position and 0 elsewhere."""
    with scope(backend=ids.backend):
        return (in_range(ids, num_classes).unsqueeze(-1) == arange(num_classes)).long()


def linear(x: Tensor, weight: Tensor | Quantized, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`."""
    if isinstance(weight, Quantized):
        return sum(_given(bias), weight.project(x))
    return ops.linear(x, weight, *_given(bias))


def embedding(ids: Any, weight: Tensor | Quantized) -> Tensor:
    """The rows of `weight` for integer `ids` of any shape."""
    return weight.take(ids) if isinstance(weight, Quantized) else ops.embedding(ids, weight)


def _gain(x: Tensor, normalized_shape: Sequence[int], weight: Tensor | None, caller: str) -> Any:
    if tuple(normalized_shape) != x.shape[-1:]:
        raise ShapeError(
            f"{caller}({x.describe()}) at {origin()}: {list(normalized_shape)} is not the last dimension"
        )
    return constant(1, x.dtype, x.backend).expand(x.shape[-1:]) if weight is None else weight


def layer_norm(
    x: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Bring the last dimension to mean 0 and variance 1, then scale and shift."""
    return ops.layer_norm(x, _gain(x, normalized_shape, weight, "layer_norm"), *_given(bias), eps=eps)


def rms_norm(
    x: Tensor, normalized_shape: Sequence[int], weight: Tensor | None = None, eps: float = 1e-6
) -> Tensor:
    """Bring the last dimension to a mean square of 1, then scale."""
    return ops.rms_norm(x, _gain(x, normalized_shape, weight, "rms_norm"), eps=eps)


def dropout(x: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """Zero each element with probability `p`, and scale the rest to keep the mean."""
    (x,) = as_tensors([x])
    return ops.dropout(x, *next_mask(x.backend), p=p) if training and p else x


class Span(NamedTuple):
    """The keys that each query may see: `start <= key < stop`. Both broadcast to `[batch, queries]`.

    This one form is causal, padded, packed, sliding-window and cached attention.
    """

    start: Any
    stop: Any

    @classmethod
    def causal(cls, length: int, window: int | None = None) -> "Span":
        """Each position sees itself and those before it; with `window`, that many in all."""
        stop = arange(1, length + 1)
        return cls(0 if window is None else stop - window, stop)

    @classmethod
    def lengths(cls, lengths: Any) -> "Span":
        """Every query of row `b` sees that row's first `lengths[b]` keys."""
        return cls(0, as_tensors([lengths])[0].unsqueeze(1))


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    span: Span | None = None,
    dropout: float = 0.0,
    scale: float | None = None,
) -> Tensor:
    """`softmax(q kᵀ * scale) v` on `[batch, positions, heads, width]`. A query with no keys gives zeros."""
    q, k, v = as_tensors([q, k, v])
    draw = next_mask(q.backend) if dropout else ()
    scale = 1 / math.sqrt(q.shape[-1]) if scale is None else scale
    return ops.attention(q, k, v, *(span or Span(0, k.size(1))), *draw, scale=scale, dropout=dropout)


def scaled_dot_product_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """PyTorch's form, on `[..., positions, width]`. It takes any mask, so it holds all the scores.

    `attn_mask` is true where a query may look, or floats to add to the scores.
    """
    scores = q @ k.mT * (1 / math.sqrt(q.shape[-1]) if scale is None else scale)
    if attn_mask is not None:
        _, mask = as_tensors([q, attn_mask])
        scores = where(mask, scores, -math.inf) if mask.dtype.kind == "b" else scores + mask
    if is_causal:
        scores = where(ones_like(scores).tril() > 0, scores, -math.inf)
    return dropout(scores.softmax(-1), dropout_p) @ v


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
    inputs = _given(x, weight, bias)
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
