"""Views: other ways to index the same memory. Each gradient is the inverse view."""

import itertools
import math
from typing import Any

from glassgrad import Example, Op, Tensor, cat, ops, require
from glassgrad.backend import Array
from glassgrad.op import Primitive, Spec, Strides, View
from glassgrad.passes.layout import stretched
from glassgrad.tensors import Shape

Ranges = tuple[range, ...]


def as_slices(ranges: Ranges) -> tuple[Any, ...]:
    """Ranges as a NumPy subscript."""
    return (*(slice(r.start, r.stop, r.step) for r in ranges), ...)


class Alias(View):
    """The same tensor under another name."""

    examples = [Example((3, 4))]

    def infer(self, x: Tensor) -> Spec:
        return x.shape, x.dtype

    def reference(self, xp: Any, x: Array) -> Array:
        return x

    def restride(self, shape: Shape, strides: Strides) -> tuple[int, Strides]:
        return 0, strides

    def backward(self, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        return grad


class Reshape(View):
    """The same elements, in row-major order, in another shape."""

    shape: Shape
    examples = [Example((2, 3, 4), shape=(6, 1, 2, 2)), Example((1,), shape=())]

    def infer(self, x: Tensor) -> Spec:
        fits = math.prod(self.shape) == x.numel() and min(self.shape, default=0) >= 0
        require(fits, f"{x.numel()} elements do not fill {list(self.shape)}")
        return self.shape, x.dtype

    def reference(self, xp: Any, x: Array) -> Array:
        return x.reshape(self.shape)

    def restride(self, shape: Shape, strides: Strides) -> tuple[int, Strides] | None:
        """Each new dimension must be cut from one evenly spaced run of the old ones."""
        if 0 in shape:
            return 0, (0,) * len(self.shape)
        old = [(size, stride) for size, stride in zip(shape, strides) if size > 1]
        left, step, new = 1, 1, []
        for size in reversed(self.shape):
            if left == 1 and size > 1:
                left, step = old.pop()
            while left % size:
                outer_size, outer_stride = old.pop()
                if outer_stride != left * step:
                    return None
                left *= outer_size
            new.append(step)
            left, step = left // size, step * size
        return 0, tuple(reversed(new))

    def backward(self, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        return grad.reshape(x.shape)


class Permute(View):
    """Dimension `i` of the output is dimension `dims[i]` of the input."""

    dims: tuple[int, ...]
    examples = [Example((2, 3, 4), dims=(2, 0, 1))]

    def infer(self, x: Tensor) -> Spec:
        require(sorted(self.dims) == list(range(x.ndim)), f"{self.dims} must name each dimension once")
        return tuple(x.shape[dim] for dim in self.dims), x.dtype

    def reference(self, xp: Any, x: Array) -> Array:
        return x.transpose(self.dims)

    def restride(self, shape: Shape, strides: Strides) -> tuple[int, Strides]:
        return 0, tuple(strides[dim] for dim in self.dims)

    def backward(self, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        return grad.permute([self.dims.index(dim) for dim in range(x.ndim)])


class Expand(View):
    """Repeat dimensions of size 1, and add leading ones."""

    shape: Shape
    examples = [Example((3, 1), shape=(2, 3, 4))]

    def infer(self, x: Tensor) -> Spec:
        stretches = all(old in (1, new) for old, new in zip(x.shape[::-1], self.shape[::-1]))
        fits = stretches and x.ndim <= len(self.shape) and min(self.shape, default=0) >= 0
        require(fits, f"it does not stretch to {list(self.shape)}")
        return self.shape, x.dtype

    def reference(self, xp: Any, x: Array) -> Array:
        return xp.broadcast_to(x, self.shape)

    def restride(self, shape: Shape, strides: Strides) -> tuple[int, Strides]:
        return 0, stretched(shape, strides, self.shape)

    def backward(self, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        return grad  # the engine sums what was repeated


class Slice(View):
    """The elements at a range of positions in each dimension."""

    ranges: Ranges
    examples = [Example((4, 9), ranges=(range(1, 3), range(2, 9, 3)))]

    def infer(self, x: Tensor) -> Spec:
        inside = all(not r or 0 <= r[0] <= r[-1] < size for r, size in zip(self.ranges, x.shape))
        require(inside and len(self.ranges) == x.ndim, f"{self.ranges} do not lie inside it")
        return tuple(map(len, self.ranges)), x.dtype

    def reference(self, xp: Any, x: Array) -> Array:
        return x[as_slices(self.ranges)]

    def restride(self, shape: Shape, strides: Strides) -> tuple[int, Strides]:
        offset = sum(r.start * stride for r, stride in zip(self.ranges, strides)) if all(self.ranges) else 0
        return offset, tuple(r.step * stride for r, stride in zip(self.ranges, strides))

    def backward(self, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        return ops.unslice(grad, ranges=self.ranges, shape=x.shape)


class Unslice(Primitive):
    """Zeros of `shape`, with the input at `ranges`."""

    ranges: Ranges
    shape: Shape
    examples = [Example((2, 3), ranges=(range(1, 3), range(2, 9, 3)), shape=(4, 9))]

    def infer(self, x: Tensor) -> Spec:
        sliced, _ = Slice(self.ranges).infer(Tensor(self.shape, x.dtype, x.backend))
        require(sliced == x.shape, f"it does not fill {self.ranges}")
        return self.shape, x.dtype

    def reference(self, xp: Any, x: Array) -> Array:
        padded = xp.zeros(self.shape, x.dtype)
        padded[as_slices(self.ranges)] = x
        return padded

    def backward(self, grad: Tensor, out: Tensor, x: Tensor) -> Tensor:
        return ops.slice(grad, ranges=self.ranges)


def pieces(shape: Shape, dim: int, sizes: Shape) -> list[Ranges]:
    """The ranges of consecutive pieces along `dim`."""
    return [
        tuple(range(stop - size, stop) if d == dim else range(whole) for d, whole in enumerate(shape))
        for size, stop in zip(sizes, itertools.accumulate(sizes))
    ]


class Split(Op):
    """Consecutive slices along `dim`. As one op, its gradient is one concatenation."""

    sizes: Shape
    dim: int
    examples = [Example((2, 9), sizes=(2, 3, 4), dim=1)]

    def forward(self, x: Tensor) -> list[Tensor]:
        fits = sum(self.sizes) == x.shape[self.dim] and min(self.sizes, default=0) >= 0
        require(fits, f"dimension {self.dim} cannot be cut into {list(self.sizes)}")
        return [ops.slice(x, ranges=ranges) for ranges in pieces(x.shape, self.dim, self.sizes)]

    def backward(self, grad: Any, out: Any, x: Tensor) -> Tensor:
        return cat(grad, self.dim) if len(self.sizes) > 1 else grad


class Cat(Primitive):
    """Join along `dim`."""

    dim: int
    free_backward = True
    examples = [Example((2, 3), (2, 19), (2, 1), dim=1), Example((2, 3), (0, 3), (1, 3), dim=0)]

    def infer(self, *parts: Tensor) -> Spec:
        forms = {(x.ndim, x.shape[: self.dim], x.shape[self.dim + 1 :], x.dtype) for x in parts}
        require(len(forms) == 1 and parts[0].ndim, f"they may differ only in dimension {self.dim}")
        _, before, after, dtype = forms.pop()
        return (*before, sum(x.shape[self.dim] for x in parts), *after), dtype

    def reference(self, xp: Any, *parts: Array) -> Array:
        return xp.concatenate(parts, axis=self.dim)

    def backward(self, grad: Tensor, out: Tensor, *parts: Tensor) -> Any:
        sizes = tuple(x.shape[self.dim] for x in parts)
        return [ops.slice(grad, ranges=ranges) for ranges in pieces(out.shape, self.dim, sizes)]
