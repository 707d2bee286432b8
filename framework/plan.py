"""The plan: a recorded queue, rewritten by passes until a backend can replay it."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterable, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from glassgrad.action import Action
from glassgrad.backend import Array, Replay
from glassgrad.errors import TraceError, UserError
from glassgrad.passes import PASSES
from glassgrad.passes.layout import Layout, contiguous
from glassgrad.state import State
from glassgrad.tensors import Tensor

if TYPE_CHECKING:
    from glassgrad.passes.memory import Place
    from glassgrad.trace import Trace

_is_borrowed = attrgetter("borrowers")


class Plan:
    """Actions that turn inputs and old state into outputs and new state. `print` one to read it."""

    def __init__(self, trace: Trace, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        self.backend = trace.backend
        self.actions = trace.actions
        self.inputs, self.outputs = list(inputs), list(outputs)
        self.reads, self.writes = dict(trace.reads), dict(trace.writes)
        self._passed = {x: number for number, x in enumerate(inputs) if isinstance(x, State)}
        self.layouts: dict[Tensor, Layout] = {}  # of views; any other tensor fills a buffer of its own
        self.places: dict[Tensor, Place] = {}  # of buffers
        self.arena_bytes = 0
        self.passes: list[str] = []
        self._known_passes = {**PASSES, **self.backend.own_passes}
        self._replay: Replay | None = None

    def optimise(self, without: Collection[str] = ()) -> Plan:
        """Run the backend's passes, in order."""
        if unknown := set(without) - self._known_passes.keys():
            known = ", ".join(self._known_passes)
            raise UserError(f"no pass is named {unknown.pop()!r}; the passes are {known}")
        if "layout" in without:  # it gives each result a buffer of its own, which "memory" relies on
            without = {*without, "memory"}
        for name in self.backend.passes:
            if name not in without:
                self.apply(name)
        return self

    def apply(self, name: str) -> None:
        """Run one pass."""
        self._known_passes[name](self)
        self.passes.append(name)

    def layout(self, tensor: Tensor) -> Layout:
        """Which buffer holds a tensor's elements, and where in it."""
        return self.layouts.get(tensor) or Layout(tensor, 0, contiguous(tensor.shape))

    def buffer(self, tensor: Tensor) -> Tensor:
        """The tensor whose memory this one is a view of, or itself."""
        return self.layouts[tensor].buffer if tensor in self.layouts else tensor

    @property
    def results(self) -> list[Tensor]:
        """Everything that outlives a replay."""
        return [*self.writes.values(), *self.outputs]

    @property
    def state_bytes(self) -> int:
        """The size of all the state that the plan reads or writes."""
        return sum(state.numel() * state.dtype.itemsize for state in self.reads | self.writes)

    def actual(self, state: State, inputs: Sequence[Any]) -> State:
        """The state that a replay means by one of `reads` or `writes`: itself, unless it is an argument."""
        return inputs[self._passed[state]] if state in self._passed else state

    def run(self, arrays: Sequence[Array | State]) -> list[Tensor]:
        """Replay. Kernels are bound, and memory is taken, the first time."""
        if self._replay is None:
            self._replay = self.backend.bind(copy.copy(self))  # a cycle would keep dropped weights alive
        for state in filter(_is_borrowed, self.writes):
            state.release()
        if self._passed:
            self._release([arrays[number] for number in self._passed.values()])
        return [Tensor(x.shape, x.dtype, self.backend, y) for x, y in zip(self.outputs, self._replay(arrays))]

    def _release(self, passed: list[State]) -> None:
        if len(set(passed)) < len(passed) or any(x in self.reads or x in self.writes for x in passed):
            raise TraceError("a compiled function reaches one piece of state under two names")
        for state in passed:
            state.release()

    def __repr__(self) -> str:
        return "\n".join(self.listing({}))

    def listing(self, names: dict[Tensor, str]) -> list[str]:
        """A line for each action, then one for the outputs. Tensors not yet in `names` are added to it."""
        defaults = {x: f"input{place}" for place, x in enumerate(self.inputs)}
        defaults |= {x: f"state{place}" for place, x in enumerate(self.reads.values())}
        names |= defaults | names

        def listed(tensors: Iterable[Tensor]) -> str:
            return ", ".join(
                f"{x.item():.4g}"
                if x.array is not None and not x.shape
                else names.setdefault(self.buffer(x), f"t{len(names)}") + "'" * (x in self.layouts)
                for x in tensors
            )

        def line(action: Action) -> str:
            call = f"{listed(action.outputs)} = {action.op}({listed(action.inputs)})"
            return f"{call:<70} # {action.outputs[0].describe()} {action.origin.path} {action.origin}"

        return [*map(line, self.actions), f"return {listed(self.outputs)}"]
