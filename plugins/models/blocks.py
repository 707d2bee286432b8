"""The Transformer block, and the stack of them that is an encoder, a decoder or a language model."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np

import glassgrad as gg
from glassgrad import Tensor, UserError, nn
from glassgrad.plugins.models.options import (
    MOST_WIDTH,
    check_activation,
    check_choice,
    check_positive,
    check_share,
    check_size,
)


@dataclass(frozen=True, kw_only=True)
class BlockConfig:
    """The options that every Transformer here has. docs/models.md says what each means."""

    width: int = 256
    heads: int = 4
    hidden: int | None = None
    activation: str = "relu"
    bias: bool = True
    pre_norm: bool = True
    norm: str = "layer"
    norm_eps: float = 1e-5
    dropout: float = 0.0
    attention_dropout: float | None = None
    embedding_dropout: float | None = None
    label_smoothing: float = 0.0
    init_std: float | None = None
    zero_init: bool = False

    def __post_init__(self) -> None:
        check_size(MOST_WIDTH, width=self.width, heads=self.heads)
        check_size(MOST_WIDTH, hidden=self.hidden_width)
        if self.width % self.heads:
            raise UserError(f"width ({self.width}) must be a multiple of heads ({self.heads})")
        check_activation(self.activation)
        check_choice("layer", "rms", norm=self.norm)
        check_positive(norm_eps=self.norm_eps)
        check_share(
            dropout=self.dropout,
            attention_dropout=self.attention_rate,
            embedding_dropout=self.embedding_rate,
            label_smoothing=self.label_smoothing,
        )
        if self.init_std is not None:
            check_positive(init_std=self.init_std)

    @property
    def head_width(self) -> int:
        """The width of one head."""
        return self.width // self.heads

    @property
    def hidden_width(self) -> int:
        """`hidden`, or four times the width."""
        return 4 * self.width if self.hidden is None else self.hidden

    @property
    def attention_rate(self) -> float:
        """`attention_dropout`, or `dropout`."""
        return self.dropout if self.attention_dropout is None else self.attention_dropout

    @property
    def embedding_rate(self) -> float:
        """`embedding_dropout`, or `dropout`."""
        return self.dropout if self.embedding_dropout is None else self.embedding_dropout


def make_norm(config: BlockConfig) -> nn.Module:
    """The configured kind of norm."""
    if config.norm == "rms":
        return nn.RMSNorm(config.width, eps=config.norm_eps)
    return nn.LayerNorm(config.width, eps=config.norm_eps, bias=config.bias)


class Block(nn.Module):
    """Self-attention, then attention to an encoder's output if `cross`, then a feed-forward layer."""

    def __init__(self, config: BlockConfig, cross: bool) -> None:
        width, heads, rate, bias = config.width, config.heads, config.attention_rate, config.bias
        self.pre_norm = config.pre_norm
        self.dropout = nn.Dropout(config.dropout)
        self.attention_norm = make_norm(config)
        self.attention = nn.MultiheadAttention(width, heads, rate, bias)
        if cross:
            self.cross_norm = make_norm(config)
            self.cross = nn.MultiheadAttention(width, heads, rate, bias, cross=True)
        self.feed_forward_norm = make_norm(config)
        self.feed_forward = nn.FeedForward(width, config.hidden_width, config.activation, bias=bias)

    def forward(
        self,
        x: Tensor,
        span: nn.Span,
        cache: nn.KVCache | None = None,
        rotate: Callable[[Tensor], Tensor] | None = None,
        memory: nn.KeysAndValues | None = None,
        memory_span: nn.Span | None = None,
    ) -> Tensor:
        """[..., width] -> [..., width]. `memory` is packed, so the queries that read it are packed too."""
        x = self.residual(x, self.attention_norm, self.attention, span=span, cache=cache, rotate=rotate)
        if memory is not None:
            packed = x.flatten(0, -2)
            packed = self.residual(packed, self.cross_norm, self.cross, memory=memory, span=memory_span)
            x = packed.reshape(x.shape)
        return self.residual(x, self.feed_forward_norm, self.feed_forward)

    def residual(self, x: Tensor, norm: nn.Module, layer: nn.Module, **inputs: Any) -> Tensor:
        """Add a layer's output to its input, with the norm before the layer or after the sum."""
        if self.pre_norm:
            return x + self.dropout(layer(norm(x), **inputs))
        return norm(x + self.dropout(layer(x, **inputs)))


class Stack(nn.Module):
    """Dropout on the embeddings, the blocks in turn and, after pre-norm blocks, a last norm."""

    def __init__(
        self, config: BlockConfig, depth: int, cross: bool = False, block: type[Block] = Block
    ) -> None:
        self.heads, self.head_width = config.heads, config.head_width
        self.dropout = nn.Dropout(config.embedding_rate)
        self.blocks = nn.ModuleList([block(config, cross) for _ in range(depth)])
        self.norm = make_norm(config) if config.pre_norm else None

    def forward(
        self,
        x: Tensor,
        span: nn.Span,
        caches: Sequence[nn.KVCache] = (),
        rotate: Callable[[Tensor], Tensor] | None = None,
        memories: Sequence[nn.KeysAndValues] = (),
        memory_span: nn.Span | None = None,
    ) -> Tensor:
        """[..., width] -> [..., width]. `caches` and `memories` have an entry for each block, or none."""
        x = self.dropout(x)
        for block, cache, memory in zip_longest(self.blocks, caches, memories):
            x = block(x, span, cache, rotate, memory, memory_span)
        return x if self.norm is None else self.norm(x)

    def caches(self, rows: int, capacity: int) -> tuple[nn.KVCache, ...]:
        """Empty caches for `rows` sequences of up to `capacity` tokens."""
        with gg.use_backend(self.backend):
            return tuple(nn.KVCache.empty(rows, capacity, self.heads, self.head_width) for _ in self.blocks)

    def output_scale(self) -> np.ndarray:
        """How much larger than usual each output tends to be. GPT-2 has a few that are far larger."""
        last: Any = self.norm or self.blocks[-1].feed_forward_norm
        gain = np.abs(last.weight.numpy())
        return np.maximum(gain / max(np.median(gain), 1e-6), 1)

    def set_dropout(self, config: BlockConfig) -> None:
        """Take this config's rates."""
        self.dropout.p = config.embedding_rate
        for block in self.blocks:
            block.dropout.p = config.dropout
        for module in self.modules():
            if isinstance(module, nn.MultiheadAttention):
                module.dropout = config.attention_rate


def initialise(model: nn.Module, config: BlockConfig, depth: int) -> None:
    """Xavier's rule or, given `init_std`, GPT-2's. Biases start at zero."""
    std = config.init_std
    for name, module in model.named_modules():
        if isinstance(module, nn.Embedding):
            nn.init.normal_(module.weight, std=std or config.width**-0.5)
        elif isinstance(module, nn.Linear):
            adds_to_stream = name.endswith((".out", ".down"))
            if adds_to_stream and config.zero_init:  # each block starts as the identity
                nn.init.zeros_(module.weight)
            elif std is None:
                nn.init.xavier_uniform_(module.weight)
            elif adds_to_stream:  # the residual stream sums two of these a block
                nn.init.normal_(module.weight, std=std / math.sqrt(2 * depth))
            else:
                nn.init.normal_(module.weight, std=std)
            if module.bias is not None:
                nn.init.zeros_(module.bias)
