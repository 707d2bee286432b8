"""The op contract: named ops, written in other ops, and the few kinds of primitive below them."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, dataclass_transform

import numpy as np

from glassgrad import registry
from glassgrad.action import apply
from glassgrad.backend import Array, Backend
from glassgrad.context import scope
from glassgrad.errors import ShapeError, require
from glassgrad.examples import Example
from glassgrad.operands import as_tensors, promoted
from glassgrad.tensors import Shape, Tensor

Spec = tuple[Shape, np.dtype]
Strides = tuple[int, ...]  # in elements


@dataclass_transform(frozen_default=True)
class Op:
    """A named op. Annotated class attributes are its settings, and calling an instance applies it.

        class Cube(gg.Op):
            examples = [gg.Example((3, 4))]

            def forward(self, x):
                return x * x * x

            def backward(self, grad, out, x):
                return grad * 3 * x * x

    `forward` returns a tensor or a tuple, whose last `saved` items are only for `backward`.
    `backward` gets the gradient and the output (tuples, if there are several) and then the inputs.
    It returns a gradient or `None` for each input; the engine undoes broadcasting.
    Defining the class registers it, as `gg.ops.cube`; `MyOp` becomes `my_op`. `Cube()(x)` applies it too.
    """

    name: ClassVar[str]
    examples: ClassVar[Sequence[Example]] = ()
    saved: ClassVar[int] = 0
    overwrites: ClassVar[int | None] = None  # an input whose memory the output may take, if it is dead
    free_backward: ClassVar[bool] = False  # the rule mostly hands the gradient on: not worth a kernel
    surrogate: ClassVar[bool] = False  # the rule is not the derivative, on purpose: straight-through rounding

    forward: ClassVar[Callable[..., Any]]
    backward: ClassVar[Callable[..., Any]]

    def __init_subclass__(cls, register: bool = True) -> None:
        dataclasses.dataclass(frozen=True, repr=False)(cls)
        if "name" not in vars(cls):
            cls.name = re.sub("(?<=[a-z0-9])(?=[A-Z])", "_", cls.__name__).lower()
        if not all(isinstance(example, Example) for example in cls.examples):
            raise TypeError(f"each of {cls.__name__}.examples must be a gg.Example, as in gg.Example((3, 4))")
        if register:
            registry.ops.define(cls.name, cls)

    def __call__(self, *inputs: Any) -> Any:
        return apply(self, as_tensors(inputs))

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in vars(self).items())
        return f"{self.name}[{settings}]" if settings else self.name

    def evaluate(self, backend: Backend, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Compute the outputs now, from the op's definition."""
        with scope(grad_enabled=False, backend=backend):
            return [output.detach() for output in results_of(self, inputs)]


def results_of(op: Op, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """What a named op's `forward` gives."""
    results = as_tuple(op.forward(*inputs))
    if not all(isinstance(x, Tensor) for x in results):
        raise TypeError(f"{op.name} must give tensors: write it in glassgrad's ops, and not in NumPy's")
    return results


def as_tuple(value: Any) -> tuple[Any, ...]:
    """Rules return a lone tensor or several."""
    return tuple(value) if isinstance(value, tuple | list) else (value,)


class Primitive(Op, register=False):
    """An op that is not made of others, so every backend must run it.

    `infer(*inputs)` checks the inputs and gives the output's shape and dtype.
    `reference(xp, *arrays)` computes it with a NumPy-like namespace.
    """

    infer: ClassVar[Callable[..., Spec]]
    reference: ClassVar[Callable[..., Array]]

    def evaluate(self, backend: Backend, inputs: Sequence[Tensor]) -> list[Tensor]:
        shape, dtype = self.infer(*inputs)
        with np.errstate(all="ignore"):
            array = self.reference(backend.xp, *(x.array for x in inputs))
        return [Tensor(shape, dtype, backend, backend.xp.asarray(array, dtype))]


class Pointwise(Primitive, register=False):
    """Scalar maths, element by element, on inputs that broadcast and are promoted to one dtype."""

    kinds: ClassVar[str] = "iuf"  # the NumPy dtype kinds it takes; with "f" alone, integers are converted

    def __call__(self, *inputs: Any) -> Tensor:
        return apply(self, promoted(inputs, floating=self.kinds == "f"))

    def dtype_of(self, *inputs: Tensor) -> np.dtype:
        """The output's dtype."""
        return inputs[-1].dtype

    def infer(self, *inputs: Tensor) -> Spec:
        require(inputs[-1].dtype.kind in self.kinds, f"it is not defined for {inputs[-1].dtype}")
        return broadcast(*(x.shape for x in inputs)), self.dtype_of(*inputs)


def broadcast(*shapes: Shape) -> Shape:
    """The shape that all of `shapes` stretch to."""
    if len(distinct := set(shapes) - {()}) <= 1:
        return distinct.pop() if distinct else ()
    try:
        return np.broadcast_shapes(*distinct)
    except ValueError:
        raise ShapeError("the shapes do not broadcast") from None


class Reduction(Primitive, register=False):
    """Fold `dims` down to size 1.

    Backends see three forms only: along each row, down the columns, or over everything.
    A call with any other dimensions is rearranged into one of those.
    """

    dims: tuple[int, ...]

    def __call__(self, *inputs: Any) -> Tensor:
        (x,) = as_tensors(inputs)
        every = tuple(range(x.ndim))
        if self.dims in (every[-1:], every[:-1] or every, every):
            return apply(self, [x])
        kept = [dim for dim in every if dim not in self.dims]
        count, rest = (math.prod(x.shape[dim] for dim in dims) for dims in (self.dims, kept))
        if every[-1] in kept:
            folded = type(self)((0,))(x.permute(*self.dims, *kept).reshape(count, rest))
        else:
            folded = type(self)((1,))(x.permute(*kept, *self.dims).reshape(rest, count))
        return folded.reshape(self.infer(x)[0])

    def infer(self, x: Tensor) -> Spec:
        return tuple(1 if dim in self.dims else size for dim, size in enumerate(x.shape)), x.dtype


class View(Primitive, register=False):
    """Another way to index the same memory. In a plan it costs nothing."""

    free_backward = True

    def restride(self, shape: Shape, strides: Strides) -> tuple[int, Strides] | None:
        """The output's offset and strides, given the input's; `None` if it takes a copy."""
        raise NotImplementedError

    def evaluate(self, backend: Backend, inputs: Sequence[Tensor]) -> list[Tensor]:
        (x,) = inputs
        return [Tensor(*self.infer(x), backend, self.reference(backend.xp, x.array), x.source)]
