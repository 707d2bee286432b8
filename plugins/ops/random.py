"""Random numbers as a hash of a key and each element's position, and dropout on top of them."""

import math
from typing import Any

import numpy as np

from glassgrad import Example, Op, Tensor, arange, float32, require, uint32, where
from glassgrad.plugins.ops.hashing import BITS, scramble
from glassgrad.tensors import Shape

KEY, FIRST_ROW = np.array(2**40 + 12345), np.array(7)


def key_words(key: Tensor) -> tuple[Tensor, Tensor]:
    """Two well-mixed 32-bit words from an int64 key. Keys are consecutive, so they cannot be used raw."""
    low, high = key.to(uint32), (key >> 32).to(uint32)
    first = scramble(low, high, high)
    return first, scramble(high, first, low)


def positions_in(shape: Shape) -> Tensor:
    """Each element's place, counted row by row."""
    return arange(math.prod(shape)).reshape(shape).to(uint32)


def random_bits(key: Tensor, positions: Tensor) -> Tensor:
    """An integer below `2 ** BITS` for each uint32 position."""
    return scramble(positions, *key_words(key)) >> (32 - BITS)


def dropped(x: Tensor, p: float, key: Tensor, positions: Tensor) -> Tensor:
    """Zero where a position's random bits fall below `p`; elsewhere, `x / (1 - p)`."""
    return where(random_bits(key, positions) < drop_below(p), 0, x * (1 / (1 - p)))


def drop_below(p: float) -> int:
    """An element is dropped if its random bits are below this."""
    require(0 <= p < 1, f"the dropout probability must be at least 0 and below 1, not {p}")
    return round(p * 2**BITS)


class Uniform(Op):
    """Uniform floats in [0, 1), for an int64 key."""

    shape: Shape
    examples = [Example(KEY, shape=(3, 19))]

    def forward(self, key: Tensor) -> Tensor:
        return random_bits(key, positions_in(self.shape)).to(float32) * 2.0**-BITS


class Dropout(Op):
    """Zero with probability `p`, else divide by `1 - p`. Backward draws the same mask again from the key.

    `first_row` is where the rows of `x` begin in the whole batch, so a part of it gets that part of the mask.
    """

    p: float
    examples = [Example((2, 3, 19), KEY, FIRST_ROW, p=0.3)]

    def forward(self, x: Tensor, key: Tensor, first_row: Tensor) -> Tensor:
        before = (first_row * math.prod(x.shape[-1:])).to(uint32)
        return dropped(x, self.p, key, positions_in(x.shape) + before)

    def backward(self, grad: Tensor, out: Tensor, x: Tensor, key: Tensor, first_row: Tensor) -> Any:
        return self.forward(grad, key, first_row), None, None
