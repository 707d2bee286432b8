"""The tensor: an immutable array that remembers the action that made it. Methods have PyTorch's names."""

from __future__ import annotations

import math
import operator
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

import glassgrad as gg
from glassgrad import ops
from glassgrad.backend import Array, Backend
from glassgrad.context import context, no_grad, origin
from glassgrad.errors import TraceError
from glassgrad.functions import elementwise, indexing, reductions, shapes
from glassgrad.functions.dimensions import axis, misfit
from glassgrad.guards import Tracked

if TYPE_CHECKING:
    from glassgrad.action import Action
    from glassgrad.state import State

Shape = tuple[int, ...]


def _method(name: str) -> Callable[..., Tensor]:
    def method(*inputs: Any) -> Tensor:
        return getattr(ops, name)(*inputs)

    method.__doc__ = f"`gg.ops.{name}` as a method."
    return method


def _reflected(name: str) -> Callable[..., Tensor]:
    return lambda self, other: getattr(ops, name)(other, self)


def _equality(name: str) -> Callable[..., Any]:
    """`x == None` and `x == "auto"` are false, as in PyTorch."""
    return lambda x, other: NotImplemented if isinstance(other, str | None) else getattr(ops, name)(x, other)


def _conversion(dtype: type) -> Callable[..., Tensor]:
    def method(x: Tensor) -> Tensor:
        return x.to(dtype)

    method.__doc__ = f"As {dtype.__name__}."
    return method


class Tensor(Tracked):
    """An immutable n-dimensional value. Make one with `gg.tensor`."""

    __array_priority__ = 100  # so that `array * tensor` comes here
    requires_grad = False
    action: Action | None = None  # kept only if a gradient may flow through it
    index = 0  # which of that action's outputs this is

    def __init__(
        self, shape: Shape, dtype: Any, backend: Backend, array: Array = None, source: State | None = None
    ) -> None:
        self.shape = shape
        self.dtype: np.dtype = dtype
        self.backend = backend
        self.array = array  # None while tracing
        self.source = source  # the state whose memory this value shares
        if source is not None and array is not None:
            source.borrowers[id(self)] = weakref.ref(self)  # ids recur, so dead entries do not pile up

    # Values

    def read(self) -> Tensor:
        """The value as it is now. Only state ever has another."""
        return self

    def numpy(self) -> np.ndarray:
        """A copy of the values on the host."""
        array = self.read().array
        if array is None:
            raise TraceError(
                f"{origin()} reads a tensor's value while it is being compiled, which would freeze it. "
                "Return the tensor and read it outside, or choose with gg.where."
            )
        return self.backend.download(array)

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.numel() != 1:
            raise misfit(self, "item", "it does not have exactly one element")
        return self.numpy().item()

    def allclose(self, other: Any, rtol: float = 1e-5, atol: float = 1e-8) -> bool:
        """Whether every `|self - other| <= atol + rtol * |other|`."""
        return np.allclose(self, other, rtol, atol)

    def tolist(self) -> Any:
        """The values as nested lists."""
        return self.numpy().tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.numpy(), dtype)

    def __bool__(self) -> bool:
        return bool(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        return operator.index(self.item())

    def __format__(self, specification: str) -> str:
        return format(self.item(), specification) if specification else repr(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return gg.tensor, (self.numpy(),)

    def describe(self) -> str:
        """Dtype and shape, as in `float32[2, 3]`."""
        return f"{self.dtype}{list(self.shape)}"

    def __repr__(self) -> str:
        if context.trace or self.read().array is None:
            return f"tensor({self.describe()}, traced)"
        values = np.array2string(self.numpy(), precision=4, separator=", ", prefix="tensor(")
        return f"tensor({values}, {self.dtype}{', requires_grad=True' * self.requires_grad})"

    # Gradients

    @property
    def grad(self) -> Tensor | None:
        """Only parameters keep a gradient."""
        return None

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        """Refused, since only a parameter can change, and `x.requires_grad_()` must not do nothing."""
        raise TypeError("a tensor cannot become a parameter; use x = gg.tensor(x, requires_grad=True)")

    def backward(self, gradient: Any = None, retain_graph: bool = False, create_graph: bool = False) -> None:
        """Add the gradient of this tensor to `.grad` of every parameter behind it."""
        if create_graph:
            raise NotImplementedError("second derivatives are not supported")
        gg.autodiff.backward(self.read(), gradient, retain_graph)

    def detach(self) -> Tensor:
        """The same values, cut off from the graph."""
        if context.trace:
            with no_grad():
                return ops.alias(self)
        value = self.read()
        return Tensor(value.shape, value.dtype, value.backend, value.array, value.source)

    # Shape

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self.shape)

    def dim(self) -> int:
        """The number of dimensions."""
        return self.ndim

    def numel(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    def size(self, dim: int | None = None) -> Any:
        """The shape, or one entry of it."""
        return self.shape if dim is None else self.shape[axis(self, dim, "size")]

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-d tensor has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[row] for row in range(len(self)))

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise TypeError("tensors do not change; make a new one with gg.where, masked_fill or index_copy")

    def to(self, dtype: Any) -> Tensor:
        """Convert to another dtype."""
        return self.read() if self.dtype == dtype else ops.cast(self, dtype=np.dtype(dtype))

    def contiguous(self) -> Tensor:
        """The tensor itself: layout is the backend's business."""
        return self.read()

    clone = cpu = __pos__ = contiguous  # values never change, and `numpy` fetches them from anywhere

    # The ops that the framework expects plugins to provide

    __hash__ = Tracked.__hash__
    __add__, __radd__ = _method("add"), _reflected("add")
    __sub__, __rsub__ = _method("sub"), _reflected("sub")
    __mul__, __rmul__ = _method("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _method("div"), _reflected("div")
    __floordiv__, __rfloordiv__ = _method("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _method("remainder"), _reflected("remainder")
    __matmul__, __rmatmul__ = _method("matmul"), _reflected("matmul")
    __pow__, __rpow__ = elementwise.pow, _reflected("pow")
    __and__, __rand__ = _method("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _method("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _method("bitwise_xor"), _reflected("bitwise_xor")
    __rshift__, __invert__ = _method("shift_right"), _method("bitwise_not")
    __lt__, __gt__ = _method("lt"), _reflected("lt")
    __le__, __ge__ = _method("le"), _reflected("le")
    __eq__: Callable[..., Tensor] = _equality("eq")  # type: ignore[assignment]
    __ne__: Callable[..., Tensor] = _equality("ne")  # type: ignore[assignment]
    __neg__, __abs__ = _method("neg"), _method("abs")
    matmul, maximum, minimum, abs = _method("matmul"), _method("maximum"), _method("minimum"), _method("abs")
    add, sub, mul, div, eq, ne = __add__, __sub__, __mul__, __truediv__, _method("eq"), _method("ne")
    exp, log, sqrt, rsqrt = _method("exp"), _method("log"), _method("sqrt"), _method("rsqrt")
    sin, cos, tanh, erf = _method("sin"), _method("cos"), _method("tanh"), _method("erf")
    floor, sign, relu, sigmoid = _method("floor"), _method("sign"), _method("relu"), _method("sigmoid")

    # Plain functions of ops

    view = reshape = shapes.reshape
    T, mT = property(shapes.reversed_dims), property(shapes.swapped_last)
    __getitem__ = indexing.index
    flatten, unsqueeze, squeeze, permute = shapes.flatten, shapes.unsqueeze, shapes.squeeze, shapes.permute
    transpose, t, expand, expand_as = shapes.transpose, shapes.t, shapes.expand, shapes.expand_as
    view_as, repeat, flip = shapes.view_as, shapes.repeat, shapes.flip
    repeat_interleave, unbind, split = shapes.repeat_interleave, shapes.unbind, shapes.split
    chunk = shapes.chunk
    index_select, gather, index_add = indexing.index_select, indexing.gather, indexing.index_add
    index_copy = indexing.index_copy
    sum, mean, var, std = reductions.sum, reductions.mean, reductions.var, reductions.std
    norm, amax, amin, max = reductions.norm, reductions.amax, reductions.amin, reductions.max
    min, argmax, argmin, any = reductions.min, reductions.argmax, reductions.argmin, reductions.any
    all, cumsum, logsumexp = reductions.all, reductions.cumsum, reductions.logsumexp
    softmax, log_softmax = reductions.softmax, reductions.log_softmax
    pow, square, round, clamp = elementwise.pow, elementwise.square, elementwise.round, elementwise.clamp
    masked_fill, isnan, isfinite = elementwise.masked_fill, elementwise.isnan, elementwise.isfinite
    isinf, tril, triu, type_as = elementwise.isinf, elementwise.tril, elementwise.triu, elementwise.type_as
    long, int, bool = _conversion(np.int64), _conversion(np.int32), _conversion(np.bool_)
    float, double = _conversion(np.float32), _conversion(np.float64)
