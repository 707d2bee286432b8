"""Matrix products with too few rows to repay packing `b`, which is read once, where it lies."""

from typing import Any

from glassgrad.plugins.backends.cpu.host import LANES, NARROW_ROWS, TILE_ROWS, TURNED_COLUMNS
from glassgrad.plugins.backends.cpu.kernels.arguments import MatmulArguments as At
from glassgrad.plugins.backends.cpu.kernels.matmul import block_of
from glassgrad.plugins.backends.cpu.kernels.memory import advance, load, pointer, prefetch, share, splat
from glassgrad.plugins.backends.cpu.kernels.tiles import make_tile, make_transposer, pack_transposed
from glassgrad.plugins.backends.cpu.kernels.vectors import float32, fma, fold_add, helper, lane_of

UNPACKED_DEPTH = 64  # rows of `b` at a time, which should stay in L1
AHEAD = 512  # floats: far enough for memory to answer before they are needed


def make_unpacked(width: int) -> Any:
    """Against a `b` whose rows are dense: the general kernel's tiles, with no packing."""
    tile = make_tile(TILE_ROWS, width, padded=False)

    def kernel(args: Any, part: int, scratch: int) -> None:
        a, c, rows, first, columns, b = block_of(args, part, width)
        c_row, depth, a_row, a_step = args[At.columns], args[At.depth], args[At.a_row], args[At.a_step]
        b_step = args[At.b_step]
        rounds = max((depth + UNPACKED_DEPTH - 1) // UNPACKED_DEPTH, 1)
        for turn in range(rounds):
            k0, terms = share(depth, 1, turn, rounds)
            for j in range(0, columns, width):
                right = advance(b, k0 * b_step + first + j)
                for i in range(0, rows, TILE_ROWS):
                    left, corner = advance(a, i * a_row + k0 * a_step), advance(c, i * c_row + j)
                    tile(
                        corner,
                        c_row,
                        left,
                        a_row,
                        a_step,
                        right,
                        b_step,
                        rows - i,
                        columns - j,
                        terms,
                        k0 > 0,
                    )

    return kernel


def make_turned(width: int) -> Any:
    """Against weights `[out, in]`, as `cᵀ = bᵀ aᵀ`: it is the few rows that are packed, not the weights."""
    tile = make_tile(NARROW_ROWS, width, padded=True, streams=True)
    transpose, strip = make_transposer(padded=False), TURNED_COLUMNS

    def kernel(args: Any, part: int, scratch: int) -> None:
        a, c, rows, first, columns, b = block_of(args, part, strip)
        c_row, depth, a_row, b_column = args[At.columns], args[At.depth], args[At.a_row], args[At.b_column]
        turned = pointer(scratch, float32)
        panels, padded_depth = advance(turned, strip * width), (depth // LANES + 1) * LANES
        for i in range(0, rows, width):
            panel = advance(panels, i * padded_depth)
            pack_transposed(panel, width, advance(a, i * a_row), a_row, rows - i, depth)
        for start in range(0, columns, strip):
            count = min(columns - start, strip)
            for i in range(0, rows, width):
                panel = advance(panels, i * padded_depth)
                for j in range(0, count, NARROW_ROWS):
                    corner, left = advance(turned, j * width), advance(b, (first + start + j) * b_column)
                    tile(corner, width, left, b_column, 1, panel, width, count - j, width, depth, False)
                for row in range(i, min(i + width, rows), LANES):
                    for j in range(0, count, LANES):
                        corner = advance(c, row * c_row + start + j)
                        transpose(
                            corner, c_row, advance(turned, j * width + row - i), width, count - j, rows - row
                        )

    return kernel


@helper
def _add_products(sums: Any, x: Any, w: Any) -> Any:
    return fma(x, w[0], sums[0]), fma(x, w[1], sums[1]), fma(x, w[2], sums[2]), fma(x, w[3], sums[3])


@helper
def _next_weights(b: Any, starts: Any, k: int, depth: int) -> Any:
    for start in starts:
        prefetch(b, start + k + AHEAD)
    count = depth - k
    first, second = load(b, starts[0] + k, count), load(b, starts[1] + k, count)
    return first, second, load(b, starts[2] + k, count), load(b, starts[3] + k, count)


@helper
def _write_sums(c: Any, at: int, columns: Any, sums: Any) -> None:
    for stream in range(4):
        c[at + columns[stream]] = lane_of(fold_add(sums[stream]), 0)


def dot_products(args: Any, part: int, scratch: int) -> None:
    """For a few rows against weights `[out, in]`, as in decoding: the weights stream by once.

    They are read as four streams far apart, which keeps more of memory's requests in flight than one.
    Rows go three at a time, so that twelve sums stay in registers.
    """
    a, c, rows, first, columns, b = block_of(args, part, LANES)
    c_row, depth, a_row, b_column = args[At.columns], args[At.depth], args[At.a_row], args[At.b_column]
    b, last, quarter = advance(b, first * b_column), columns - 1, (columns + 3) // 4
    zero = splat(float32(0))
    for j in range(quarter):
        js = j, min(j + quarter, last), min(j + 2 * quarter, last), min(j + 3 * quarter, last)
        starts = js[0] * b_column, js[1] * b_column, js[2] * b_column, js[3] * b_column
        for i in range(0, rows - 1, 3):
            third = min(i + 2, rows - 1)  # two that are left over go as three
            upper = middle = lower = zero, zero, zero, zero
            for k in range(0, depth, LANES):
                w = _next_weights(b, starts, k, depth)
                upper = _add_products(upper, load(a, i * a_row + k, depth - k), w)
                middle = _add_products(middle, load(a, (i + 1) * a_row + k, depth - k), w)
                lower = _add_products(lower, load(a, third * a_row + k, depth - k), w)
            _write_sums(c, i * c_row, js, upper)
            _write_sums(c, (i + 1) * c_row, js, middle)
            _write_sums(c, third * c_row, js, lower)
        if rows % 3 == 1:
            i = rows - 1
            sums = zero, zero, zero, zero
            for k in range(0, depth, LANES):
                sums = _add_products(
                    sums, load(a, i * a_row + k, depth - k), _next_weights(b, starts, k, depth)
                )
            _write_sums(c, i * c_row, js, sums)
