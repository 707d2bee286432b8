"""A kernel: softmax for the `cpu` backend.

The generated kernel takes each exponential twice, for the sum and for the result, and needs copies
for a middle dimension. This one stores the exponentials and scales them, along any dimension.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from glassgrad import Example, Plan
from glassgrad.plugins.backends.cpu.host import LANES
from glassgrad.plugins.backends.cpu.launch import Launch, parts_for
from glassgrad.plugins.backends.kernels import Kernel

# The input is [outer, size, inner]. A job is one row if inner is 1, and else LANES columns side by side.
# Numba compiles this with the names of the backend's kernels/vectors.py, memory.py and maths.py in scope.
SOURCE = """
def kernel(args, part, scratch):
    x, y = pointer(args[0], float32), pointer(args[1], float32)
    size, inner, jobs, parts = args[2], args[3], args[4], args[5]
    in_a_row, strips = inner == 1, (inner + LANES - 1) // LANES
    step = max(LANES if in_a_row else inner, 1)  # a kernel may not raise, as a step of 0 would
    for job in range(jobs * part // parts, jobs * (part + 1) // parts):
        column = job % strips * LANES
        start = job // strips * size * inner + column
        stop = start - column + size * inner

        peak = splat(float32(-inf))
        for at in range(start, stop, step):
            count = stop - at if in_a_row else inner - column
            peak = where(first(count), maximum(peak, load(x, at, count)), peak)
        peak = fold_maximum(peak) if in_a_row else peak
        peak = where(fabs(peak) < inf, peak, 0.0)

        total = splat(float32(0))
        for at in range(start, stop, step):
            count = stop - at if in_a_row else inner - column
            weight = where(first(count), exp(load(x, at, count) - peak), 0.0)
            store(y, at, count, weight)
            total = total + weight
        total = fold_add(total) if in_a_row else total

        scale = where(total == 0.0, 0.0, 1.0 / total)
        for at in range(start, stop, step):
            count = stop - at if in_a_row else inner - column
            store(y, at, count, load(y, at, count) * scale)
"""


class SoftmaxKernel(Kernel):
    """Takes the place of the generated kernel wherever the op `softmax` is called on `cpu`."""

    name = "cpu.softmax"
    examples = [
        Example((300, 131), dim=1),
        Example((5, 70, 37), dim=1),
        Example(np.full((2, 3), -np.inf), dim=1),
    ]

    def launches(self, plan: Plan, action: Any, threads: int) -> Iterator[Launch]:
        (x,), (y,) = action.inputs, action.outputs
        size, *after = x.shape[action.op.dim :] or (1,)
        inner = math.prod(after)
        jobs = x.numel() // (size * inner) * math.ceil(inner / LANES)
        parts = parts_for(x.numel(), threads, most=jobs)
        yield Launch(SOURCE, [x, y, size, inner, jobs, parts], parts)
