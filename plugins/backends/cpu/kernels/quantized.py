"""Products with quantised weights, read as they are stored. `glassgrad.nn.quantized` has the layout."""

from typing import Any

from glassgrad.nn.quantized import GROUPS, PANEL
from glassgrad.plugins.backends.cpu.kernels.arguments import MatmulArguments as At
from glassgrad.plugins.backends.cpu.kernels.matmul import block_of
from glassgrad.plugins.backends.cpu.kernels.vectors import (
    Width,
    advance,
    cast,
    float32,
    fma,
    fold_add,
    helper,
    int32,
    lane_of,
    pointer,
    prefetch,
    reinterpret,
    store,
    uint32,
)

_panel = Width(PANEL)
load_panel, splat_panel, ramp_panel = _panel.load, _panel.splat, _panel.ramp
AHEAD = 48 * PANEL  # words: far enough for memory to answer before they are needed


@helper
def _scale_and_offset(args: Any, panel: int, group: int, bits: int) -> Any:
    word = load_panel(pointer(args[At.ranges], int32), (panel * args[At.groups] + group) * PANEL, PANEL)
    unit = load_panel(pointer(args[At.units], float32), panel * PANEL, PANEL)
    return cast(word & 0xFFFF, float32) * (unit * (1 / (2**bits - 1))), cast(word >> 16, float32) * unit


def make_packer(bits: int) -> Any:
    """For `matmul.make_tiled`: fill its panels by decoding."""
    size, fields, mask = GROUPS[bits], 32 // bits, 2**bits - 1

    def for_width(width: int) -> Any:
        @helper
        def pack(
            args: Any, b: Any, out: Any, panel_size: int, k0: int, depth: int, j0: int, columns: int
        ) -> None:
            for j in range(0, columns, PANEL):
                panel, corner = (j0 + j) // PANEL, j // width * panel_size + j % width
                codes = advance(
                    pointer(args[At.b], int32), panel * args[At.groups] * (size // fields) * PANEL
                )
                for group in range(k0 // size, (k0 + depth + size - 1) // size):
                    scale, offset = _scale_and_offset(args, panel, group, bits)
                    for k in range(max(group * size, k0), min(group * size + size, k0 + depth)):
                        prefetch(codes, k // fields * PANEL + AHEAD)
                        code = (load_panel(codes, k // fields * PANEL, PANEL) >> k % fields * bits) & mask
                        store(out, corner + (k - k0) * width, PANEL, fma(cast(code, float32), scale, offset))

        return pack

    return for_width


def make_streaming(bits: int) -> Any:
    """For a few rows, as in decoding. A code is masked where it lies in its word, and never shifted down:
    the input is divided by that power of two beforehand. Scale and offset are applied once for a group.
    """
    size, fields, mask = GROUPS[bits], 32 // bits, 2**bits - 1

    @helper
    def prepare(inputs: Any, sums: Any, a: Any, depth: int, groups: int) -> None:
        shifts = ramp_panel() % fields
        powers = reinterpret(cast(127 - shifts % (fields - 1) * bits, int32) << 23, float32)
        for group in range(groups):
            total = splat_panel(float32(0))
            for k in range(group * size, group * size + size, PANEL):
                x = load_panel(a, k, max(depth - k, 0))
                store(inputs, k, PANEL, x * powers)
                total = total + x
            sums[group] = lane_of(fold_add(total), 0)

    @helper
    def term(word: Any, field: int, x: Any, total: Any) -> Any:
        # The top field holds the sign bit, so that one is shifted after all.
        code = word >> (32 - bits) if field == fields - 1 else word & (mask << field * bits)
        return fma(cast(reinterpret(code, int32), float32), x[field], total)

    def kernel(args: Any, part: int, scratch: int) -> None:
        a, c, rows, first, columns, _ = block_of(args, part, PANEL)
        groups, prepared = args[At.groups], pointer(scratch, float32)
        length = groups * (size + 1)
        for i in range(rows):
            inputs = advance(prepared, i * length)
            prepare(
                inputs, advance(inputs, groups * size), advance(a, i * args[At.a_row]), args[At.depth], groups
            )
        for j in range(0, columns, PANEL):
            panel = (first + j) // PANEL
            codes = advance(pointer(args[At.b], uint32), panel * groups * (size // fields) * PANEL)
            for i in range(rows):
                inputs, total = advance(prepared, i * length), splat_panel(float32(0))
                for group in range(groups):
                    sum0 = sum1 = sum2 = sum3 = splat_panel(float32(0))
                    for number in range(size // fields):
                        at = group * (size // fields) + number
                        prefetch(codes, at * PANEL + AHEAD)
                        word, x = load_panel(codes, at * PANEL, PANEL), advance(inputs, at * fields)
                        for field in range(0, fields, 4):
                            sum0, sum1 = term(word, field, x, sum0), term(word, field + 1, x, sum1)
                            sum2, sum3 = term(word, field + 2, x, sum2), term(word, field + 3, x, sum3)
                    scale, offset = _scale_and_offset(args, panel, group, bits)
                    total = total + fma(
                        (sum0 + sum1) + (sum2 + sum3), scale, offset * inputs[groups * size + group]
                    )
                store(c, i * args[At.columns] + j, columns - j, total)

    return kernel
