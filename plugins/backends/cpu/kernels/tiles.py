"""The two blocks that matmul and attention are built from: a register tile, and a transposing copy.

Both are unrolled here, in Python, as they are emitted, so that their values stay in registers.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from glassgrad.plugins.backends.cpu.host import LANES
from glassgrad.plugins.backends.cpu.kernels.memory import advance, emit_load, emit_prefetch, emit_store
from glassgrad.plugins.backends.cpu.kernels.vectors import I32, I64, Typed, call_llvm, helper, int64, repeat


def row_starts(builder: Any, start: Any, stride: Any, valid: Any, count: int) -> list[Any]:
    """Pointers to `count` rows. Those past the `valid` ones repeat the last, so reading them is safe."""
    last = builder.sub(valid, I64(1))
    rows = [builder.select(builder.icmp_signed("<", I64(row), last), I64(row), last) for row in range(count)]
    return [builder.gep(start, [builder.mul(row, stride)]) for row in rows]


def make_tile(height: int, width: int, padded: bool, streams: bool = False) -> Any:
    """A function for `c[:rows, :columns] (+)= a[:rows, :depth] @ b[:depth, :columns]`.

    It does up to `height` rows and `width` columns. Each step loads one row of `b` and multiplies it by
    one number from each row of `a`. If `b` is `padded`, its rows can be read whole. If `a` `streams`
    from memory, the rows that follow these are asked for on the way.
    """
    vector = ir.VectorType(ir.FloatType(), LANES)
    chunks = range(0, width, LANES)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        c, c_row, a, a_row, a_step, b, b_step, rows, columns, depth, accumulate = values
        left = [builder.sub(columns, I64(chunk)) for chunk in chunks]
        sums = [[cgutils.alloca_once_value(builder, vector(None)) for _ in chunks] for _ in range(height)]
        a_rows = row_starts(builder, a, a_row, rows, height)
        with cgutils.for_range(builder, depth) as loop:
            b_row = builder.gep(b, [builder.mul(loop.index, b_step)])
            if streams:
                emit_prefetch(builder, a, builder.mul(builder.add(a_row, loop.index), I64(height)))
            rights = [
                emit_load(builder, b_row, I64(at), None if padded else n, LANES)
                for at, n in zip(chunks, left)
            ]
            for start, row in zip(a_rows, sums):
                factor = repeat(
                    builder, builder.load(builder.gep(start, [builder.mul(loop.index, a_step)])), LANES
                )
                for right, total in zip(rights, row):
                    terms = [factor, right, builder.load(total)]
                    builder.store(call_llvm(builder, "fmuladd", vector, terms, vector), total)

        def write(counts: list[Any], adds: bool) -> None:
            for number, row in enumerate(sums):
                with builder.if_then(builder.icmp_signed("<", I64(number), rows), likely=True):
                    start = builder.gep(c, [builder.mul(I64(number), c_row)])
                    for at, count, total in zip(chunks, counts, row):
                        value = builder.load(total)
                        if adds:
                            value = builder.fadd(value, emit_load(builder, start, I64(at), count, LANES))
                        emit_store(builder, start, I64(at), count, value)

        with builder.if_else(accumulate) as branches:
            for branch, adds in zip(branches, [True, False]):
                with branch:
                    write(left, adds)

    @intrinsic
    def tile(
        _: Any, c: Any, c_row: Any, a: Any, a_row: Any, a_step: Any, b: Any, b_step: Any,
        rows: Any, columns: Any, depth: Any, accumulate: Any,
    ) -> Typed:  # fmt: skip
        return types.void(c, int64, a, int64, int64, b, int64, int64, int64, int64, types.boolean), lower

    return tile


def make_transposer(padded: bool) -> Any:
    """A function for `target[k, i] = source[i, k]`, for up to LANES `rows` and `columns` of the source.

    Interleaving halves log2(LANES) times does that. If the target is `padded`, a whole square is written.
    """

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        target, target_row, source, source_row, rows, columns = values
        starts = row_starts(builder, source, source_row, rows, LANES)
        block = [emit_load(builder, start, I64(0), columns, LANES) for start in starts]
        half = LANES // 2
        low = [lane // 2 + LANES * (lane % 2) for lane in range(LANES)]
        orders = [ir.VectorType(I32, LANES)([lane + shift for lane in low]) for shift in (0, half)]
        for _ in range(half.bit_length()):
            block = [
                builder.shuffle_vector(a, b, order) for a, b in zip(block, block[half:]) for order in orders
            ]
        for number, row in enumerate(block):
            count = builder.select(builder.icmp_signed("<", I64(number), columns), rows, I64(0))
            emit_store(builder, target, builder.mul(I64(number), target_row), None if padded else count, row)

    @intrinsic
    def transpose(
        _: Any, target: Any, target_row: Any, source: Any, source_row: Any, rows: Any, columns: Any
    ) -> Typed:
        return types.void(target, int64, source, int64, int64, int64), lower

    return transpose


_transpose = make_transposer(padded=True)


@helper
def pack_transposed(target: Any, width: int, source: Any, source_row: int, rows: int, depth: int) -> None:
    """`target[k, i] = source[i, k]`, into rows of `width`. The target's depth is rounded up to LANES."""
    for i in range(0, width, LANES):
        start = min(i, rows - 1)
        for k in range(0, depth, LANES):
            block = advance(source, start * source_row + k)
            _transpose(advance(target, k * width + i), width, block, source_row, rows - start, depth - k)
