"""Matrix products: `c = a @ b`, each part a block of `c`."""

from typing import Any

from glassgrad.plugins.backends.cpu.host import DEPTH, LANES, PACKED_FLOATS, STRIP_FLOATS, TILE_ROWS
from glassgrad.plugins.backends.cpu.kernels.arguments import MatmulArguments as At
from glassgrad.plugins.backends.cpu.kernels.memory import (
    Width,
    advance,
    pointer,
    share,
    store,
)
from glassgrad.plugins.backends.cpu.kernels.tiles import make_tile, pack_transposed
from glassgrad.plugins.backends.cpu.kernels.vectors import float32, helper, int64

# A transposed `a` is gathered into strips. Each serves two tiles, and together they use whole cache lines.
STRIP_ROWS, STRIP_WIDTH = 2 * TILE_ROWS, 16
STRIPS = STRIP_FLOATS // (DEPTH * STRIP_WIDTH)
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
