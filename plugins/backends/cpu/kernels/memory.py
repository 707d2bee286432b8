"""Pointers, loads and stores of part of a vector, and which stretch of memory is a thread's share."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from glassgrad.plugins.backends.cpu.host import HAS_MASKS, LANES
from glassgrad.plugins.backends.cpu.kernels.vectors import (
    I32,
    I64,
    Typed,
    Vector,
    bool_,
    call_llvm,
    helper,
    int64,
    lane_of,
    repeat,
    where,
)


@intrinsic
def pointer(_: Any, address: Any, dtype: Any) -> Typed:
    """An address as a pointer to `dtype`."""
    result = types.CPointer(dtype.instance_type)
    return result(int64, dtype), lambda context, builder, signature, values: builder.inttoptr(
        values[0], context.get_value_type(result)
    )


@intrinsic
def advance(_: Any, start: Any, count: Any) -> Typed:
    """A pointer moved on by `count` elements."""
    return start(start, int64), lambda context, builder, signature, values: builder.gep(
        values[0], [values[1]]
    )


def emit_prefetch(builder: Any, start: Any, index: Any) -> None:
    """Ask for the cache line of `start[index]`. The address need not be valid."""
    at = builder.bitcast(builder.gep(start, [index]), cgutils.voidptr_t)
    call_llvm(builder, "prefetch", ir.VoidType(), [at, I32(0), I32(3), I32(1)], at.type)


@intrinsic
def prefetch(_: Any, start: Any, index: Any) -> Typed:
    """`emit_prefetch`, for a kernel to call."""
    return types.void(start, int64), lambda context, builder, signature, values: emit_prefetch(
        builder, *values
    )


def _first(builder: Any, count: Any, lanes: int) -> Any:
    """A mask of the first `count` lanes."""
    limit = builder.trunc(builder.select(builder.icmp_signed("<", count, I64(lanes)), count, I64(lanes)), I32)
    return builder.icmp_signed(
        "<", ir.VectorType(I32, lanes)(list(range(lanes))), repeat(builder, limit, lanes)
    )


def _whole_or_masked(builder: Any, count: Any, lanes: int, whole: Any, masked: Any) -> Any:
    """Emit an access. Without hardware masks, those are slow, and are kept for the end of a row."""
    if count is None or HAS_MASKS:
        return whole() if count is None else masked(_first(builder, count, lanes))
    results = []
    with builder.if_else(builder.icmp_signed(">=", count, I64(lanes)), likely=True) as branches:
        for branch, emit in zip(branches, [whole, lambda: masked(_first(builder, count, lanes))]):
            with branch:
                results.append((emit(), builder.block))
    if results[0][0].type == ir.VoidType():
        return None
    merged = builder.phi(results[0][0].type)
    for result in results:
        merged.add_incoming(*result)
    return merged


def emit_load(builder: Any, start: Any, index: Any, count: Any, lanes: int) -> Any:
    """Load `count` values (`None` for all the lanes); the other lanes are zero."""
    kind = ir.VectorType(start.type.pointee, lanes)
    at = builder.bitcast(builder.gep(start, [index]), kind.as_pointer())

    def masked(mask: Any) -> Any:
        return call_llvm(builder, "masked.load", kind, [at, I32(1), mask, kind(None)], kind, at.type)

    return _whole_or_masked(builder, count, lanes, lambda: builder.load(at, align=1), masked)


def emit_store(builder: Any, start: Any, index: Any, count: Any, value: Any) -> None:
    """Store the first `count` lanes (`None` for all)."""
    at = builder.bitcast(builder.gep(start, [index]), value.type.as_pointer())

    def masked(mask: Any) -> Any:
        return call_llvm(
            builder, "masked.store", ir.VoidType(), [value, at, I32(1), mask], value.type, at.type
        )

    _whole_or_masked(builder, count, value.type.count, lambda: builder.store(value, at, align=1), masked)


@intrinsic
def store(_: Any, start: Any, index: Any, count: Any, x: Vector) -> Typed:
    """Write up to `count` lanes of `x` at `start[index:]`."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        in_memory = ir.VectorType(values[0].type.pointee, x.lanes)
        stored = builder.zext(values[3], in_memory) if x.dtype == bool_ else values[3]
        emit_store(builder, values[0], values[1], values[2], stored)

    return types.void(start, int64, int64, x), lower


class Width:
    """The functions that make vectors of one width."""

    def __init__(self, lanes: int) -> None:
        @intrinsic
        def load(_: Any, start: Any, index: Any, count: Any) -> Typed:
            """Up to `count` values from `start[index:]`, and zeros after them."""

            def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                return _from_memory(
                    builder, start, emit_load(builder, values[0], values[1], values[2], lanes)
                )

            return Vector(start.dtype, lanes)(start, int64, int64), lower

        @intrinsic
        def splat(_: Any, x: Any) -> Typed:
            """One value in every lane."""
            return Vector(x, lanes)(x), lambda context, builder, signature, values: repeat(
                builder, values[0], lanes
            )

        @intrinsic
        def ramp(_: Any) -> Typed:
            """0, 1, 2, ... as int64."""
            vector = Vector(int64, lanes)
            return vector(), lambda *_: vector.llvm(list(range(lanes)))

        @intrinsic
        def first(_: Any, count: Any) -> Typed:
            """A mask of the first `count` lanes."""
            return Vector(bool_, lanes)(int64), lambda context, builder, signature, values: _first(
                builder, values[0], lanes
            )

        self.load, self.splat, self.ramp, self.first = load, splat, ramp, first


_native = Width(LANES)
load, splat, ramp, first = _native.load, _native.splat, _native.ramp, _native.first


def _from_memory(builder: Any, start: Any, loaded: Any) -> Any:
    """A boolean takes a byte in memory, and a bit in a vector."""
    return builder.icmp_unsigned("!=", loaded, loaded.type(None)) if start.dtype == bool_ else loaded


@intrinsic
def load_one(_: Any, start: Any, index: Any) -> Typed:
    """`start[index]` in every lane."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return repeat(
            builder, _from_memory(builder, start, builder.load(builder.gep(values[0], [values[1]]))), LANES
        )

    return Vector(start.dtype, LANES)(start, int64), lower


@helper
def load_strided(start: Any, index: int, stride: int, count: int) -> Any:
    """Up to `count` values that lie `stride` apart."""
    x = load_one(start, index)
    for lane in range(1, LANES):
        x = where(first(lane), x, load_one(start, index + min(lane, count - 1) * stride))
    return x


@helper
def store_strided(start: Any, index: int, stride: int, count: int, x: Any) -> None:
    """Write up to `count` lanes, `stride` apart."""
    for lane in range(min(count, LANES)):
        store(start, index + lane * stride, 1, splat(lane_of(x, lane)))


@helper
def share(size: int, unit: int, part: int, parts: int) -> tuple[int, int]:
    """Where one part of `size` starts, in whole units, and its length."""
    units = (size + unit - 1) // unit
    start = units * part // parts * unit
    return start, min(units * (part + 1) // parts * unit, size) - start


@helper
def rectangle(args: Any, part: int) -> tuple[int, int, int, int]:
    """The rows and columns of a part, for a kernel whose first arguments are their counts and their parts."""
    row, rows = share(args[0], 1, part // args[3], args[2])
    column, columns = share(args[1], 16, part % args[3], args[3])
    return row, row + rows, column, column + columns
