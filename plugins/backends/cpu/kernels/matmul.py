"""Matrix products: `c = a @ b`, each part a block of `c`."""

from typing import Any

from glassgrad.plugins.backends.cpu.host import DEPTH, LANES, PACKED_FLOATS, STRIP_FLOATS, TILE_ROWS
from glassgrad.plugins.backends.cpu.kernels.arguments import MatmulArguments as At
from glassgrad.plugins.backends.cpu.kernels.memory import (
    Width,
    advance,
    load,
    pointer,
    prefetch,
    share,
    splat,
    store,
)
from glassgrad.plugins.backends.cpu.kernels.tiles import make_tile, pack_transposed
from glassgrad.plugins.backends.cpu.kernels.vectors import float32, fma, fold_add, helper, int64, lane_of

# A transposed `a` is gathered into strips. Each serves two tiles, and together they use whole cache lines.
STRIP_ROWS, STRIP_WIDTH = 2 * TILE_ROWS, 16
STRIPS = STRIP_FLOATS // (DEPTH * STRIP_WIDTH)
UNPACKED_DEPTH = 64  # rows of `b` at a time, which should stay in L1
AHEAD = 512  # floats: far enough for memory to answer before they are needed
load_strip = Width(STRIP_WIDTH).load


@helper
def block_of(args: Any, part: int, width: int) -> Any:
    """This part's corners of a and c, its rows, its first column and its columns, and its batch's b."""
    rows, columns, column_parts = args[At.rows], args[At.columns], args[At.column_parts]
    batch, offsets = part // (args[At.row_parts] * column_parts), pointer(args[At.batch_offsets], int64)
    row, height = share(rows, TILE_ROWS, part // column_parts % args[At.row_parts], args[At.row_parts])
    column, length = share(columns, width, part % column_parts, column_parts)
    a = advance(pointer(args[At.a], float32), offsets[2 * batch] + row * args[At.a_row])
    c = advance(pointer(args[At.c], float32), (batch * rows + row) * columns + column)
    return a, c, height, column, length, advance(pointer(args[At.b], float32), offsets[2 * batch + 1])


def make_packer(width: int) -> Any:
    """A function that copies `b[:depth, :columns]` into panels of `width` columns."""
    load_panel = Width(width).load

    @helper
    def pack(
        panels: Any, panel_size: int, b: Any, b_step: int, b_column: int, depth: int, columns: int
    ) -> None:
        if b_column == 1:
            for k in range(depth):
                for j in range(0, columns, width):
                    row = load_panel(b, k * b_step + j, columns - j)
                    store(panels, j // width * panel_size + k * width, width, row)
        else:
            for j in range(0, columns, width):
                panel = advance(panels, j // width * panel_size)
                pack_transposed(panel, width, advance(b, j * b_column), b_column, columns - j, depth)

    return pack


@helper
def _gather_strips(strips: Any, a: Any, a_step: int, rows: int, depth: int) -> None:
    for k in range(depth):
        for i in range(0, min(rows, STRIPS * STRIP_ROWS), STRIP_ROWS):
            at = (
                i // STRIP_ROWS * (depth + 1) + k
            ) * STRIP_WIDTH  # the spare line spreads them over the cache
            store(strips, at, STRIP_WIDTH, load_strip(a, k * a_step + i, min(rows - i, STRIP_WIDTH)))


def make_tiled(width: int) -> Any:
    """The general kernel. A block of `b` is packed into panels that stay in cache, and every row meets it."""
    tile, pack = make_tile(TILE_ROWS, width, padded=True), make_packer(width)

    def kernel(args: Any, part: int, scratch: int) -> None:
        a, c, rows, first, columns, b = block_of(args, part, width)
        c_row, depth, a_row, a_step = args[At.columns], args[At.depth], args[At.a_row], args[At.a_step]
        b_step, b_column, panels = args[At.b_step], args[At.b_column], pointer(scratch, float32)
        strips = advance(panels, PACKED_FLOATS)
        rounds = max((depth + DEPTH - 1) // DEPTH, 1)
        panel_size = (depth // LANES // rounds + 1) * LANES * width
        blocks = (columns - 1) // (PACKED_FLOATS // panel_size * width) + 1
        for turn in range(blocks * rounds):
            j0, length = share(columns, width, turn // rounds, blocks)
            k0, terms = share(depth, LANES, turn % rounds, rounds)
            block = advance(b, k0 * b_step + (first + j0) * b_column)
            pack(panels, panel_size, block, b_step, b_column, terms, length)
            for i in range(0, rows, TILE_ROWS):
                left, row, step = advance(a, i * a_row + k0 * a_step), a_row, 1
                if a_step != 1:
                    strip = i // STRIP_ROWS % STRIPS
                    if i % (STRIPS * STRIP_ROWS) == 0:
                        _gather_strips(strips, left, a_step, rows - i, terms)
                    left = advance(strips, strip * (terms + 1) * STRIP_WIDTH + i % STRIP_ROWS)
                    row, step = 1, STRIP_WIDTH
                for j in range(0, length, width):
                    right, corner = advance(panels, j // width * panel_size), advance(c, i * c_row + j0 + j)
                    tile(corner, c_row, left, row, step, right, width, rows - i, length - j, terms, k0 > 0)

    return kernel


def make_unpacked(width: int) -> Any:
    """For too few rows to repay packing, against a `b` whose rows are dense: tiles read it where it lies."""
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
        for i in range(0, rows - 2, 3):
            upper = middle = lower = zero, zero, zero, zero
            for k in range(0, depth, LANES):
                w = _next_weights(b, starts, k, depth)
                upper = _add_products(upper, load(a, i * a_row + k, depth - k), w)
                middle = _add_products(middle, load(a, (i + 1) * a_row + k, depth - k), w)
                lower = _add_products(lower, load(a, (i + 2) * a_row + k, depth - k), w)
            _write_sums(c, i * c_row, js, upper)
            _write_sums(c, (i + 1) * c_row, js, middle)
            _write_sums(c, (i + 2) * c_row, js, lower)
        for i in range(rows - rows % 3, rows):
            sums = zero, zero, zero, zero
            for k in range(0, depth, LANES):
                sums = _add_products(
                    sums, load(a, i * a_row + k, depth - k), _next_weights(b, starts, k, depth)
                )
            _write_sums(c, i * c_row, js, sums)
