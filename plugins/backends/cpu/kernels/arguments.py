"""The blocks of int64 words that Python fills and kernels read, as the position of each field."""

from types import ModuleType
from typing import Any


def _constants(fields: type) -> Any:
    """A class's numbers as a module, whose attributes Numba takes for constants."""
    module = ModuleType(fields.__name__, fields.__doc__)
    vars(module).update((name, value) for name, value in vars(fields).items() if isinstance(value, int))
    return module


@_constants
class Control:
    """What a team shares. Words that threads write often have a pair of cache lines to themselves."""

    LINE = 16
    threads, program, bases, scratch, scratch_size, yield_core, closing = range(7)
    error = 8  # followed by the bad index and the size that it exceeded
    job, helping, done, claims = 32, 48, 64, 80


@_constants
class Program:
    """A bound plan. A relocation is three words: the address to fill, which base, and the offset from it."""

    steps, step_count, parts, relocations, relocation_count = range(5)


@_constants
class Step:
    """One launch. It may begin `after` so many parts; of a run of lone parts only the last `counts`."""

    kernel, args, parts, after, counts, SIZE = range(6)


@_constants
class AttentionArguments:
    """Sizes and settings; then for each tensor its address and its strides by batch, position and head.

    A span has its item size in place of the last stride.
    """

    batch, queries, keys, heads, width, value_width, parts = range(7)
    scale, keep_scale, drop_below, key, first_row, log_total = range(7, 13)
    start, stop, q, k, v, out, grad, dq, dk, dv = range(13, 53, 4)


@_constants
class MatmulArguments:
    """`a_row` and `b_column` are strides across a sum, and the steps are along it.

    `batch_offsets` has a pair, for a and b, for each product. Quantised weights bring the last three.
    """

    a, b, c, rows, columns, depth, a_row, a_step, b_step, b_column = range(10)
    row_parts, column_parts, batch_offsets, ranges, units, groups = range(10, 16)
