"""Reading quantised weights. `glassgrad.nn.quantized` has the layout."""

from typing import Any

import numpy as np

from glassgrad import Example, Op, Tensor, arange, cat, full_like, int32, ops, require, where
from glassgrad.examples import integers, positive
from glassgrad.nn.quantized import GROUPS, LEAST_PEAK, MOST_STEPS, MOST_UNITS, PANEL
from glassgrad.tensors import Shape


def _stored(bits: int, groups: int) -> Any:
    """Two panels of random weights, for examples."""
    words = groups * GROUPS[bits] * bits // 32
    anything = [integers(2, count, PANEL, below=2**32, dtype=np.int32) for count in (words, groups)]
    return *anything, lambda rng: positive(2, PANEL)(rng) / MOST_UNITS


def _decoded(codes: Tensor, ranges: Tensor, units: Tensor, bits: int) -> Tensor:
    """Rows of weights, from `codes [rows, words]`, `ranges [rows, groups]` and `units [rows]`."""
    top = 2**bits - 1
    fields = (codes.unsqueeze(-1) >> arange(0, 32, bits, dtype=int32)) & top
    scale, offset = (ranges & 0xFFFF) * units[:, None] / top, (ranges >> 16) * units[:, None]
    weights = fields.reshape(*ranges.shape, GROUPS[bits]) * scale.unsqueeze(-1) + offset.unsqueeze(-1)
    return weights.flatten(1)


def rounded_to_16_bits(x: Tensor, size: int) -> Tensor:
    """`x`, filled to whole groups of `size`, with each group in steps of its own greatest value."""
    groups = cat([x, full_like(x[..., :1], 0).expand(*x.shape[:-1], -x.shape[-1] % size)], -1)
    groups = groups.reshape(*x.shape[:-1], groups.shape[-1] // size, size)
    peak = groups.abs().amax(-1, keepdim=True).maximum(LEAST_PEAK)
    return ((groups * (MOST_STEPS / peak) + 0.5).floor() * (peak * (1 / MOST_STEPS))).flatten(-2)


class QuantizedLinear(Op):
    """`x @ weight.T`, for a quantised weight with so many `rows`.

    `x` is rounded to 16 bits, so that a kernel may multiply integers. Outliers need more than 8.
    """

    bits: int
    rows: int
    examples = [
        Example((2, 200), *_stored(8, groups=2), bits=8, rows=19),
        Example((1, 1, 70), *_stored(4, groups=3), bits=4, rows=32),
        Example((3, 5, 600), *_stored(8, groups=5), bits=8, rows=32),
        Example((7, 70), *_stored(4, groups=3), bits=4, rows=19),
    ]

    def forward(self, x: Tensor, codes: Tensor, ranges: Tensor, units: Tensor) -> Tensor:
        panels, groups = -(-self.rows // PANEL), -(-x.shape[-1] // GROUPS[self.bits])
        shapes = (panels, groups * GROUPS[self.bits] * self.bits // 32, PANEL), (panels, groups, PANEL)
        fits = (codes.shape, ranges.shape, units.shape) == (*shapes, (panels, PANEL))
        require(fits and codes.dtype == ranges.dtype == int32, "the quantised weight does not fit the input")
        weight = _decoded(codes.mT.flatten(0, 1), ranges.mT.flatten(0, 1), units.flatten(), self.bits)
        return rounded_to_16_bits(x, GROUPS[self.bits]) @ weight[: self.rows].T


class QuantizedRows(Op):
    """`weight[ids]`, for a quantised weight of some `shape`."""

    bits: int
    shape: Shape
    examples = [Example(integers(2, 3, below=19), *_stored(8, groups=2), bits=8, shape=(19, 200))]

    def forward(self, ids: Tensor, codes: Tensor, ranges: Tensor, units: Tensor) -> Tensor:
        flat = where(ids < self.shape[0], ids, -1).flatten()  # the last panel's filler is out of range too

        def picked(stored: Tensor) -> Tensor:
            count = stored.shape[1]
            first = flat // PANEL * (count * PANEL) + flat % PANEL
            return ops.embedding(first[:, None] + arange(count) * PANEL, stored.flatten())

        rows = _decoded(picked(codes), picked(ranges), ops.embedding(flat, units.flatten()), self.bits)
        return rows[:, : self.shape[1]].reshape(*ids.shape, self.shape[1])
