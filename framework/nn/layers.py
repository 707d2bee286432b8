"""The ordinary layers, initialised as PyTorch's are."""

import math
from collections.abc import Sequence
from typing import Any

from glassgrad import ops, registry
from glassgrad.errors import UserError
from glassgrad.functions.dimensions import sizes
from glassgrad.module import Module
from glassgrad.nn import functional, init
from glassgrad.operands import as_tensors
from glassgrad.parameter import Parameter
from glassgrad.tensors import Tensor


class Linear(Module):
    """`x @ weight.T + bias`, with `weight [out_features, in_features]`."""

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        self.in_features, self.out_features = in_features, out_features
        self.weight: Parameter = Parameter.zeros((out_features, in_features))
        self.bias: Parameter | None = Parameter.zeros((out_features,)) if bias else None
        bound = 1 / math.sqrt(in_features or 1)
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight, self.bias)


class Embedding(Module):
    """A learned vector for each id."""

    def __init__(self, num_embeddings: int, embedding_dim: int) -> None:
        self.weight: Parameter = Parameter.zeros((num_embeddings, embedding_dim))
        init.normal_(self.weight)

    def forward(self, ids: Any) -> Tensor:
        return functional.embedding(ids, self.weight)


class LayerNorm(Module):
    """Layer normalisation over the last dimension."""

    def __init__(self, width: int | Sequence[int], eps: float = 1e-5, *, bias: bool = True) -> None:
        self.eps = eps
        self.weight: Parameter = Parameter.zeros(sizes([width]))
        self.bias: Parameter | None = Parameter.zeros(sizes([width])) if bias else None
        init.ones_(self.weight)

    def forward(self, x: Tensor) -> Tensor:
        return functional.layer_norm(x, self.weight.shape, self.weight, self.bias, self.eps)


class RMSNorm(Module):
    """Layer normalisation without the mean or a bias."""

    def __init__(self, width: int | Sequence[int], eps: float = 1e-6) -> None:
        self.eps = eps
        self.weight: Parameter = Parameter.zeros(sizes([width]))
        init.ones_(self.weight)

    def forward(self, x: Tensor) -> Tensor:
        return functional.rms_norm(x, self.weight.shape, self.weight, self.eps)


class Dropout(Module):
    """Dropout while training, and nothing in `eval` mode."""

    def __init__(self, p: float = 0.5) -> None:
        if not 0 <= p < 1:
            raise UserError(f"dropout must be at least 0 and below 1, not {p}")
        self.p = p

    def forward(self, x: Tensor) -> Tensor:
        return functional.dropout(x, self.p, self.training)


class Activation(Module):
    """Any registered op of one input, by name."""

    def __init__(self, name: str) -> None:
        registry.ops[name]  # a mistyped name fails now, not at the first batch
        self.name = name

    def forward(self, x: Tensor) -> Tensor:
        return getattr(ops, self.name)(x)


class ReLU(Activation):
    """`max(x, 0)`."""

    def __init__(self) -> None:
        super().__init__("relu")


class Tanh(Activation):
    """The hyperbolic tangent."""

    def __init__(self) -> None:
        super().__init__("tanh")


class Sigmoid(Activation):
    """`1 / (1 + exp(-x))`."""

    def __init__(self) -> None:
        super().__init__("sigmoid")


class SiLU(Activation):
    """`x * sigmoid(x)`."""

    def __init__(self) -> None:
        super().__init__("silu")


class Identity(Module):
    """A layer that does nothing."""

    def forward(self, x: Any) -> Any:
        return x


class Flatten(Module):
    """All dimensions but the batch, as one."""

    def forward(self, x: Tensor) -> Tensor:
        return as_tensors([x])[0].flatten(1)


class CrossEntropyLoss(Module):
    """`functional.cross_entropy`, with its keyword options fixed."""

    def __init__(self, **options: Any) -> None:
        self.options = options

    def forward(self, logits: Tensor, target: Any) -> Tensor:
        return functional.cross_entropy(logits, target, **self.options)


class MSELoss(Module):
    """`functional.mse_loss`."""

    def __init__(self, reduction: str = "mean") -> None:
        self.reduction = reduction

    def forward(self, x: Tensor, target: Any) -> Tensor:
        return functional.mse_loss(x, target, self.reduction)


class GELU(Module):
    """GELU: exact, or with `approximate="tanh"`."""

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, x: Tensor) -> Tensor:
        return functional.gelu(x, self.approximate)


class FeedForward(Module):
    """A Transformer's position-wise network. `dropout` is on the hidden values."""

    def __init__(
        self, width: int, hidden: int, activation: str = "relu", dropout: float = 0.0, bias: bool = True
    ) -> None:
        self.up = Linear(width, hidden, bias)
        self.activation = Activation(activation)
        self.dropout = Dropout(dropout)
        self.down = Linear(hidden, width, bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(self.dropout(self.activation(self.up(x))))
