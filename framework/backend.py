"""The backend contract, and the choice of backend."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from glassgrad import registry
from glassgrad.context import context, scope

if TYPE_CHECKING:
    from glassgrad.op import Op
    from glassgrad.plan import Plan
    from glassgrad.tensors import Tensor

Array = Any  # whatever the backend keeps values in
Replay = Callable[[Sequence[Array]], list[Array]]


class Backend(ABC):
    """Where arrays live and how actions run. Defining a subclass registers it under its `name`."""

    name: ClassVar[str]
    xp: ClassVar[Any]  # the NumPy-like namespace that primitives' references are written against
    passes: tuple[str, ...] = ("expand", "dead")
    own_passes: Mapping[str, Callable[[Plan], None]] = {}  # that `passes` may name, beside the shared ones
    has_float64: ClassVar[bool] = False
    most_parts: ClassVar[int] = 32  # that a reduction across rows is cut into

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            registry.backends.define(cls.name, cls)

    @abstractmethod
    def upload(self, values: np.ndarray) -> Array:
        """Copy values from the host into a new contiguous array."""

    @abstractmethod
    def download(self, array: Array) -> np.ndarray:
        """Copy an array's values to the host."""

    @abstractmethod
    def bind(self, plan: Plan) -> Replay:
        """Make the function that runs a plan: from inputs to new output arrays, updating state.

        An input is an array, or a `State` that was passed as an argument: see `plan.actual`.
        """

    def stage(self, values: np.ndarray) -> Array:
        """Like `upload`, for an argument that is read during one replay and not kept."""
        return self.upload(values)

    def adopt(self, values: np.ndarray) -> Array:
        """Like `upload`, for values that nobody else has, which the backend may keep where they are."""
        return self.upload(values)

    def lend(self, array: Array) -> np.ndarray:
        """Like `download`, for values that are read at once and not kept."""
        return self.download(array)

    def write(self, target: Array, values: Array) -> Array:
        """Give a piece of state new values, and return its array. Plans rely on it staying in place."""
        target[...] = values
        return target

    def claims(self, op: Op) -> bool:
        """Whether this backend has its own kernel for a named op, which is then not expanded."""
        return False

    def dense_inputs(self, op: Op, layouts: Sequence[tuple[tuple[int, ...], tuple[int, ...]]]) -> list[int]:
        """Given each input's shape and strides, those that the op's kernel needs copied to be contiguous."""
        return []

    def check(self, condition: Tensor, failure: Callable[[], Exception]) -> None:
        """Raise `failure()` if a replay's one-element output is false. A device may wait until a download."""
        if not condition.item():
            raise failure()

    def execute(self, op: Op, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Run one op now. By default, through the op's own definition."""
        return op.evaluate(self, inputs)


_default = "cpu"
_chosen: Backend | None = None


@cache
def _create(name: str, **options: Any) -> Backend:
    return registry.backends[name](**options)


def get_backend() -> Backend:
    """The backend that new tensors are made on."""
    return context.backend or _chosen or _create(_default)


def _resolve(backend: str | Backend | None, options: dict[str, Any]) -> Backend:
    return _create(backend, **options) if isinstance(backend, str) else backend or get_backend()


def set_backend(backend: str | Backend, **options: Any) -> Backend:
    """Choose the backend for the whole process."""
    global _chosen
    _chosen = _resolve(backend, options)
    return _chosen


@contextmanager
def use_backend(backend: str | Backend | None, **options: Any) -> Iterator[Backend]:
    """Choose the backend for a block, in this thread. `None` keeps the current one."""
    chosen = _resolve(backend, options)
    with scope(backend=chosen):
        yield chosen
