"""From actions to steps: which kernel runs each, with what arguments, on how many threads."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from glassgrad import Plan, UserError
from glassgrad.action import Action
from glassgrad.autodiff import Gradient
from glassgrad.op import Op, Strides
from glassgrad.passes.layout import is_contiguous, stretched
from glassgrad.plugins.backends.attention import AttentionCall
from glassgrad.plugins.backends.copies import loops_of, table_copy, zero_fill
from glassgrad.plugins.backends.cuda.arrays import WIDEST_ACCESS
from glassgrad.plugins.backends.cuda.loops import MOST_BLOCKS, PACK, WARP, launch_loop
from glassgrad.plugins.backends.cuda.products import as_matrix, library_calls
from glassgrad.plugins.backends.cuda.sources import THREADS, written_kernel
from glassgrad.plugins.backends.cuda.steps import Argument, ErrorWords, Launch, RankSum, Scratch, Step, blocks
from glassgrad.plugins.backends.kernels import plugin_kernel
from glassgrad.plugins.ops import hashing, random
from glassgrad.plugins.ops.attention import Attention
from glassgrad.plugins.ranks import world
from glassgrad.tensors import Shape

Steps = Iterator[Step]
TILE = 16  # queries or keys that a warp takes at a time
ATTENTION_WARPS = 4
LONG_CACHE = 64  # keys, beyond which a few queries are worth a whole block
COLUMNS_A_LANE = 4  # in `add_rows`


def lower(plan: Plan, action: Action, precision: str) -> list[Step]:
    """The steps that do an action."""
    plugin = plugin_kernel("cuda", action.op)
    if not (steps := plugin.launches if plugin else KERNELS.get(action.op.name)):
        raise UserError(
            f"backend cuda has no kernel for the primitive {action.op.name}; write it in other ops"
        )
    return list(steps(plan, action, precision)) if any(x.numel() for x in action.outputs) else []


def claims(op: Op) -> bool:
    """Attention has a kernel, and so has its backward when q, k and v all want gradients."""
    if plugin_kernel("cuda", op):
        return True
    if isinstance(op, Gradient):
        return type(op.op) is Attention and all(op.wanted[:3])
    return type(op) is Attention


def dense_inputs(op: Op, layouts: Sequence[tuple[Shape, Strides]]) -> list[int]:
    """The inputs whose strides an op's kernel cannot follow."""

    def follows(place: int, shape: Shape, strides: Strides) -> bool:
        if plugin_kernel("cuda", op):
            return is_contiguous(shape, strides)
        if op.name == "matmul":
            return as_matrix(shape, strides) is not None
        if claims(op):
            return len(shape) < 4 or shape[-1] <= 1 or strides[-1] == 1
        # A table that is to be changed is copied anyway, unless it is dead.
        return KERNELS.get(op.name) is not _rows or place == op.overwrites or is_contiguous(shape, strides)

    return [place for place, layout in enumerate(layouts) if not follows(place, *layout)]


def _loops(plan: Plan, action: Action, precision: str) -> Steps:
    return (launch_loop(plan, loop) for loop in loops_of(plan, action))


def _matmul(plan: Plan, action: Action, precision: str) -> Steps:
    if action.inputs[0].numel():
        yield from library_calls(plan, action, precision)
    else:
        yield launch_loop(plan, zero_fill(action))


def _all_reduce(plan: Plan, action: Action, precision: str) -> Steps:
    yield from (launch_loop(plan, loop) for loop in table_copy(plan, action))
    if world().size > 1:
        yield RankSum(action.outputs[0])


def _rows(plan: Plan, action: Action, precision: str) -> Steps:
    (table, positions, *given), (values,), name = action.inputs, action.outputs, action.op.name
    if given:
        yield from (launch_loop(plan, loop) for loop in table_copy(plan, action))
        table, values = action.outputs[0], given[0]
    if not (count := len(positions)):
        return
    # Rows move in the widest words that every row starts on.
    width = math.prod(table.shape[1:])
    widest = 1 if name == "add_rows" else WIDEST_ACCESS // table.dtype.itemsize
    pack = math.gcd(widest, width, plan.layout(table).offset, plan.layout(values).offset)
    uses = Scratch(2 * 4 * len(table) * (name == "add_rows"))
    args: list[Argument] = [table, values, positions, positions.dtype.itemsize]
    args += [count, width // pack, len(table), ErrorWords(), uses]

    def launch(function: str, grid: tuple[int, int], block: tuple[int, int] = (THREADS, 1)) -> Launch:
        word = f"typedef Pack<{table.dtype}, {pack}> Word;"
        return Launch(
            written_kernel("rows", function, word, COLUMNS_A_LANE=COLUMNS_A_LANE), grid, block, args
        )

    if name == "take_rows":
        yield launch(name, (blocks(count * width // pack, THREADS), 1))
    elif name == "put_rows":
        yield launch(name, (count, 1))
    else:
        yield launch("clear_uses", (blocks(count, THREADS), 1))
        yield launch("find_uses", (blocks(count, THREADS), 1))
        stretches = min(blocks(width, WARP * COLUMNS_A_LANE), MOST_BLOCKS)
        yield launch(name, (count, stretches), (WARP, THREADS // WARP))


def _attention(plan: Plan, action: Action, precision: str) -> Steps:
    op, backward, tensors, log_total, span, draw = call = AttentionCall.of(action)
    batch, queries, keys, heads, width, value_width = call.sizes
    scales = np.array([op.scale, 1 / (1 - op.dropout)], np.float32).view(np.uint32).tolist()
    args: list[Argument] = [batch, heads, queries, keys, *scales, random.drop_below(op.dropout)]
    args += [word for x in draw for word in (x, x.dtype.itemsize)] if op.dropout else [0] * 4
    for x in span:
        args += [x, x.dtype.itemsize, *stretched(x.shape, plan.layout(x).strides, (batch, queries))]
    args += [log_total, Scratch(4 * log_total.numel() * backward)]
    starts = [width, value_width]  # if all are whole packs, so is the start of every row
    for x in tensors:
        strides = stretched(x.shape, plan.layout(x).strides, x.shape)[:3]
        args += [x, *strides]
        starts += [plan.layout(x).offset, *strides]
    args += [0] * 4 * (8 - len(tensors))  # going forward, the fields for gradients are blank
    constants: dict[str, Any] = {
        "PRECISION": precision, "WIDTH": width, "VALUE_WIDTH": value_width, "TILE": TILE,
        "ALIGNED": math.gcd(PACK, *starts) == PACK, "DROPOUT": op.dropout > 0, "RANDOM_BITS": hashing.BITS,
        "STREAM_SPACING": hashing.STREAM_SPACING,
    }  # fmt: skip

    def launch(function: str, positions: int, jobs_a_block: int, warps: int = ATTENTION_WARPS) -> Launch:
        grid = blocks(batch * heads * blocks(positions, TILE), jobs_a_block), 1
        return Launch(written_kernel("attention", function, **constants), grid, (WARP, warps), args)

    if backward:
        sides = ("query_gradients", queries), ("key_gradients", keys)
        yield from (launch(function, count, ATTENTION_WARPS) for function, count in sides if count)
    elif queries <= TILE and keys > LONG_CACHE:
        yield launch("forward<true>", queries, 1, THREADS // WARP)
    else:
        yield launch("forward<false>", queries, ATTENTION_WARPS)


KERNELS: dict[str, Callable[[Plan, Action, str], Steps]] = {
    "fused": _loops,
    "cat": _loops,
    "unslice": _loops,
    "take_rows": _rows,
    "add_rows": _rows,
    "put_rows": _rows,
    "all_reduce": _all_reduce,
    "matmul": _matmul,
    "biased_matmul": _matmul,
    "attention": _attention,
    "attention.backward": _attention,
}
