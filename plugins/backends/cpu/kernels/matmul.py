"""Matrix products. Arguments: a, b, c; rows, columns, depth; a's and b's strides; the parts; batch offsets."""

from typing import Any

from glassgrad.plugins.backends.cpu.host import DEPTH, LANES, PACKED_FLOATS, TILE_ROWS
from glassgrad.plugins.backends.cpu.kernels.tiles import make_tile, pack_transposed
from glassgrad.plugins.backends.cpu.kernels.vectors import (
    Width,
    advance,
    float32,
    fma,
    fold_add,
    helper,
    int64,
    lane_of,
    load,
    pointer,
    share,
    splat,
    store,
)

STRIP = 2 * TILE_ROWS  # rows of a transposed `a` that are gathered together
STRIP_WIDTH = 16
load_strip = Width(STRIP_WIDTH).load


@helper
def _block(args: Any, part: int, width: int) -> Any:
    """This part's corner of a, b and c, and how many rows and columns it has."""
    rows, columns, row_parts, column_parts = args[3], args[4], args[10], args[11]
    batch, offsets = part // (row_parts * column_parts), pointer(args[12], int64)
    row, height = share(rows, TILE_ROWS, part // column_parts % row_parts, row_parts)
    column, length = share(columns, width, part % column_parts, column_parts)
    a = advance(pointer(args[0], float32), offsets[2 * batch] + row * args[6])
    b = advance(pointer(args[1], float32), offsets[2 * batch + 1] + column * args[9])
    c = advance(pointer(args[2], float32), (batch * rows + row) * columns + column)
    return a, b, c, height, length


def make_tiled(width: int) -> Any:
    """The general kernel. A block of `b` is packed into panels of `width` columns, and every row meets it."""
    tile, load_panel = make_tile(width, padded=True), Width(width).load

    @helper
    def pack(
        packed: Any, panel_size: int, b: Any, b_step: int, b_column: int, depth: int, columns: int
    ) -> None:
        if b_column == 1:
            for k in range(depth):
                for j in range(0, columns, width):
                    store(
                        packed,
                        j // width * panel_size + k * width,
                        width,
                        load_panel(b, k * b_step + j, columns - j),
                    )
        else:
            for j in range(0, columns, width):
                panel = advance(packed, j // width * panel_size)
                pack_transposed(panel, width, advance(b, j * b_column), b_column, columns - j, depth)

    def kernel(args: Any, part: int, scratch: int) -> None:
        a, b, c, rows, columns = _block(args, part, width)
        c_row, depth, a_row, a_step, b_step, b_column = args[4], args[5], args[6], args[7], args[8], args[9]
        strip = pointer(scratch, float32)
        packed = advance(strip, DEPTH * STRIP_WIDTH)
        rounds = max((depth + DEPTH - 1) // DEPTH, 1)
        panel_size = (
            max(share(depth, LANES, rounds - 1, rounds)[1] + 2 * LANES - 1, LANES) // LANES * LANES * width
        )
        blocks = (columns - 1) // (PACKED_FLOATS // panel_size * width) + 1
        for turn in range(blocks * rounds):
            j0, length = share(columns, width, turn // rounds, blocks)
            k0, terms = share(depth, LANES, turn % rounds, rounds)
            pack(packed, panel_size, advance(b, k0 * b_step + j0 * b_column), b_step, b_column, terms, length)
            for i in range(0, rows, TILE_ROWS):
                left, left_row, left_step = advance(a, i * a_row + k0 * a_step), a_row, 1
                if a_step != 1:
                    if i % STRIP == 0:
                        for k in range(terms):
                            store(strip, k * STRIP_WIDTH, STRIP_WIDTH, load_strip(left, k * a_step, rows - i))
                    left, left_row, left_step = advance(strip, i % STRIP), 1, STRIP_WIDTH
                for j in range(0, length, width):
                    panel, corner = advance(packed, j // width * panel_size), advance(c, i * c_row + j0 + j)
                    tile(
                        corner,
                        c_row,
                        left,
                        left_row,
                        left_step,
                        panel,
                        width,
                        rows - i,
                        length - j,
                        terms,
                        k0 > 0,
                    )

    return kernel


def dot_products(args: Any, part: int, scratch: int) -> None:
    """For a few rows against weights `[out, in]`, as in decoding: stream the weights once, four rows at a time."""
    a, b, c, rows, columns = _block(args, part, LANES)
    c_row, depth, a_row, b_column = args[4], args[5], args[6], args[9]
    last = columns - 1
    for j in range(0, columns, 4):
        j1, j2, j3 = min(j + 1, last), min(j + 2, last), min(j + 3, last)
        for i in range(rows):
            sum0 = sum1 = sum2 = sum3 = splat(float32(0))
            for k in range(0, depth, LANES):
                x = load(a, i * a_row + k, depth - k)
                sum0 = fma(x, load(b, j * b_column + k, depth - k), sum0)
                sum1 = fma(x, load(b, j1 * b_column + k, depth - k), sum1)
                sum2 = fma(x, load(b, j2 * b_column + k, depth - k), sum2)
                sum3 = fma(x, load(b, j3 * b_column + k, depth - k), sum3)
            c[i * c_row + j] = lane_of(fold_add(sum0), 0)
            c[i * c_row + j1] = lane_of(fold_add(sum1), 0)
            c[i * c_row + j2] = lane_of(fold_add(sum2), 0)
            c[i * c_row + j3] = lane_of(fold_add(sum3), 0)
