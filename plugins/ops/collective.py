"""What ranks do together."""

from typing import Any

import numpy as np

from glassgrad import Example, Tensor, require
from glassgrad.backend import Array
from glassgrad.op import Primitive, Spec
from glassgrad.plugins.ranks import world


class AllReduce(Primitive):
    """The sum of every rank's vector, given to each. Every term gets the sum of the ranks' gradients."""

    overwrites = 0
    examples = [Example((37,))]

    def infer(self, x: Tensor) -> Spec:
        require(x.ndim == 1 and x.dtype.kind == "f", "it takes a vector of floats")
        return x.shape, x.dtype

    def reference(self, xp: Any, x: Array) -> Array:
        if world().size == 1:
            return x * 1
        world().add_up(total := np.array(x))
        return xp.asarray(total)

    def backward(self, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        return self(grad)
