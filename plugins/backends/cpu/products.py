"""Launching matrix products: which kernel, and how to share the work."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from glassgrad import Plan
from glassgrad.action import Action
from glassgrad.nn.quantized import GROUPS, PANEL
from glassgrad.passes.layout import stretched
from glassgrad.plugins.backends.cpu import host
from glassgrad.plugins.backends.cpu.launch import Argument, Launch, parts_for, written_kernel
from glassgrad.plugins.backends.nest import merge_dimensions

MULTIPLIES_PER_UNIT = 32  # that a matmul does in the time of one simple operation on an element
MOST_DOTTED_ROWS, MOST_UNPACKED_ROWS, MOST_TURNED_ROWS = 6, 36, 256  # for the kernels of `thin`
MOST_TURNED_FLOATS = 2**20
TILED_SCRATCH = 4 * (host.PACKED_FLOATS + 2 * host.STRIP_FLOATS)


class Choice(NamedTuple):
    """A kernel, the columns that it takes at a time, and its scratch bytes."""

    kernel: str
    width: int
    scratch: int = 0
    splits_rows: bool = True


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

    choice = _choose(rows, columns, depth, along_both=a_step == b_step == 1, dense_b=b_column == 1)
    grid = _grid(rows, columns, depth, choice, len(offsets), threads)
    args: list[Argument] = [a, b, out, rows, columns, depth, a_row, a_step, b_step, b_column, *grid, offsets]
    yield Launch(written_kernel(choice.kernel), args, len(offsets) * math.prod(grid), choice.scratch)


def _choose(rows: int, columns: int, depth: int, along_both: bool, dense_b: bool) -> Choice:
    """By shape and layout alone. `along_both` says that each sum's terms are adjacent in `a` and in `b`."""
    if along_both and rows <= MOST_DOTTED_ROWS:
        return Choice("thin.dot_products", host.LANES)
    if along_both and rows <= min(
        MOST_TURNED_ROWS, depth // 2, columns // 2, MOST_TURNED_FLOATS // max(depth, 1)
    ):
        # The rows lie along a tile's width. One vector is slower than two, unless the second would be empty.
        has_empty_half = rows < 2 * host.NARROW and -rows % host.NARROW >= host.LANES
        width = host.LANES if has_empty_half else host.NARROW
        floats = (rows + width) * (depth + host.LANES) + host.TURNED_COLUMNS * width
        return Choice(f"thin.make_turned({width})", host.TURNED_COLUMNS, 4 * floats, splits_rows=False)
    wasteful = -columns % host.WIDE - -columns % host.NARROW > columns / 8
    width = host.NARROW if wasteful else host.WIDE
    if dense_b and rows <= MOST_UNPACKED_ROWS:
        return Choice(f"thin.make_unpacked({width})", width)
    return Choice(f"matmul.make_tiled({width})", width, TILED_SCRATCH)


def quantized_linear(plan: Plan, action: Action, threads: int) -> Iterator[Launch]:
    """`x @ weight.T`, with the weight unpacked in registers."""
    op: Any = action.op
    (x, codes, ranges, units), (out,) = action.inputs, action.outputs
    rows, columns, depth, groups = math.prod(x.shape[:-1]), op.rows, x.shape[-1], ranges.shape[1]
    # A few rows wait for memory, which serves one long stream best: so their tile has one panel.
    height = min([count for count in (1, 3, 5) if count >= rows] + [host.QUANTIZED_ROWS])
    panels = host.PANEL_SUMS // height if height == host.QUANTIZED_ROWS else 1
    rounded = min(rows + height, host.ROUNDED_ROWS) * groups * (2 * GROUPS[op.bits] + 8)
    kernel, width = f"quantized.make_kernel({op.bits}, {height}, {panels})", panels * PANEL
    choice = Choice(kernel, width, 4 * height * width + rounded, splits_rows=False)
    # Threads that share rows each round all of them, so many rows are better divided.
    grid = (threads, 1) if rows >= 64 * threads else _grid(rows, columns, depth, choice, 1, threads)
    args: list[Argument] = [x, codes, out, rows, columns, depth, depth, 1, 0, 0, *grid]
    args += [np.zeros(2, np.int64), ranges, units, groups]
    yield Launch(written_kernel(choice.kernel), args, math.prod(grid), choice.scratch)


def _grid(rows: int, columns: int, depth: int, choice: Choice, batch: int, threads: int) -> tuple[int, int]:
    """Cut each product into rows by columns, so that the slowest part is the quickest it can be."""
    work = batch * max(rows, 16) * columns * depth / MULTIPLIES_PER_UNIT
    parts, panels = math.ceil(parts_for(work, threads, threads) / batch), math.ceil(columns / choice.width)

    def time(grid: tuple[int, int]) -> float:
        tiles = math.ceil(rows / host.TILE_ROWS / grid[0])
        packing = 8  # a panel costs about as much as this many rows
        reading = 0.1  # and the left rows, which another core may hold, as much as this many panels
        return (tiles * host.TILE_ROWS + packing) * (math.ceil(panels / grid[1]) + reading)

    most_rows = math.ceil(rows / host.TILE_ROWS) if choice.splits_rows else 1
    return min(((n, min(parts // n, panels)) for n in range(min(parts, most_rows), 0, -1)), key=time)
