"""The tensor: an immutable array that remembers the action that made it.

Methods have PyTorch's names and meanings. Each is a line or two over `gg.ops`, and together they are
the vocabulary of ops that the framework expects plugins to provide.
"""

from __future__ import annotations

import math
import operator
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

import glassgrad as gg
from glassgrad import ops
from glassgrad.backend import Array, Backend
from glassgrad.context import context, no_grad, origin
from glassgrad.errors import ShapeError, TraceError
from glassgrad.guards import Tracked

if TYPE_CHECKING:
    from glassgrad.action import Action
    from glassgrad.state import State

Shape = tuple[int, ...]
Dims = int | Sequence[int] | None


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


def sizes(arguments: Sequence[Any]) -> Shape:
    """Accept both `f(2, 3)` and `f((2, 3))`."""
    several = len(arguments) == 1 and isinstance(arguments[0], tuple | list)
    return tuple(map(operator.index, arguments[0] if several else arguments))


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
            raise self._error("item", "it does not have exactly one element")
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
        return self.shape if dim is None else self.shape[self.axis(dim, "size")]

    def axis(self, dim: int, caller: str, extra: int = 0) -> int:
        """`dim` counted from the front."""
        rank = max(self.ndim + extra, 1)
        if not -rank <= dim < rank:
            raise self._error(caller, f"there is no dimension {dim}")
        return int(dim) % rank

    def _error(self, caller: str, reason: str) -> ShapeError:
        return ShapeError(f"{caller}({self.describe()}) at {origin()}: {reason}")

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-d tensor has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, key: Any) -> Tensor:
        return gg.indexing.index(self, key)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise TypeError("tensors do not change; make a new one with gg.where, masked_fill or index_copy")

    def reshape(self, *shape: Any) -> Tensor:
        """The same elements in another shape. One size may be -1."""
        wanted = sizes(shape)
        if wanted.count(-1) == 1 and (known := -math.prod(wanted)) > 0 and self.numel() % known == 0:
            wanted = tuple(self.numel() // known if size == -1 else size for size in wanted)
        return self.read() if wanted == self.shape else ops.reshape(self, shape=wanted)

    view = reshape

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> Tensor:
        """Merge a run of dimensions into one."""
        start, end = self.axis(start_dim, "flatten"), self.axis(end_dim, "flatten") + 1
        if start >= end:
            raise self._error("flatten", f"dimension {start_dim} comes after {end_dim}")
        return self.reshape(*self.shape[:start], math.prod(self.shape[start:end]), *self.shape[end:])

    def unsqueeze(self, dim: int) -> Tensor:
        """Insert a dimension of size 1."""
        dim = self.axis(dim, "unsqueeze", extra=1)
        return self.reshape(*self.shape[:dim], 1, *self.shape[dim:])

    def squeeze(self, dim: Dims = None) -> Tensor:
        """Drop dimensions of size 1."""
        dims = self._dims(dim, "squeeze")
        return self.reshape([size for d, size in enumerate(self.shape) if size != 1 or d not in dims])

    def permute(self, *dims: Any) -> Tensor:
        """Reorder the dimensions."""
        return ops.permute(self, dims=tuple(self.axis(dim, "permute") for dim in sizes(dims)))

    def transpose(self, dim0: int, dim1: int) -> Tensor:
        """Swap two dimensions."""
        first, second = self.axis(dim0, "transpose"), self.axis(dim1, "transpose")
        return self.permute([{first: second, second: first}.get(dim, dim) for dim in range(self.ndim)])

    @property
    def T(self) -> Tensor:
        """All dimensions reversed."""
        return self.permute(list(reversed(range(self.ndim))))

    def t(self) -> Tensor:
        """A matrix, transposed."""
        if self.ndim > 2:
            raise self._error("t", "it is not a matrix; use transpose or mT")
        return self.T

    @property
    def mT(self) -> Tensor:
        """The last two dimensions swapped."""
        return self.transpose(-2, -1)

    def expand(self, *shape: Any) -> Tensor:
        """Repeat dimensions of size 1 without copying. -1 keeps a size."""
        wanted = sizes(shape)
        own = (1,) * (len(wanted) - self.ndim) + self.shape
        wanted = tuple(kept if size == -1 else size for size, kept in zip(wanted, own))
        return self.read() if wanted == self.shape else ops.expand(self, shape=wanted)

    def expand_as(self, other: Tensor) -> Tensor:
        """`expand` to the shape of `other`."""
        return self.expand(other.shape)

    def view_as(self, other: Tensor) -> Tensor:
        """`reshape` to the shape of `other`."""
        return self.reshape(other.shape)

    def repeat(self, *counts: Any) -> Tensor:
        """Tile the whole tensor, so many times along each dimension."""
        times = sizes(counts)
        if len(times) < self.ndim:
            raise self._error("repeat", "there must be a count for each dimension")
        own = (1,) * (len(times) - self.ndim) + self.shape
        spaced = self.reshape([n for size in own for n in (1, size)])
        return spaced.expand([n for pair in zip(times, own) for n in pair]).reshape(
            [*map(operator.mul, times, own)]
        )

    def repeat_interleave(self, repeats: int, dim: int) -> Tensor:
        """Repeat each slice along `dim`, in place."""
        dim = self.axis(dim, "repeat_interleave")
        before, after = self.shape[: dim + 1], self.shape[dim + 1 :]
        return self.unsqueeze(dim + 1).expand(*before, repeats, *after).flatten(dim, dim + 1)

    def flip(self, *dims: Any) -> Tensor:
        """Reverse the order along `dims`."""
        x = self.read()
        for dim in sizes(dims):
            x = x.index_select(dim, np.arange(x.size(dim))[::-1])
        return x

    def unbind(self, dim: int = 0) -> tuple[Tensor, ...]:
        """The slices along `dim`, without that dimension."""
        return tuple(piece.squeeze(dim) for piece in self.split([1] * self.size(dim), dim))

    def split(self, size: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
        """Cut into pieces of one size, or of the given sizes."""
        dim = self.axis(dim, "split")
        if isinstance(size, int | np.integer):
            if size < 1:
                raise self._error("split", f"pieces cannot have size {size}")
            size = [min(size, self.size(dim) - start) for start in range(0, self.size(dim) or 1, size)]
        pieces = ops.split(self, sizes=sizes(size), dim=dim)
        return pieces if isinstance(pieces, tuple) else (pieces,)

    def chunk(self, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
        """Cut into `chunks` equal pieces; the last may be smaller."""
        if chunks < 1:
            raise self._error("chunk", f"there cannot be {chunks} pieces")
        return self.split(math.ceil(self.size(dim) / chunks) or 1, dim)

    def index_select(self, dim: int, index: Any) -> Tensor:
        """The slices along `dim` at a vector of positions."""
        return self._along_rows(dim, ops.take_rows, index)

    def index_add(self, dim: int, index: Any, source: Tensor) -> Tensor:
        """A copy with `source` added at positions along `dim`. Repeated positions add up."""
        return self._along_rows(dim, ops.add_rows, index, source)

    def index_copy(self, dim: int, index: Any, source: Tensor) -> Tensor:
        """A copy with `source` put at positions along `dim`. Of repeated positions, the last wins."""
        return self._along_rows(dim, ops.put_rows, index, source)

    def _along_rows(self, dim: int, op: Callable[..., Tensor], index: Any, *source: Tensor) -> Tensor:
        if self.axis(dim, op.__name__) == 0:
            return op(self, index, *source)
        return op(self.transpose(0, dim), index, *(x.transpose(0, dim) for x in source)).transpose(0, dim)

    def gather(self, dim: int, index: Any) -> Tensor:
        """For dim 1, `out[i, j] = self[i, index[i, j]]`."""
        return ops.gather(self, index, dim=self.axis(dim, "gather"))

    def tril(self, diagonal: int = 0) -> Tensor:
        """Zero everything above a diagonal."""
        return self.masked_fill(self._diagonals() > diagonal, False)

    def triu(self, diagonal: int = 0) -> Tensor:
        """Zero everything below a diagonal."""
        return self.masked_fill(self._diagonals() < diagonal, False)

    def _diagonals(self) -> Tensor:
        with gg.use_backend(self.backend):
            return gg.arange(self.size(-1)) - gg.arange(self.size(-2)).unsqueeze(1)

    # Reductions

    def _dims(self, dim: Dims, caller: str) -> tuple[int, ...]:
        chosen = range(self.ndim) if dim is None else [dim] if isinstance(dim, int | np.integer) else dim
        return tuple(sorted({self.axis(d, caller) for d in chosen}))[: self.ndim]

    def _reduce(self, op: Callable[..., Tensor], dim: Dims, keepdim: bool, **settings: Any) -> Tensor:
        dims = self._dims(dim, op.__name__)
        folded = op(self, dims=dims, **settings)
        return folded if keepdim else folded.squeeze(dims)

    def sum(self, dim: Dims = None, keepdim: bool = False) -> Tensor:
        """Add up over `dim`, or over everything."""
        return (self if self.dtype.kind == "f" else self.long())._reduce(ops.sum, dim, keepdim)

    def mean(self, dim: Dims = None, keepdim: bool = False) -> Tensor:
        """The average."""
        return self._reduce(ops.mean, dim, keepdim)

    def var(
        self, dim: Dims = None, unbiased: bool = True, keepdim: bool = False, correction: int | None = None
    ) -> Tensor:
        """The variance, over `n - correction`; by default, `n - 1`."""
        return self._reduce(
            ops.var, dim, keepdim, correction=int(unbiased) if correction is None else correction
        )

    def std(self, *args: Any, **kwargs: Any) -> Tensor:
        """The square root of `var`."""
        return self.var(*args, **kwargs).sqrt()

    def norm(self, *, dim: Dims = None, keepdim: bool = False) -> Tensor:
        """The Euclidean length. At zero, the gradient is zero."""
        total = self.square().sum(dim, keepdim)
        return total.masked_fill(total == 0, 1).sqrt().masked_fill(total == 0, 0)

    def amax(self, dim: Dims = None, keepdim: bool = False) -> Tensor:
        """The greatest values. Ties share the gradient."""
        return self._reduce(ops.amax, dim, keepdim)

    def amin(self, dim: Dims = None, keepdim: bool = False) -> Tensor:
        """The least values. Ties share the gradient."""
        return self._reduce(ops.amin, dim, keepdim)

    def max(self, dim: int | Tensor | None = None, keepdim: bool = False) -> Any:
        """The greatest element; along `dim`, the `values` and their `indices`; given a tensor, `maximum`."""
        if isinstance(dim, Tensor):
            return self.maximum(dim)
        return self.amax() if dim is None else gg.indexing.pick(self, self.argmax(dim, True), dim, keepdim)

    def min(self, dim: int | Tensor | None = None, keepdim: bool = False) -> Any:
        """The least element; along `dim`, the `values` and their `indices`; given a tensor, `minimum`."""
        if isinstance(dim, Tensor):
            return self.minimum(dim)
        return self.amin() if dim is None else gg.indexing.pick(self, self.argmin(dim, True), dim, keepdim)

    def argmax(self, dim: int | None = None, keepdim: bool = False) -> Tensor:
        """The position of the first greatest value."""
        if dim is None or not self.ndim:
            return self.flatten().argmax(0).reshape([1] * self.ndim if keepdim else [])
        found = ops.argmax(self, dim=self.axis(dim, "argmax"))
        return found if keepdim else found.squeeze(dim)

    def argmin(self, dim: int | None = None, keepdim: bool = False) -> Tensor:
        """The position of the first least value."""
        return (-self if self.dtype.kind == "f" else ~self).argmax(dim, keepdim)

    def any(self, dim: Dims = None, keepdim: bool = False) -> Tensor:
        """Whether some element is not zero."""
        return self.bool().sum(dim, keepdim) > 0

    def all(self, dim: Dims = None, keepdim: bool = False) -> Tensor:
        """Whether no element is zero."""
        return ~(~self.bool()).any(dim, keepdim)

    def cumsum(self, dim: int) -> Tensor:
        """Running totals. Each round doubles the length of the run that an element has added up."""
        totals, run = (self if self.dtype.kind == "f" else self.long()).transpose(0, dim), 1
        while run < len(totals):
            totals, run = gg.cat([totals[:run], totals[run:] + totals[:-run]]), 2 * run
        return totals.transpose(0, dim)

    def logsumexp(self, dim: Dims, keepdim: bool = False) -> Tensor:
        """`log(sum(exp(x)))` without overflow."""
        return self._reduce(ops.logsumexp, dim, keepdim)

    def softmax(self, dim: int = -1) -> Tensor:
        """Probabilities along `dim`. A row that is all `-inf` gives zeros."""
        return ops.softmax(self, dim=self.axis(dim, "softmax"))

    def log_softmax(self, dim: int = -1) -> Tensor:
        """Log-probabilities along `dim`."""
        return ops.log_softmax(self, dim=self.axis(dim, "log_softmax"))

    # Element by element

    def pow(self, exponent: Any) -> Tensor:
        """Raise to a power. Small whole powers, and those of integers, are multiplied out."""
        if isinstance(exponent, int) and exponent >= 1 and (exponent <= 4 or self.dtype.kind != "f"):
            return math.prod([self] * (exponent - 1), start=self.read())
        return ops.pow(self, exponent)

    def square(self) -> Tensor:
        """`x * x`."""
        return self * self

    def round(self) -> Tensor:
        """The nearest whole number; halves go to the even one."""
        if self.dtype.kind != "f":
            return self.read()
        below = self.floor()
        return below + ((self - below > 0.5) | ((self - below == 0.5) & (below % 2 == 1)))

    def clamp(self, min: Any = None, max: Any = None) -> Tensor:
        """Limit to a range. The gradient passes inside it, ends included."""
        raised = self if min is None else ops.where(self < min, min, self)
        return raised if max is None else ops.where(raised > max, max, raised)

    def masked_fill(self, mask: Any, value: Any) -> Tensor:
        """`value` where `mask` is true."""
        return ops.where(mask, value, self)

    def isnan(self) -> Tensor:
        """Which elements are NaN."""
        return self != self

    def isfinite(self) -> Tensor:
        """Which elements are neither infinite nor NaN."""
        return (self > -math.inf) & (self < math.inf)

    def isinf(self) -> Tensor:
        """Which elements are infinite."""
        return ~self.isfinite() & ~self.isnan()

    def to(self, dtype: Any) -> Tensor:
        """Convert to another dtype."""
        return self.read() if self.dtype == dtype else ops.cast(self, dtype=np.dtype(dtype))

    def type_as(self, other: Tensor) -> Tensor:
        """Convert to the dtype of `other`."""
        return self.to(other.dtype)

    def contiguous(self) -> Tensor:
        """The tensor itself: layout is the backend's business."""
        return self.read()

    clone = cpu = __pos__ = contiguous  # values never change, and `numpy` fetches them from anywhere

    __hash__ = Tracked.__hash__
    __add__, __radd__ = _method("add"), _reflected("add")
    __sub__, __rsub__ = _method("sub"), _reflected("sub")
    __mul__, __rmul__ = _method("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _method("div"), _reflected("div")
    __floordiv__, __rfloordiv__ = _method("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _method("remainder"), _reflected("remainder")
    __matmul__, __rmatmul__ = _method("matmul"), _reflected("matmul")
    __pow__, __rpow__ = pow, _reflected("pow")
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

    # Last, because these names hide Python's own from the annotations of whatever follows.

    def long(self) -> Tensor:
        """As int64."""
        return self.to(np.int64)

    def int(self) -> Tensor:
        """As int32."""
        return self.to(np.int32)

    def float(self) -> Tensor:
        """As float32."""
        return self.to(np.float32)

    def double(self) -> Tensor:
        """As float64, on a backend that has it."""
        return self.to(np.float64)

    def bool(self) -> Tensor:
        """As booleans."""
        return self.to(np.bool_)
