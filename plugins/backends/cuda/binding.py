"""From steps to calls of the device, once it is known where everything is."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from glassgrad import Plan, Tensor
from glassgrad.plugins.backends.cuda.device import ALIGNMENT, Matrix
from glassgrad.plugins.backends.cuda.link import Link
from glassgrad.plugins.backends.cuda.steps import (
    Argument,
    ErrorWords,
    Launch,
    Operand,
    Product,
    Scratch,
    Step,
)

Call = Callable[[], None]


@dataclass(frozen=True)
class Binding:
    """The addresses of one run of a plan."""

    plan: Plan
    link: Link
    kernels: Mapping[str, Any]  # the loaded function for each source
    arena: int
    scratch: int
    inputs: Sequence[int]
    outputs: Sequence[int]

    def call(self, step: Step) -> Call:
        """The function that queues a step. State is uploaded here, and so never during a capture."""
        device = self.link.device
        if isinstance(step, Launch):
            words = np.array([self._word(argument) for argument in step.args], np.int64)
            return partial(device.launch, self.kernels[step.source], step.grid, step.block, words)
        if isinstance(step, Product):
            return self._product(step)
        return partial(device.all_reduce, self._address(step.vector), step.vector.numel())

    def _address(self, x: Tensor, start: int = 0) -> int:
        buffer, offset, _ = self.plan.layout(x)
        return self._base(buffer) + (offset + start) * x.dtype.itemsize

    def _base(self, buffer: Tensor) -> int:
        if buffer not in self.plan.places:  # a constant
            return buffer.array.address
        kind, where = self.plan.places[buffer]
        if kind == "arena":
            return self.arena + where.offset
        if kind == "state":
            return where.storage().address
        return (self.inputs if kind == "input" else self.outputs)[where]

    def _word(self, argument: Argument) -> int:
        if isinstance(argument, Scratch):
            return self.scratch
        if isinstance(argument, ErrorWords):
            return self.link.error.ctypes.data
        return self._address(argument) if isinstance(argument, Tensor) else argument

    def _product(self, step: Product) -> Call:
        gemm, bias = step.gemm, 0 if step.bias is None else self._address(step.bias)
        gemm = gemm._replace(
            a=self._aligned(gemm.a, step.a),
            b=self._aligned(gemm.b, step.b),
            d=self._aligned(gemm.d, step.d),
            bias_alignment=bias and math.gcd(bias, ALIGNMENT),
        )
        a, b, d = (self._address(*operand) for operand in (step.a, step.b, step.d))
        return partial(self.link.device.multiply, gemm, a, b, d, bias)

    def _aligned(self, matrix: Matrix, operand: Operand) -> Matrix:
        """With the alignment that every matrix of the batch has."""
        step = matrix.batch_stride * operand.tensor.dtype.itemsize
        return matrix._replace(alignment=math.gcd(self._address(*operand), step, ALIGNMENT))
