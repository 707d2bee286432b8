"""Launching matrix products: which kernel, and how to share the work."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from glassgrad import Plan
from glassgrad.action import Action
from glassgrad.nn.quantized import GROUPS, PANEL
from glassgrad.passes.layout import stretched
from glassgrad.plugins.backends.cpu import host
from glassgrad.plugins.backends.cpu.launch import Argument, Launch, parts_for, written_kernel
from glassgrad.plugins.backends.nest import merge_dimensions

MULTIPLIES_PER_UNIT = 32  # that a matmul does in the time of one simple operation on an element
FEW_ROWS = 4  # up to here, packing the weights would cost more than the product
MOST_DOTTED_ROWS = 18  # and up to here, with long rows
MOST_UNPACKED_ROWS = 36
TILED_SCRATCH = 4 * (host.PACKED_FLOATS + 2 * host.STRIP_FLOATS)


def matmul(plan: Plan, action: Action, threads: int) -> Iterator[Launch]:
    """`a @ b`, read through their strides."""
    (a, b), (out,) = action.inputs, action.outputs
    *batch, rows, columns = out.shape
    depth = a.shape[-1]
    *a_batch, a_row, a_step = stretched(a.shape, plan.layout(a).strides, (*batch, rows, depth))
    *b_batch, b_step, b_column = stretched(b.shape, plan.layout(b).strides, (*batch, depth, columns))
    a_step, b_column = a_step if depth > 1 else 1, b_column if columns > 1 else 1
    if not any(b_batch):  # one right matrix for the whole batch: if the rows line up, it is one product
        sizes, (steps,) = merge_dimensions([*batch, rows], [[*a_batch, a_row]])
        if len(sizes) == 1 and 1 in (steps[0], a_step):
            batch, a_batch, b_batch, rows, a_row = [], [], [], sizes[0], steps[0]
    places = np.indices(batch).reshape(len(batch), math.prod(batch)).T
    offsets = np.ascontiguousarray(places @ np.array([a_batch, b_batch], np.int64).T, np.int64)

    # Each dot product ends in a sum across lanes, which only a long one repays.
    if rows <= max(FEW_ROWS, min(depth // 32, MOST_DOTTED_ROWS)) and a_step == 1 and b_step == 1:
        kernel, width = "matmul.dot_products", host.LANES
    else:
        wasteful = -columns % host.WIDE - -columns % host.NARROW > columns / 8
        width = host.NARROW if wasteful else host.WIDE
        maker = "make_unpacked" if rows <= MOST_UNPACKED_ROWS and b_column == 1 else "make_tiled"
        kernel = f"matmul.{maker}({width})"
    grid = _grid(rows, columns, depth, width, len(offsets), threads)
    args: list[Argument] = [a, b, out, rows, columns, depth, a_row, a_step, b_step, b_column, *grid, offsets]
    yield Launch(written_kernel(kernel), args, len(offsets) * math.prod(grid), TILED_SCRATCH)


def quantized_linear(plan: Plan, action: Action, threads: int) -> Iterator[Launch]:
    """`x @ weight.T`, with the weight unpacked in registers."""
    op: Any = action.op
    (x, codes, ranges, units), (out,) = action.inputs, action.outputs
    rows, columns, depth, groups = math.prod(x.shape[:-1]), op.rows, x.shape[-1], ranges.shape[1]
    height = min(1 if rows == 1 else 3 if rows <= 3 else host.TILE_ROWS, host.PANEL_SUMS)
    panels = min(host.PANEL_SUMS // height, 4)
    grid = _grid(rows, columns, depth, panels * PANEL, 1, threads)
    args: list[Argument] = [x, codes, out, rows, columns, depth, depth, 1, 0, 0, *grid]
    args += [np.zeros(2, np.int64), ranges, units, groups]
    rounded = min(rows + height, host.ROUNDED_ROWS) * groups * (2 * GROUPS[op.bits] + 8)
    kernel = written_kernel(f"quantized.make_kernel({op.bits}, {height}, {panels})")
    yield Launch(kernel, args, math.prod(grid), 4 * height * panels * PANEL + rounded)


def _grid(rows: int, columns: int, depth: int, width: int, batch: int, threads: int) -> tuple[int, int]:
    """Cut each product into rows by columns, so that the slowest part is the quickest it can be."""
    work = batch * max(rows, 16) * columns * depth / MULTIPLIES_PER_UNIT
    parts, panels = math.ceil(parts_for(work, threads, threads) / batch), math.ceil(columns / width)

    def time(grid: tuple[int, int]) -> float:
        tiles = math.ceil(rows / host.TILE_ROWS / grid[0])
        packing = 8  # a panel costs about as much as this many rows
        reading = 0.1  # and the left rows, which another core may hold, as much as this many panels
        return (tiles * host.TILE_ROWS + packing) * (math.ceil(panels / grid[1]) + reading)

    most_rows = math.ceil(rows / host.TILE_ROWS)
    return min(((n, min(parts // n, panels)) for n in range(min(parts, most_rows), 0, -1)), key=time)
