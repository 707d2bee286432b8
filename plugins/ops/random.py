"""Random numbers as a hash of a key and each element's position, and dropout on top of them."""

import math
from typing import Any

import numpy as np

from glassgrad import Example, Op, Tensor, arange, float32, require, uint32, where
from glassgrad.plugins.ops.hashing import scramble
from glassgrad.tensors import Shape

KEY = np.array(2**40 + 12345)
BITS = 24  # as many as a float32 holds exactly


def key_words(key: Tensor) -> tuple[Tensor, Tensor]:
    """Two well-mixed 32-bit words from an int64 key. Keys are consecutive, so they cannot be used raw."""
    low, high = key.to(uint32), (key >> 32).to(uint32)
    first = scramble(low, high, high)
    return first, scramble(high, first, low)


def random_bits(key: Tensor, shape: Shape) -> Tensor:
    """An integer below `2 ** BITS` for each element."""
    positions = arange(math.prod(shape)).reshape(shape).to(uint32)
    return scramble(positions, *key_words(key)) >> (32 - BITS)


def drop_below(p: float) -> int:
    """An element is dropped if its random bits are below this."""
    require(0 <= p < 1, f"the dropout probability must be at least 0 and below 1, not {p}")
    return round(p * 2**BITS)


class Uniform(Op):
    """Uniform floats in [0, 1), for an int64 key."""

    shape: Shape
    examples = [Example(KEY, shape=(3, 19))]

    def forward(self, key: Tensor) -> Tensor:
        return random_bits(key, self.shape).to(float32) * 2.0**-BITS


class Dropout(Op):
    """Zero with probability `p`, else divide by `1 - p`. Backward draws the same mask again from the key."""

    p: float
    examples = [Example((2, 3, 19), KEY, p=0.3)]

    def forward(self, x: Tensor, key: Tensor) -> Tensor:
        return where(random_bits(key, x.shape) < drop_below(self.p), 0, x * (1 / (1 - self.p)))

    def backward(self, grad: Tensor, out: Tensor, x: Tensor, key: Tensor) -> Any:
        return self.forward(grad, key), None
