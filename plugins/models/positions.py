"""Telling a model where each token is."""

import math
from collections.abc import Callable

import numpy as np

import glassgrad as gg
from glassgrad import Tensor, UserError, nn
from glassgrad.nn import functional as F

MOST_TABLE_ENTRIES = 2**26


def angles(length: int, width: int) -> np.ndarray:
    """`position / 10000 ** (2i / width)`: [length, width / 2]."""
    if length * width > MOST_TABLE_ENTRIES:
        raise UserError(
            f"{length:,} positions of width {width:,} pass the limit of {MOST_TABLE_ENTRIES:,} in all"
        )
    return np.outer(np.arange(length), 10000.0 ** (-np.arange(0, width, 2) / width))


class Sinusoidal(nn.Module):
    """Vaswani et al. 2017: scale embeddings by `sqrt(width)`, and add interleaved sines and cosines."""

    def __init__(self, length: int, width: int) -> None:
        theta = angles(length, width)
        waves = np.stack([np.sin(theta), np.cos(theta)], -1).reshape(length, -1)[:, :width]
        self.table = gg.tensor(waves, gg.float32)

    def forward(self, x: Tensor, positions: Tensor) -> Tensor:
        """[..., width] at [...] -> [..., width]."""
        return x * math.sqrt(x.size(-1)) + F.embedding(positions, self.table)


class Learned(nn.Module):
    """Add a trained vector for each position."""

    def __init__(self, length: int, width: int) -> None:
        self.table = nn.Embedding(length, width)

    def forward(self, x: Tensor, positions: Tensor) -> Tensor:
        """[..., width] at [...] -> [..., width]."""
        return x + self.table(positions)


class Rotary(nn.Module):
    """Su et al. 2021: turn queries and keys by their positions, so that scores depend on distance alone."""

    def __init__(self, length: int, head_width: int) -> None:
        theta = angles(length, head_width)
        self.cos, self.sin = gg.tensor(np.cos(theta), gg.float32), gg.tensor(np.sin(theta), gg.float32)

    def forward(self, positions: Tensor) -> Callable[[Tensor], Tensor]:
        """The rotation of [batch, T, heads, head_width] at [batch, T]. It pairs a head's two halves."""
        cos, sin = (F.embedding(positions, table).unsqueeze(-2) for table in (self.cos, self.sin))

        def rotate(x: Tensor) -> Tensor:
            first, second = x.chunk(2, -1)
            return gg.cat([first * cos - second * sin, second * cos + first * sin], -1)

        return rotate
