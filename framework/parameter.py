"""The parameter: state that is learned, and the record of which ones have a gradient."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from glassgrad.backend import use_backend
from glassgrad.context import context, origin
from glassgrad.errors import ShapeError, TraceError
from glassgrad.guards import Watched
from glassgrad.state import State
from glassgrad.tensors import Tensor
from glassgrad.trace import get_attribute, set_attribute


class Ledger:
    """Which parameters of a set have a gradient, a bit for each. Clearing it is all that `zero_grad` does.

    A gradient's memory is never wiped: while its bit is clear, the next backward overwrites it.
    """

    def __init__(self, parameters: Iterable[Parameter]) -> None:
        self.written = 0
        for place, parameter in enumerate(parameters):
            self.written |= parameter.has_grad << place
            parameter.join(self, 1 << place)

    def clear(self) -> None:
        """Forget every gradient."""
        set_attribute(self, "written", 0)


class Parameter(State, Watched):
    """State that is learned: backward leaves its gradient in `.grad`."""

    def __init__(self, data: Any, dtype: Any = None, requires_grad: bool = True) -> None:
        super().__init__(data, dtype)
        if requires_grad and self.dtype.kind != "f":
            raise ShapeError(f"Parameter({self.describe()}) at {origin()}: only floats have gradients")
        self.requires_grad = requires_grad
        with use_backend(self.backend):
            self._grad = State.zeros(self.shape, self.dtype)
        self._own = Ledger([])
        self._entries = [(self._own, 1)]

    def join(self, ledger: Ledger, bit: int) -> None:
        """Be accounted for in an optimiser's ledger."""
        if context.trace:
            raise TraceError(f"{origin()} makes an optimiser inside a compiled function; make it outside")
        self._entries = [entry for entry in self._entries if entry[0] is not self._own] + [(ledger, bit)]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("requires_grad", "_entries") and name in vars(self):
            Watched.announce()
            set_attribute(self, name, value)
        else:
            super().__setattr__(name, value)

    def read(self) -> Tensor:
        if context.trace:
            context.trace.guards.watch(self, "requires_grad")
        return super().read()

    def _ledgers(self) -> list[tuple[Ledger, int]]:
        if context.trace:
            context.trace.guards.watch(self, "_entries")
        return self._entries

    def requires_grad_(self, requires_grad: bool = True) -> Parameter:
        """Freeze or thaw."""
        self.requires_grad = requires_grad
        return self

    @property
    def has_grad(self) -> bool:
        """Whether a backward has reached this parameter since gradients were last cleared."""
        return all(get_attribute(ledger, "written") & bit for ledger, bit in self._ledgers())

    @property
    def grad(self) -> Tensor | None:
        """The gradient so far, or `None`."""
        return self._grad.read() if self.has_grad else None

    @grad.setter
    def grad(self, value: Tensor | None) -> None:
        if value is not None:
            self._grad.assign(value)
        for ledger, bit in self._ledgers():
            written = get_attribute(ledger, "written")
            set_attribute(ledger, "written", written & ~bit if value is None else written | bit)
