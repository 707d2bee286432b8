"""Where a tensor's values are on the device."""

import math
from typing import NamedTuple

import ml_dtypes
import numpy as np

from glassgrad.op import Strides
from glassgrad.passes.layout import contiguous, is_contiguous
from glassgrad.plugins.backends.cuda.device import Memory
from glassgrad.tensors import Shape

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
WIDEST_ACCESS = 16  # bytes


class DeviceArray(NamedTuple):
    """A view of device memory, which it keeps alive. Strides are in elements."""

    memory: Memory
    address: int
    shape: Shape
    dtype: np.dtype
    strides: Strides

    @classmethod
    def dense(cls, memory: Memory, shape: Shape, dtype: np.dtype, start: int = 0) -> "DeviceArray":
        """Row-major elements, from byte `start` of the memory."""
        return cls(memory, memory.ptr + start, shape, dtype, contiguous(shape))

    @property
    def nbytes(self) -> int:
        """The size of the elements."""
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_dense(self) -> bool:
        """Whether one plain copy moves it."""
        return is_contiguous(self.shape, self.strides)
