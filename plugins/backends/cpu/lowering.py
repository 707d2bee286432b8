"""From actions to launches: which kernel runs each, with what arguments, in how many parts."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from glassgrad import Plan, UserError, registry
from glassgrad.action import Action
from glassgrad.autodiff import Gradient
from glassgrad.op import Op, Strides
from glassgrad.passes.layout import is_contiguous, stretched
from glassgrad.plugins.backends.attention import AttentionCall
from glassgrad.plugins.backends.copies import loops_of, table_copy
from glassgrad.plugins.backends.cpu import host, products
from glassgrad.plugins.backends.cpu.launch import Argument, ErrorWords, Launch, parts_for, written_kernel
from glassgrad.plugins.backends.cpu.loops import launch_loop
from glassgrad.plugins.backends.kernels import plugin_kernel
from glassgrad.plugins.ops.random import drop_below
from glassgrad.tensors import Shape

Launches = Iterator[Launch]


def lower(plan: Plan, action: Action, threads: int) -> Launches:
    """The launches that do an action."""
    plugin = plugin_kernel("cpu", action.op)
    if not plugin and action.op.name not in KERNELS:
        raise UserError(
            f"backend cpu has no kernel for the primitive {action.op.name}; write it in other ops"
        )
    if any(x.numel() for x in action.outputs):
        yield from (plugin.launches if plugin else KERNELS[action.op.name])(plan, action, threads)


def claims(op: Op) -> bool:
    """Whether a named op has a kernel. Attention's backward has one when q, k and v all want gradients."""
    if plugin_kernel("cpu", op):
        return True
    if isinstance(op, Gradient):
        return claims(op.op) and op.name in KERNELS and all(op.wanted[:3])
    return op.name in KERNELS and type(op) is registry.ops[op.name]  # not a user's op of the same name


def dense_inputs(op: Op, layouts: list[tuple[Shape, Strides]]) -> list[int]:
    """The inputs whose strides an op's kernel cannot follow."""

    def runs(layout: tuple[Shape, Strides], *dims: int) -> bool:
        shape, strides = layout
        return any(shape[dim] <= 1 or strides[dim] == 1 for dim in dims)

    if plugin_kernel("cpu", op) or op.name == "all_reduce":
        return [place for place, layout in enumerate(layouts) if not is_contiguous(*layout)]
    if op.name == "matmul":
        return [place for place, layout in enumerate(layouts) if not runs(layout, -1, -2)]
    if op.name.startswith("attention"):
        return [place for place, layout in enumerate(layouts) if len(layout[0]) == 4 and not runs(layout, -1)]
    if op.name.endswith("_rows") or op.name == "quantized_linear":
        copied = op.overwrites  # a table that is to be changed is copied anyway, unless it is dead
        return [
            place for place, layout in enumerate(layouts) if place != copied and not is_contiguous(*layout)
        ]
    return []


def _loops(plan: Plan, action: Action, threads: int) -> Launches:
    return (launch_loop(plan, loop, threads) for loop in loops_of(plan, action))


def _rows(plan: Plan, action: Action, threads: int) -> Launches:
    (table, positions, *given), (out,) = action.inputs, action.outputs
    values, verb = given[0] if given else out, action.op.name.removesuffix("_rows")
    if given:
        yield from (launch_loop(plan, loop, threads) for loop in table_copy(plan, action))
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
    yield Launch(written_kernel(f"rows.{verb}"), [*args, ErrorWords(), parts], parts)


def _attention(plan: Plan, action: Action, threads: int) -> Launches:
    op, backward, tensors, log_total, span, draw = call = AttentionCall.of(action)
    batch, queries, keys, heads, width, value_width = call.sizes
    jobs = batch * heads * (1 if backward else math.ceil(queries / host.QUERIES))
    work = batch * heads * max(queries, host.QUERIES) * keys * width / products.MULTIPLIES_PER_UNIT
    parts = parts_for(work, threads, jobs)
    scale, keep_scale = (np.array(x, np.float32) for x in (op.scale, 1 / (1 - op.dropout)))
    args: list[Argument] = [batch, queries, keys, heads, width, value_width, parts]
    args += [scale, keep_scale, drop_below(op.dropout), *(draw or (0, 0)), log_total]
    for x in span:
        args += [x, *stretched(x.shape, plan.layout(x).strides, (batch, queries)), x.dtype.itemsize]
    for x in tensors:
        args += [x, *plan.layout(x).strides[:3]]
    if queries == 1 and not backward and not op.dropout:
        yield Launch(written_kernel("one_query.forward"), args, parts, 4 * heads * keys)
    else:
        scratch = 2 * 4 * host.QUERIES * (keys + max(width, value_width) + host.LANES)
        yield Launch(
            written_kernel("attention.backward" if backward else "attention.forward"), args, parts, scratch
        )


KERNELS: dict[str, Callable[[Plan, Action, int], Launches]] = {
    "fused": _loops,
    "cat": _loops,
    "unslice": _loops,
    "take_rows": _rows,
    "add_rows": _rows,
    "put_rows": _rows,
    "matmul": products.matmul,
    "quantized_linear": products.quantized_linear,
    "attention": _attention,
    "attention.backward": _attention,
}
