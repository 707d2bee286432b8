"""Layers as functions, with PyTorch's names."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from glassgrad import ops
from glassgrad.context import origin, scope
from glassgrad.errors import ShapeError, UserError
from glassgrad.functions.creation import arange, ones_like, where
from glassgrad.functions.indexing import in_range
from glassgrad.nn.losses import (  # noqa: F401
    binary_cross_entropy_with_logits,
    cross_entropy,
    linear_cross_entropy,
    mse_loss,
    nll_loss,
)
from glassgrad.nn.quantized import Quantized
from glassgrad.operands import as_tensors, constant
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
