"""Rows by position.

Arguments: table, positions, their item size, values; count, width, table rows; error words, parts.
"""

from typing import Any

from numba import types

from glassgrad.plugins.backends.cpu.host import LANES
from glassgrad.plugins.backends.cpu.kernels.memory import Width, load, pointer, store
from glassgrad.plugins.backends.cpu.kernels.vectors import float32, helper, int32, int64

BYTES = 4 * LANES
load_bytes = Width(BYTES).load


@helper
def integer_at(address: int, itemsize: int, index: int) -> int:
    """An element of an array of int32 or int64."""
    return pointer(address, int64)[index] if itemsize == 8 else pointer(address, int32)[index]


@helper
def _row(args: Any, number: int) -> int:
    """A position, or -1 after reporting that it is out of range."""
    row = integer_at(args[1], args[2], number)
    if 0 <= row < args[6]:
        return row
    error = pointer(args[7], int64)
    error[1], error[2], error[0] = row, args[6], 1
    return -1


@helper
def _copy(target: int, source: int, size: int) -> None:
    for at in range(0, size, BYTES):
        store(
            pointer(target, types.uint8),
            at,
            size - at,
            load_bytes(pointer(source, types.uint8), at, size - at),
        )


def take(args: Any, part: int, scratch: int) -> None:
    """`values = table[positions]`, with the width in bytes. Each part takes a run of the positions."""
    table, values, count, width, parts = args[0], args[3], args[4], args[5], args[8]
    for number in range(count * part // parts, count * (part + 1) // parts):
        row = _row(args, number)
        if row >= 0:
            _copy(values + number * width, table + row * width, width)


def put(args: Any, part: int, scratch: int) -> None:
    """`table[positions] = values`, with the width in bytes. Each part owns a run of the table's rows."""
    table, values, count, width, parts = args[0], args[3], args[4], args[5], args[8]
    for number in range(count):
        row = _row(args, number)
        if row >= 0 and row * parts // args[6] == part:
            _copy(table + row * width, values + number * width, width)


def add(args: Any, part: int, scratch: int) -> None:
    """`table[positions] += values`. A row has one owner, who adds in order: no races, and the same bits."""
    table, values = pointer(args[0], float32), pointer(args[3], float32)
    count, width, parts = args[4], args[5] // 4, args[8]
    for number in range(count):
        row = _row(args, number)
        if row >= 0 and row * parts // args[6] == part:
            for at in range(0, width, LANES):
                total = load(table, row * width + at, width - at) + load(
                    values, number * width + at, width - at
                )
                store(table, row * width + at, width - at, total)
