"""Products with quantised weights, in integers, read as they are stored. The op has the definition.

A mask leaves two codes of each word as 16-bit halves, which one instruction multiplies by two inputs and
adds up. That is twice the work of a float's multiply-add, and nothing is converted until a group ends.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from glassgrad.nn.quantized import GROUPS, LEAST_PEAK, MOST_STEPS, PANEL
from glassgrad.plugins.backends.cpu.host import IS_X86, ROUNDED_ROWS
from glassgrad.plugins.backends.cpu.kernels.arguments import MatmulArguments as At
from glassgrad.plugins.backends.cpu.kernels.matmul import block_of
from glassgrad.plugins.backends.cpu.kernels.memory import (
    Width,
    advance,
    emit_load,
    emit_prefetch,
    pointer,
    prefetch,
    store,
)
from glassgrad.plugins.backends.cpu.kernels.tiles import row_starts
from glassgrad.plugins.backends.cpu.kernels.vectors import (
    I32,
    I64,
    Typed,
    Vector,
    cast,
    fabs,
    float32,
    floor,
    fma,
    fold_add,
    fold_maximum,
    helper,
    int32,
    int64,
    lane_of,
    maximum,
    repeat,
    shuffler,
)

_panel = Width(PANEL)
load_panel, splat_panel = _panel.load, _panel.splat
AHEAD = 96 * PANEL  # words: far enough for memory to answer before they are needed


def _halves(builder: Any, words: Any) -> Any:
    """Each word as two integers."""
    halves = builder.bitcast(words, ir.VectorType(ir.IntType(16), 2 * PANEL))
    return builder.sext(halves, ir.VectorType(I32, 2 * PANEL))


def _add_pairs(builder: Any, x: Any) -> Any:
    orders = (ir.VectorType(I32, PANEL)(list(range(first, 2 * PANEL, 2))) for first in (0, 1))
    return builder.add(*(builder.shuffle_vector(x, x, order) for order in orders))


def make_group_sums(bits: int, height: int, panels: int) -> Any:
    """A function for one group's sums of codes times inputs: a vector for each row and panel.

    x86 adds each pair of products as it makes them. Arm multiplies into sums of twice the width.
    """
    words, pairs = GROUPS[bits] * bits // 32, 16 // bits
    total_type = ir.VectorType(I32, PANEL if IS_X86 else 2 * PANEL)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        codes, panel_size, valid, inputs = values
        starts = row_starts(builder, codes, panel_size, valid, panels)
        sums = [[cgutils.alloca_once_value(builder, total_type(None)) for _ in starts] for _ in range(height)]
        mask = repeat(builder, I32((2**bits - 1) * 0x10001), PANEL)
        with cgutils.for_range(builder, I64(words)) as loop:
            at = builder.mul(loop.index, I64(PANEL))
            for start in starts:
                emit_prefetch(builder, start, builder.add(at, I64(AHEAD)))
            for pair in range(pairs):
                shift = repeat(builder, I32(pair * bits), PANEL)
                stored = [emit_load(builder, start, at, None, PANEL) for start in starts]
                weights = [_halves(builder, builder.and_(builder.lshr(x, shift), mask)) for x in stored]
                for number, row in enumerate(sums):
                    place = builder.add(
                        builder.mul(loop.index, I64(pairs)), I64(number * words * pairs + pair)
                    )
                    both = _halves(
                        builder, repeat(builder, builder.load(builder.gep(inputs, [place])), PANEL)
                    )
                    for weight, total in zip(weights, row):
                        products = builder.mul(weight, both)
                        products = _add_pairs(builder, products) if IS_X86 else products
                        builder.store(builder.add(builder.load(total), products), total)
        totals = [builder.load(total) for row in sums for total in row]
        totals = totals if IS_X86 else [_add_pairs(builder, total) for total in totals]
        return context.make_tuple(builder, signature.return_type, totals)

    @intrinsic
    def group_sums(_: Any, codes: Any, panel_size: Any, valid: Any, inputs: Any) -> Typed:
        return types.UniTuple(Vector(int32, PANEL), height * panels)(codes, int64, int64, inputs), lower

    return group_sums


def make_rounding(bits: int) -> Any:
    """A function that rounds one group of inputs to 16 bits. It returns their step and their sum."""
    size, fields = GROUPS[bits], 32 // bits
    # The codes that a mask leaves together are half a word apart, so their inputs are put side by side.
    paired = shuffler(
        [lane // fields * fields + lane % fields // 2 + lane % 2 * fields // 2 for lane in range(PANEL)]
    )

    @helper
    def round_group(target: Any, x: Any, count: int) -> Any:
        peak, total = splat_panel(float32(LEAST_PEAK)), splat_panel(float32(0))
        for k in range(0, size, PANEL):
            peak = maximum(peak, fabs(load_panel(x, k, max(count - k, 0))))
        peak = fold_maximum(peak)
        for k in range(0, size, PANEL):
            steps = floor(load_panel(x, k, max(count - k, 0)) * (MOST_STEPS / peak) + 0.5)
            store(target, k, PANEL, cast(paired(cast(steps, int32)), types.int16))
            total = total + steps
        step = peak * (1 / MOST_STEPS)
        return lane_of(step, 0), lane_of(fold_add(total) * step, 0)

    return round_group


def make_kernel(bits: int, height: int, panels: int) -> Any:
    """The product, by tiles of `height` rows and so many panels."""
    size, width, top = GROUPS[bits], panels * PANEL, 2**bits - 1
    group_size = size * bits // 32 * PANEL  # in words of codes
    record = height * (size // 2 + 2)  # in words: a tile's inputs for one group, then their steps and sums
    group_sums, round_group = make_group_sums(bits, height, panels), make_rounding(bits)

    @helper
    def prepare(records: int, a: Any, rows: int, depth: int, groups: int) -> None:
        for row in range((rows + height - 1) // height * height):
            for group in range(groups):
                at = records + 4 * (row // height * groups + group) * record
                x = advance(a, min(row, rows - 1) * depth + group * size)
                target, notes = advance(pointer(at, types.int16), row % height * size), pointer(at, float32)
                place = height * size // 2 + 2 * (row % height)
                notes[place], notes[place + 1] = round_group(target, x, depth - group * size)

    @helper
    def tile(args: Any, totals: Any, records: int, panel: int, last_panel: int) -> None:
        groups = args[At.groups]
        for at in range(0, height * width, PANEL):
            store(totals, at, PANEL, splat_panel(float32(0)))
        for group in range(groups):
            inputs = records + 4 * group * record
            codes = advance(pointer(args[At.b], int32), (panel * groups + group) * group_size)
            sums = group_sums(codes, groups * group_size, last_panel + 1, pointer(inputs, int32))
            notes = advance(pointer(inputs, float32), height * size // 2)
            for j in range(panels):
                place = ((panel + min(j, last_panel)) * groups + group) * PANEL
                prefetch(pointer(args[At.ranges], int32), place + AHEAD // 4)
                word = load_panel(pointer(args[At.ranges], int32), place, PANEL)
                scale, offset = cast(word & 0xFFFF, float32) * (1 / top), cast(word >> 16, float32)
                for i in range(height):
                    total = fma(offset, notes[2 * i + 1], load_panel(totals, i * width + j * PANEL, PANEL))
                    total = fma(cast(sums[i * panels + j], float32), scale * notes[2 * i], total)
                    store(totals, i * width + j * PANEL, PANEL, total)

    def kernel(args: Any, part: int, scratch: int) -> None:
        a, c, rows, first, columns, _ = block_of(args, part, width)
        depth, groups, c_row = args[At.depth], args[At.groups], args[At.columns]
        totals, records = pointer(scratch, float32), scratch + 4 * height * width
        for row in range(0, rows, ROUNDED_ROWS):
            count = min(rows - row, ROUNDED_ROWS)
            prepare(records, advance(a, row * depth), count, depth, groups)
            for column in range(0, columns, width):
                left = min(columns - column, width)
                for start in range(0, count, height):
                    inputs = records + 4 * (start // height) * groups * record
                    tile(args, totals, inputs, (first + column) // PANEL, (left - 1) // PANEL)
                    for j in range(0, left, PANEL):
                        units = load_panel(pointer(args[At.units], float32), first + column + j, PANEL)
                        for i in range(min(count - start, height)):
                            total = load_panel(totals, i * width + j, PANEL) * units
                            store(c, (row + start + i) * c_row + column + j, left - j, total)

    return kernel
