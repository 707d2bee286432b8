"""One eager op as a small plan, so that it runs through the same kernels as a compiled function."""

from collections.abc import Sequence

import numpy as np

from glassgrad import Backend, Plan, Tensor, UserError
from glassgrad.context import scope
from glassgrad.op import Op, Strides
from glassgrad.passes.layout import Layout, is_contiguous
from glassgrad.tensors import Shape
from glassgrad.trace import Trace

Form = tuple[Shape, np.dtype, int, Strides]  # of an input; its offset and strides are in elements


def small_plan(backend: Backend, op: Op, forms: Sequence[Form]) -> Plan:
    """The optimised plan of one call. It reads a view where it lies."""
    trace = Trace(backend)
    inputs = [trace.placeholder(shape, dtype) for shape, dtype, _, _ in forms]
    with scope(trace=trace, backend=backend, grad_enabled=False):
        outputs = trace.record(op, inputs).outputs
    if trace.reads or trace.writes or trace.checks:
        raise UserError(f"the op {op.name} uses state or random numbers that are not among its inputs")
    plan = Plan(trace, inputs, outputs)
    for number, (x, (shape, dtype, offset, strides)) in enumerate(zip(inputs, forms)):
        if offset or not is_contiguous(shape, strides):
            plan.inputs[number] = Tensor((0,), dtype, backend)
            plan.layouts[x] = Layout(plan.inputs[number], offset, strides)
    return plan.optimise()
