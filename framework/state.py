"""State: the only thing that changes. Parameters, gradients, moments and caches are all this."""

from __future__ import annotations

import operator
import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from glassgrad.backend import Array, get_backend
from glassgrad.context import context, origin
from glassgrad.errors import ShapeError, TraceError, UserError
from glassgrad.operands import host_array, promoted
from glassgrad.tensors import Shape, Tensor

_first_use = threading.RLock()


def _in_place(operation: Callable[..., Tensor]) -> Callable[..., Any]:
    return lambda state, other: state.copy_(operation(state, other))


class State(Tensor):
    """A tensor that can be given a new value. What was computed from the old value does not change."""

    def __init__(self, data: Any, dtype: Any = None) -> None:
        backend = data.backend if isinstance(data, Tensor) else get_backend()
        values = host_array(data, dtype, backend)
        super().__init__(values.shape, values.dtype, backend)
        self.borrowers: dict[int, weakref.ref[Tensor]] = {}  # tensors that share its memory
        self._initial: Callable[[], np.ndarray] | None = None
        self._storage: Array = None
        self._created_in = context.trace and weakref.ref(context.trace)
        if any(values.strides) or not values.size or not values.ndim:
            self._storage = backend.upload(values)
        else:  # one number, repeated
            self._initial = partial(np.broadcast_to, values.flat[0], values.shape)

    @classmethod
    def zeros(cls, shape: Shape, dtype: Any = np.float32) -> Any:
        """State that takes no memory until it is first used."""
        if min(shape, default=0) < 0:
            raise ShapeError(f"{origin()} asks for a negative size: {list(shape)}")
        return cls(np.broadcast_to(np.zeros((), dtype), shape))

    def initialise(self, rule: Callable[[], np.ndarray]) -> None:
        """Take the values of `rule()`. If still unused, it is only called when they are needed."""
        if self._storage is None and not context.trace:
            self._initial = rule
        else:
            self.assign(np.asarray(rule(), self.dtype))

    def storage(self) -> Array:
        """The backend's array, which keeps its address for life."""
        if self._storage is None:
            self._fill()
        return self._storage

    def _fill(self) -> None:
        with _first_use:  # two threads must not each draw their own weights
            if not self._initial:
                return
            values = np.asarray(self._initial(), self.dtype)
            self._initial = lambda: values
        array = self.backend.upload(values)  # outside our lock, since a backend calls here inside its own
        with _first_use:
            if self._storage is None:
                self._storage, self._initial = array, None

    def lend(self) -> np.ndarray:
        """The values on the host, with no copy if they are there. They hold only until the next change."""
        return self.backend.lend(self.storage())

    def read(self) -> Tensor:
        if not (trace := context.trace):
            return self._as_leaf(Tensor(self.shape, self.dtype, self.backend, self.storage(), self))
        if self.backend.name != trace.backend.name:
            raise UserError(f"{origin()} uses state of backend {self.backend.name} on {trace.backend.name}")
        if self._created_in and self._created_in() is trace:
            raise TraceError(f"{origin()} uses state made inside a compiled function; make it outside")
        if self not in trace.writes and self not in trace.reads:
            trace.reads[self] = self._as_leaf(trace.placeholder(self.shape, self.dtype))
        value = (trace.writes if self in trace.writes else trace.reads)[self]
        frozen_or_thawed = value.requires_grad != self.requires_grad
        return self._as_leaf(value.detach()) if frozen_or_thawed else value

    def _as_leaf(self, value: Tensor) -> Tensor:
        value.source, value.requires_grad = self, self.requires_grad
        return value

    def assign(self, value: Any) -> None:
        """Take a new value, broadcast to this shape. No gradient flows through an assignment."""
        if isinstance(value, (np.ndarray, int, float)) and not context.trace:
            self._load(np.asarray(value))
            return
        if not isinstance(value, Tensor):
            value = promoted([self.read(), value])[1]
        if (value.shape, value.dtype) != (self.shape, self.dtype):
            self._accept(value.shape, value.dtype)
            value = value.detach().to(self.dtype).expand(self.shape)
        if context.trace:
            context.trace.writes[self] = self._as_leaf(value.detach())
            return
        value = value.read()
        self.release()
        self._storage = self.backend.write(self.storage(), value.array)

    def adopt(self, values: np.ndarray) -> None:
        """`assign` an array that nobody else has. State that is still unused takes it with no copy."""
        if self._storage is None and (values.shape, values.dtype) == (self.shape, self.dtype):
            self._storage = self.backend.adopt(values)
        else:
            self.assign(values)

    def _load(self, values: np.ndarray) -> None:
        self._accept(values.shape, values.dtype)
        values = values.astype(self.dtype, copy=False)
        if self._storage is None:
            self._storage = self.backend.upload(np.broadcast_to(values, self.shape))
        else:
            self.release()
            self._storage = self.backend.write(self._storage, self.backend.stage(values))

    def _accept(self, shape: Shape, dtype: np.dtype) -> None:
        fits = len(shape) <= self.ndim and all(a in (1, b) for a, b in zip(shape[::-1], self.shape[::-1]))
        if not fits or (dtype.kind == "f" and self.dtype.kind != "f"):
            raise ShapeError(f"assign at {origin()}: {dtype}{list(shape)} does not fit {self.describe()}")

    def release(self) -> None:
        """Before a write in place, give a copy to each living tensor that still shares this memory."""
        borrowers, self.borrowers = self.borrowers, {}
        for reference in list(borrowers.values()):
            if (borrower := reference()) is not None:
                borrower.array = self.backend.upload(self.backend.download(borrower.array))

    @property
    def data(self) -> Tensor:
        """The value, cut off from the graph. Setting it assigns, so `p.data -= step` works."""
        return self.detach()

    @data.setter
    def data(self, value: Any) -> None:
        self.assign(value)

    def copy_(self, value: Any) -> State:
        """`assign`, under PyTorch's name and, for a parameter, its demand for `no_grad`."""
        if self.requires_grad and context.grad_enabled:
            raise RuntimeError(f"{origin()} changes a parameter in place; do that under gg.no_grad()")
        self.assign(value)
        return self

    __iadd__, __isub__ = _in_place(operator.add), _in_place(operator.sub)
    __imul__, __itruediv__ = _in_place(operator.mul), _in_place(operator.truediv)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.numpy(),), {"requires_grad": self.requires_grad}
