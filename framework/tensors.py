"""The tensor: an immutable array that remembers the action that made it.

Methods have PyTorch's names and meanings. Each is a line or two over `gg.ops`, and together they are
the vocabulary of ops that the framework expects plugins to provide.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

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


def sizes(arguments: Sequence[Any]) -> Shape:
    """Accept both `f(2, 3)` and `f((2, 3))`."""
    several = len(arguments) == 1 and isinstance(arguments[0], tuple | list)
    return tuple(map(int, arguments[0] if several else arguments))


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
            source.borrowers[id(self)] = self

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
        return dim % rank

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

    def split(self, size: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
        """Cut into pieces of one size, or of the given sizes."""
        dim = self.axis(dim, "split")
        if isinstance(size, int):
            size = [min(size, self.shape[dim] - start) for start in range(0, self.shape[dim], size)]
        pieces = ops.split(self, sizes=tuple(size), dim=dim)
        return pieces if isinstance(pieces, tuple) else (pieces,)

    def chunk(self, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
        """Cut into `chunks` equal pieces; the last may be smaller."""
        return self.split(-(-self.size(dim) // chunks), dim)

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
        chosen = range(self.ndim) if dim is None else [dim] if isinstance(dim, int) else dim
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

    def var(self, dim: Dims = None, keepdim: bool = False, correction: int = 1) -> Tensor:
        """The variance, over `n - correction`."""
        return self._reduce(ops.var, dim, keepdim, correction=correction)

    def std(self, dim: Dims = None, keepdim: bool = False, correction: int = 1) -> Tensor:
        """The standard deviation."""
        return self.var(dim, keepdim, correction).sqrt()

    def amax(self, dim: Dims = None, keepdim: bool = False) -> Tensor:
        """The greatest values. Ties share the gradient."""
        return self._reduce(ops.amax, dim, keepdim)

    def amin(self, dim: Dims = None, keepdim: bool = False) -> Tensor:
        """The least values. Ties share the gradient."""
        return self._reduce(ops.amin, dim, keepdim)

    def max(self, dim: int | None = None, keepdim: bool = False) -> Any:
        """The greatest element or, along `dim`, the `values` and their `indices`."""
        return self.amax() if dim is None else gg.indexing.pick(self, self.argmax(dim, True), dim, keepdim)

    def min(self, dim: int | None = None, keepdim: bool = False) -> Any:
        """The least element or, along `dim`, the `values` and their `indices`."""
        return self.amin() if dim is None else gg.indexing.pick(self, self.argmin(dim, True), dim, keepdim)

    def argmax(self, dim: int | None = None, keepdim: bool = False) -> Tensor:
        """The position of the first greatest value."""
        if dim is None:
            return self.flatten().argmax(0)
        found = ops.argmax(self, dim=self.axis(dim, "argmax"))
        return found if keepdim else found.squeeze(dim)

    def argmin(self, dim: int | None = None, keepdim: bool = False) -> Tensor:
        """The position of the first least value."""
        return (-self).argmax(dim, keepdim)

    def any(self, dim: Dims = None, keepdim: bool = False) -> Tensor:
        """Whether some element is not zero."""
        return self.bool().sum(dim, keepdim) > 0

    def all(self, dim: Dims = None, keepdim: bool = False) -> Tensor:
        """Whether no element is zero."""
        return ~(~self.bool()).any(dim, keepdim)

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
        """Raise to a power. Small whole powers are multiplied out."""
        if isinstance(exponent, int) and 1 <= exponent <= 4:
            return self.read() if exponent == 1 else self.pow(exponent - 1) * self
        return ops.pow(self, exponent)

    def square(self) -> Tensor:
        """`x * x`."""
        return self * self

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
        return self.abs() < math.inf

    def to(self, dtype: Any) -> Tensor:
        """Convert to another dtype."""
        return self.read() if self.dtype == dtype else ops.cast(self, dtype=np.dtype(dtype))

    def contiguous(self) -> Tensor:
        """The tensor itself: layout is the backend's business."""
        return self.read()

    clone = contiguous  # values never change, so a copy could not be told from the original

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
    __eq__: Callable[..., Tensor] = _method("eq")  # type: ignore[assignment]
    __ne__: Callable[..., Tensor] = _method("ne")  # type: ignore[assignment]
    __neg__, __abs__ = _method("neg"), _method("abs")
    matmul, maximum, minimum, abs = _method("matmul"), _method("maximum"), _method("minimum"), _method("abs")
    exp, log, sqrt, rsqrt = _method("exp"), _method("log"), _method("sqrt"), _method("rsqrt")
    sin, cos, tanh, erf = _method("sin"), _method("cos"), _method("tanh"), _method("erf")
    floor, sign, relu, sigmoid = _method("floor"), _method("sign"), _method("relu"), _method("sigmoid")

    # Last, because these names hide Python's own from the annotations of whatever follows.

    def long(self) -> Tensor:
        """As int64."""
        return self.to(np.int64)

    def float(self) -> Tensor:
        """As float32."""
        return self.to(np.float32)

    def bool(self) -> Tensor:
        """As booleans."""
        return self.to(np.bool_)
