"""From actions to launches: which kernel runs each, with what arguments, in how many parts."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from glassgrad import Plan, Tensor, UserError
from glassgrad.action import Action
from glassgrad.autodiff import Gradient
from glassgrad.creation import constant
from glassgrad.op import Op, Strides
from glassgrad.passes.fuse import Loop
from glassgrad.passes.layout import Layout, copy_of, is_contiguous, stretched
from glassgrad.plugins.backends.cpu import host
from glassgrad.plugins.backends.cpu.launch import Argument, ErrorWords, Launch, parts_for, written_kernel
from glassgrad.plugins.backends.cpu.loops import launch_loop
from glassgrad.plugins.backends.nest import merge_dimensions
from glassgrad.plugins.ops.random import drop_below
from glassgrad.plugins.ops.views import Slice, pieces
from glassgrad.tensors import Shape

Launches = Iterator[Launch]
MULTIPLIES_PER_UNIT = 32  # that a matmul does in the time of one simple operation on an element
FEW_ROWS = 4  # up to here, packing the weights would cost more than the product


def lower(plan: Plan, action: Action, threads: int) -> Launches:
    """The launches that do an action."""
    if action.op.name not in KERNELS:
        raise UserError(
            f"backend cpu has no kernel for the primitive {action.op.name}; write it in other ops"
        )
    if any(x.numel() for x in action.outputs):
        yield from KERNELS[action.op.name](plan, action, threads)


def claims(op: Op) -> bool:
    """Whether a named op has a kernel. Attention's backward has one when q, k and v all want gradients."""
    return op.name in KERNELS and (not isinstance(op, Gradient) or all(op.wanted[:3]))


def dense_inputs(op: Op, layouts: list[tuple[Shape, Strides]]) -> list[int]:
    """The inputs whose strides an op's kernel cannot follow."""

    def runs(layout: tuple[Shape, Strides], *dims: int) -> bool:
        shape, strides = layout
        return any(shape[dim] <= 1 or strides[dim] == 1 for dim in dims)

    if op.name == "matmul":
        return [place for place, layout in enumerate(layouts) if not runs(layout, -1, -2)]
    if op.name.startswith("attention"):
        return [place for place, layout in enumerate(layouts) if len(layout[0]) == 4 and not runs(layout, -1)]
    if op.name.endswith("_rows"):
        copied = op.overwrites  # a table that is to be changed is copied anyway, unless it is dead
        return [
            place for place, layout in enumerate(layouts) if place != copied and not is_contiguous(*layout)
        ]
    return []


def _copy(plan: Plan, action: Action, source: Tensor, target: Tensor, threads: int) -> Launch:
    member = copy_of(source, action.origin)
    member.outputs = [target]
    return launch_loop(plan, Loop(target.shape, [member], [source], [target]), threads)


def _window(plan: Plan, x: Tensor, ranges: tuple[range, ...]) -> Tensor:
    """A slice of `x` to write into."""
    buffer, start, strides = plan.layout(x)
    window = Tensor(*Slice(ranges).infer(x), x.backend)
    offset, strides = Slice(ranges).restride(x.shape, strides)
    plan.layouts[window] = Layout(buffer, start + offset, strides)
    return window


def _cat(plan: Plan, action: Action, threads: int) -> Launches:
    (out,), dim = action.outputs, vars(action.op)["dim"]
    for x, ranges in zip(action.inputs, pieces(out.shape, dim, tuple(x.shape[dim] for x in action.inputs))):
        if x.numel():
            yield _copy(plan, action, x, _window(plan, out, ranges), threads)


def _unslice(plan: Plan, action: Action, threads: int) -> Launches:
    (x,), (out,) = action.inputs, action.outputs
    yield _copy(plan, action, constant(0, x.dtype, x.backend), out, threads)
    if x.numel():
        yield _copy(plan, action, x, _window(plan, out, vars(action.op)["ranges"]), threads)


def _rows(plan: Plan, action: Action, threads: int) -> Launches:
    (table, positions, *given), (out,) = action.inputs, action.outputs
    values, verb = given[0] if given else out, action.op.name.removesuffix("_rows")
    if given:
        if plan.places.get(plan.buffer(table)) != plan.places[out]:
            yield _copy(plan, action, table, out, threads)
        table = out
    width = math.prod(table.shape[1:]) * table.dtype.itemsize
    parts = parts_for(values.numel() / 2, threads, threads)
    args: list[Argument] = [
        table,
        positions,
        positions.dtype.itemsize,
        values,
        len(positions),
        width,
        len(table),
    ]
    yield Launch(written_kernel("rows", verb), [*args, ErrorWords(), parts], parts)


def _matmul(plan: Plan, action: Action, threads: int) -> Launches:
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

    if rows <= FEW_ROWS and a_step == 1 and b_step == 1:
        kernel, width = "dot_products", host.LANES
    else:
        wasteful = -columns % host.WIDE - -columns % host.NARROW > columns / 8
        width = host.NARROW if wasteful else host.WIDE
        kernel = f"make_tiled({width})"
    work = max(rows, 16) * columns * depth / MULTIPLIES_PER_UNIT
    parts = -(-parts_for(work * len(offsets), threads, threads) // len(offsets))
    row_parts, column_parts = _grid(parts, rows, -(-columns // width))
    args: list[Argument] = [a, b, out, rows, columns, depth, a_row, a_step, b_step, b_column]
    scratch = 4 * (host.PACKED_FLOATS + 16 * host.DEPTH)
    parts = len(offsets) * row_parts * column_parts
    yield Launch(written_kernel("matmul", kernel), [*args, row_parts, column_parts, offsets], parts, scratch)


def _grid(parts: int, rows: int, panels: int) -> tuple[int, int]:
    """Cut a product into rows by columns, so that the slowest part is the quickest it can be."""

    def time(grid: tuple[int, int]) -> float:
        tiles = math.ceil(rows / host.TILE_ROWS / grid[0])
        packing = 8  # a panel costs about as much as this many rows
        reading = 0.1  # and the left rows, which another core may hold, as much as this many panels
        return (tiles * host.TILE_ROWS + packing) * (math.ceil(panels / grid[1]) + reading)

    most_rows = math.ceil(rows / host.TILE_ROWS)
    return min(((n, min(parts // n, panels)) for n in range(min(parts, most_rows), 0, -1)), key=time)


def _attention(plan: Plan, action: Action, threads: int) -> Launches:
    op: Any = action.op
    if backward := isinstance(op, Gradient):
        op, (grad, out, log_total, q, k, v, start, stop, *key) = op.op, action.inputs
        tensors = [q, k, v, out, grad, *action.outputs]
    else:
        (q, k, v, start, stop, *key), (out, log_total) = action.inputs, action.outputs
        tensors = [q, k, v, out]
    (batch, queries, heads, width), (_, keys, _, value_width) = q.shape, v.shape
    jobs = batch * heads * (1 if backward else math.ceil(queries / host.QUERIES))
    work = batch * heads * max(queries, host.QUERIES) * keys * width / MULTIPLIES_PER_UNIT
    parts = parts_for(work, threads, jobs)
    scale, keep_scale = (np.array(x, np.float32) for x in (op.scale, 1 / (1 - op.dropout)))
    args: list[Argument] = [batch, queries, keys, heads, width, value_width, parts]
    args += [scale, keep_scale, drop_below(op.dropout), key[0] if key else 0, log_total]
    for x in (start, stop):
        args += [x, *stretched(x.shape, plan.layout(x).strides, (batch, queries)), x.dtype.itemsize]
    for x in tensors:
        args += [x, *plan.layout(x).strides[:3]]
    scratch = 2 * 4 * host.QUERIES * (keys + max(width, value_width) + host.LANES)
    yield Launch(written_kernel("attention", "backward" if backward else "forward"), args, parts, scratch)


KERNELS: dict[str, Callable[[Plan, Action, int], Launches]] = {
    "fused": lambda plan, action, threads: iter([launch_loop(plan, vars(action.op)["loop"], threads)]),
    "cat": _cat,
    "unslice": _unslice,
    "take_rows": _rows,
    "add_rows": _rows,
    "put_rows": _rows,
    "matmul": _matmul,
    "attention": _attention,
    "attention.backward": _attention,
}
