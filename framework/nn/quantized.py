"""A weight matrix in 8 or 4 bits, for inference.

Along each row, a group of weights is `offset + code * span / top`, where `top` is the largest code.
Rows are stored in panels, side by side, so that a kernel works on a panel's outputs as one vector:

    codes   int32 [panels, words, PANEL]   the codes of consecutive columns, lowest bits first
    ranges  int32 [panels, groups, PANEL]  a signed offset above an unsigned span, 16 bits each
    units   float32 [panels, PANEL]        what the row's offsets and spans are counted in
    balance float32 [columns]              the stored matrix is the true one times this
"""

from functools import cache
from typing import Any

import numpy as np

import glassgrad as gg
from glassgrad import ops
from glassgrad.errors import UserError
from glassgrad.functions.creation import cat, where, zeros
from glassgrad.module import Module
from glassgrad.operands import as_tensors, int32
from glassgrad.state import State
from glassgrad.tensors import Tensor

PANEL = 16
GROUPS = {8: 128, 4: 32}  # weights in a group, by bits
MOST_UNITS = 32767
MOST_STEPS, LEAST_PEAK = 32767, 1e-30  # of a group of a product's inputs, which is rounded to 16 bits
AT_ONCE = 2**20  # weights that are encoded together, so that the arena stays small


def _rounded(x: Tensor) -> Tensor:
    return (x + 0.5).floor()


def _encoded(weight: Tensor, balance: Tensor, bits: int) -> Any:
    """The codes, ranges and units of a matrix. Each group's range is fitted by least squares."""
    size, top = GROUPS[bits], 2**bits - 1
    (rows, columns), panels = weight.shape, -(-len(weight) // PANEL)
    weight = weight * balance
    # Repeating the last column fills its group without widening that group's range.
    weight = cat([weight, weight[:, -1:].expand(rows, -columns % size)], 1)
    weight = cat([weight, zeros(-rows % PANEL, weight.shape[1], dtype=weight.dtype)])
    groups = weight.reshape(len(weight), -1, size)

    def nearest(offset: Tensor, span: Tensor) -> Tensor:
        return _rounded((groups - offset) * where(span > 0, top / span, 0)).clamp(0, top)

    offset = groups.amin(-1, keepdim=True)
    span = groups.amax(-1, keepdim=True) - offset
    for _ in range(2):
        codes = nearest(offset, span)
        centre = codes.mean(-1, keepdim=True)
        spread = (codes - centre).square().sum(-1, keepdim=True)
        slope = where(spread > 0, ((codes - centre) * groups).sum(-1, keepdim=True) / spread, 0)
        offset, span = groups.mean(-1, keepdim=True) - slope * centre, slope * top

    units = offset.abs().maximum(span / 2).amax(1, keepdim=True) / MOST_UNITS
    offset, span = (_rounded(where(units > 0, x / units, 0)) for x in (offset, span))
    fields = nearest(offset * units, span * units).reshape(len(weight), -1, 32 // bits).long()
    words = (fields * np.array([2**shift for shift in range(0, 32, bits)])).sum(-1)
    ranges = offset.long() * 2**16 + span.long()
    return *(x.to(int32).reshape(panels, PANEL, -1).mT for x in (words, ranges)), units.reshape(panels, PANEL)


@cache
def _encoder() -> Any:
    return gg.compile(_encoded)


class Quantized(Module):
    """Stands in for a `weight [rows, columns]`: `linear`, `embedding` and the losses take one."""

    def __init__(self, shape: tuple[int, ...], bits: int) -> None:
        if bits not in GROUPS:
            raise UserError(f"weights are quantised to 8 or 4 bits, not {bits}")
        self.shape, self.bits = shape, bits
        panels, groups = -(-shape[0] // PANEL), -(-shape[1] // GROUPS[bits])
        self.codes = State.zeros((panels, groups * GROUPS[bits] * bits // 32, PANEL), int32)
        self.ranges = State.zeros((panels, groups, PANEL), int32)
        self.units = State.zeros((panels, PANEL))
        self.balance = State.zeros(shape[1:])

    @classmethod
    def of(cls, weight: Tensor, bits: int, balance: np.ndarray | None = None) -> "Quantized":
        """Quantise a matrix. Columns with a larger `balance` are kept more exactly than the others."""
        quantized = cls(weight.shape, bits)
        quantized.balance.assign(1.0 if balance is None else balance)
        blocks = weight.detach().split(max(AT_ONCE // weight.shape[1] // PANEL, 1) * PANEL)
        stored = zip(*(_encoder()(block, quantized.balance, bits) for block in blocks))
        for state, values in zip((quantized.codes, quantized.ranges, quantized.units), stored):
            state.assign(cat(values))
        return quantized

    def project(self, x: Tensor) -> Tensor:
        """`x @ weight.T`."""
        stored = self.codes, self.ranges, self.units
        return ops.quantized_linear(x / self.balance, *stored, bits=self.bits, rows=self.shape[0])

    def take(self, ids: Any) -> Tensor:
        """`weight[ids]`."""
        ids = as_tensors([self.codes, ids])[1]
        stored = self.codes, self.ranges, self.units
        return ops.quantized_rows(ids, *stored, bits=self.bits, shape=self.shape) / self.balance
