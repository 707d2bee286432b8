"""From numbers and arrays to tensors, and from mixed operands to one dtype."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

import glassgrad as gg
from glassgrad.backend import Backend, get_backend
from glassgrad.context import context, origin
from glassgrad.errors import UserError
from glassgrad.tensors import Tensor

float32, float64 = np.dtype(np.float32), np.dtype(np.float64)
int32, int64, uint32, boolean = np.dtype(np.int32), np.dtype(np.int64), np.dtype(np.uint32), np.dtype(bool)
_RANKS = {dtype: rank for rank, dtype in enumerate([boolean, int32, uint32, int64, float32, float64])}
ON_EVERY_BACKEND = _RANKS.keys() - {float64}
_CATEGORIES = {"b": 0, "i": 1, "u": 1, "f": 2}
_PYTHON_DTYPES = {bool: boolean, int: int64, float: float32}


def host_array(data: Any, dtype: Any, backend: Backend) -> np.ndarray:
    """`data` as a NumPy array of a dtype that the backend has. It may share memory with `data`."""
    array = np.asarray(data, dtype)
    if array.dtype in ON_EVERY_BACKEND:
        return array
    if array.dtype == float64 and backend.has_float64 and (dtype is not None or hasattr(data, "dtype")):
        return array
    if dtype is not None or array.dtype.kind not in _CATEGORIES:
        hint = "; backend numpy has it" if array.dtype == float64 else ""
        raise UserError(f"backend {backend.name} has no dtype {array.dtype} ({origin()}){hint}")
    return array.astype(float32 if array.dtype.kind == "f" else int64)


def tensor(data: Any, dtype: Any = None, requires_grad: bool = False) -> Tensor:
    """Copy numbers, nested lists or an array into a tensor.

    Floats become float32, except that a backend with float64 keeps an array's. With `requires_grad`
    the result is a `Parameter`.
    """
    if requires_grad:
        return gg.parameter.Parameter(data, dtype)
    if isinstance(data, Tensor):
        return data.detach().to(dtype or data.dtype)
    if context.trace and isinstance(data, np.ndarray):
        context.trace.guards.pin_array(data)
    backend = get_backend()
    array = host_array(data, dtype, backend)
    return Tensor(array.shape, array.dtype, backend, backend.upload(array))


@lru_cache(maxsize=1024)
def _constant(value: float, sign: float, dtype: np.dtype, backend: Backend) -> Tensor:
    return Tensor((), dtype, backend, backend.upload(host_array(value, dtype, backend)))


def constant(value: float, dtype: np.dtype, backend: Backend) -> Tensor:
    """A Python number as a tensor. Kernels read it from memory, so a new value needs no new kernel."""
    return _constant(value, math.copysign(1, value), dtype, backend)  # the cache takes 0.0 for -0.0


def _backend_of(values: Sequence[Any]) -> Backend:
    return next((value.backend for value in values if isinstance(value, Tensor)), None) or get_backend()


def _on(backend: Backend, value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value
    with gg.use_backend(backend):
        return tensor(value)


def as_tensors(values: Sequence[Any]) -> Sequence[Tensor]:
    """Operands as tensors, on the backend of those that already are."""
    return [value if isinstance(value, Tensor) else _on(_backend_of(values), value) for value in values]


def promoted(values: Sequence[Any], floating: bool = False, beside: Sequence[Any] = ()) -> list[Tensor]:
    """Operands in one dtype, by PyTorch's rule: a Python number counts only if it is of a higher kind."""
    shared = {x.dtype if isinstance(x, Tensor) else type(x) for x in values}
    if len(shared) == 1 and isinstance(values[0], Tensor) and (values[0].dtype.kind == "f" or not floating):
        return list(values)
    backend = _backend_of([*values, *beside])
    values = [value.item() if isinstance(value, np.generic) else value for value in values]
    values = [value if isinstance(value, int | float) else _on(backend, value) for value in values]
    dtype = max((x.dtype for x in values if isinstance(x, Tensor)), key=_RANKS.__getitem__, default=boolean)
    numbers = [_PYTHON_DTYPES.get(type(x), int64) for x in values if not isinstance(x, Tensor)]
    for other in numbers + [float32] * floating:
        if _CATEGORIES[other.kind] > _CATEGORIES[dtype.kind]:
            dtype = other
    return [x.to(dtype) if isinstance(x, Tensor) else constant(x, dtype, backend) for x in values]
