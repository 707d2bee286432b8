"""Multi-head attention, and the cache that lets it decode a token at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

from glassgrad.errors import UserError
from glassgrad.functions.creation import arange, where
from glassgrad.module import Module
from glassgrad.nn import functional
from glassgrad.nn.functional import Span
from glassgrad.nn.layers import Linear
from glassgrad.state import State
from glassgrad.tensors import Tensor


class KeysAndValues(NamedTuple):
    """Both `[batch, positions, heads, head_width]`."""

    keys: Tensor
    values: Tensor


class KVCache(NamedTuple):
    """Keys and values as state of a fixed capacity. Caches of one shape share their plans."""

    keys: State
    values: State

    @classmethod
    def empty(cls, batch: int, capacity: int, heads: int, head_width: int) -> "KVCache":
        """A cache of zeros."""
        return cls(*(State.zeros((batch, capacity, heads, head_width)) for _ in range(2)))

    def write(self, slots: Any, new: KeysAndValues) -> None:
        """Store each token's key and value in its own row, at `slots [batch, tokens]`."""
        batch, capacity = self.keys.shape[:2]
        rows = where((slots >= 0) & (slots < capacity), arange(batch).unsqueeze(1) * capacity + slots, -1)
        rows = rows.expand(new.keys.shape[:2]).flatten()
        for state, tokens in zip(self, new):
            state.assign(state.flatten(0, 1).index_copy(0, rows, tokens.flatten(0, 1)).reshape(state.shape))

    def copy_slots(self, sources: Any, targets: Any) -> None:
        """Copy tokens' entries, all at once, as beam search does. Slots are `row * capacity + position`."""
        for state in self:
            slots = state.flatten(0, 1)
            state.assign(slots.index_copy(0, targets, slots.index_select(0, sources)).reshape(state.shape))


class MultiheadAttention(Module):
    """Self-attention or, with `cross`, attention to another sequence.

    Inputs are `[batch, positions, width]`, or `[tokens, width]` with sentences packed end to end.
    `dropout` is on the attention weights.
    """

    def __init__(
        self, width: int, heads: int, dropout: float = 0.0, bias: bool = True, cross: bool = False
    ) -> None:
        if heads < 1 or width % heads:
            raise UserError(f"{heads} heads do not divide a width of {width}")
        self.heads, self.head_width, self.dropout, self.cross = heads, width // heads, dropout, cross
        if cross:
            self.q, self.kv = Linear(width, width, bias), Linear(width, 2 * width, bias)
        else:
            self.qkv = Linear(width, 3 * width, bias)
        self.out = Linear(width, width, bias)

    def _split_heads(self, x: Tensor, parts: int) -> tuple[Tensor, ...]:
        batch = x.shape[0] if x.ndim == 3 else 1
        return x.reshape(batch, x.shape[-2], parts * self.heads, self.head_width).chunk(parts, dim=2)

    def project_memory(self, memory: Tensor) -> KeysAndValues:
        """The keys and values of the other sequence, to pass as `memory` to many decoding steps."""
        return KeysAndValues(*self._split_heads(self.kv(memory), 2))

    def forward(
        self,
        x: Tensor,
        memory: Tensor | KeysAndValues | None = None,
        span: Span | None = None,
        cache: KVCache | None = None,
        rotate: Callable[[Tensor], Tensor] | None = None,
    ) -> Tensor:
        """`span` says which keys each query sees; by default, all.

        With a `cache`, each token is stored at the last position of its own span, then attends to the cache.
        `rotate` is applied to the queries and keys of self-attention.
        """
        if self.cross != (memory is not None):
            raise UserError("attention takes a `memory` if, and only if, it was made with cross=True")
        if memory is None:
            q, k, v = self._split_heads(self.qkv(x), 3)
            if rotate:
                q, k = rotate(q), rotate(k)
        else:
            (q,) = self._split_heads(self.q(x), 1)
            k, v = self.project_memory(memory) if isinstance(memory, Tensor) else memory
        if cache is not None:
            if span is None:
                raise UserError("attention with a cache needs a `span`, to know where the tokens go")
            cache.write(span.stop - 1, KeysAndValues(k, v))
            k, v = cache
        mixed = functional.attention(q, k, v, span, self.dropout if self.training else 0.0)
        return self.out(mixed.reshape(x.shape))
