"""The action queue: what one run of a function did, recorded instead of computed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from glassgrad.action import Action
from glassgrad.backend import Backend
from glassgrad.context import context, origin, scope
from glassgrad.errors import TraceError
from glassgrad.guards import Guards, Watched
from glassgrad.op import Op, Primitive, results_of
from glassgrad.survey import Survey
from glassgrad.tensors import Tensor
from glassgrad.trees import flatten

if TYPE_CHECKING:
    from glassgrad.state import State

Failure = Callable[[], Exception]
_UNSET = object()


class Trace:
    """A function as a pure mapping: from inputs and old state, to outputs and new state."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.actions: list[Action] = []
        self.reads: dict[State, Tensor] = {}  # each state's value on entry
        self.writes: dict[State, Tensor] = {}  # and its latest, if it was assigned
        self.checks: list[tuple[Tensor, Failure]] = []
        self.guards = Guards()
        self.survey = Survey(self.guards)
        self.effects: dict[tuple[Any, str], Any] = {}  # Python attributes that a replay must set
        self._before: dict[tuple[Any, str], Any] = {}
        self._known: set[Tensor] = set()
        self._captured: dict[Tensor, Tensor] = {}

    def placeholder(self, shape: tuple[int, ...], dtype: Any) -> Tensor:
        """A tensor that has no values until a replay."""
        tensor = Tensor(shape, dtype, self.backend)
        self._known.add(tensor)
        return tensor

    def admit(self, tensor: Tensor) -> Tensor:
        """What stands for `tensor` in the queue: itself if it was traced, else a constant of its own."""
        if tensor.requires_grad and tensor.array is not None and context.grad_enabled:
            raise TraceError(f"gradients cannot flow out of a compiled function at {origin()}; use detach()")
        if tensor.array is None and tensor not in self._known:
            raise TraceError(f"{origin()} uses a tensor that leaked from another compiled call")
        if tensor.array is None or (not tensor.shape and tensor.source is None):
            return tensor
        if tensor not in self._captured:  # it may be a view, or share memory with state
            copy = Tensor(tensor.shape, tensor.dtype, tensor.backend, tensor.backend.upload(tensor.numpy()))
            self._captured[tensor] = copy
        return self._captured[tensor]

    def record(self, op: Op, inputs: Sequence[Tensor]) -> Action:
        """Queue one call. A named op's `forward` is traced too, and kept as the action's body."""
        action = Action(op, [self.admit(x) for x in inputs], (), origin())
        if isinstance(op, Primitive):
            action.outputs = [self.placeholder(*op.infer(*inputs))]
        else:
            queue, self.actions = self.actions, []
            try:
                with scope(grad_enabled=False, origin=action.origin):
                    action.outputs = self._own(results_of(op, inputs))
            finally:
                action.body, self.actions = self.actions, queue
        self.actions.append(action)
        return action

    def _own(self, results: Sequence[Tensor]) -> list[Tensor]:
        """A result that is an input, or stands twice, is renamed: each tensor has one maker."""
        made = {output for action in self.actions for output in action.outputs}
        outputs = []
        for result in results:
            outputs.append(result if result in made else result.detach())
            made.discard(result)
        return outputs

    def undo_effects(self) -> None:
        """Tracing computes nothing, so it must leave Python's side as it found it."""
        for (owner, name), value in self._before.items():
            if value is _UNSET:
                del vars(owner)[name]
            else:
                vars(owner)[name] = value


def set_attribute(owner: Any, name: str, value: Any) -> None:
    """Set an attribute; inside a compiled function, on every replay too."""
    if trace := context.trace:
        tensors: list[Tensor] = []
        flatten(value, lambda x: isinstance(x, Tensor), tensors)
        if not trace._known.isdisjoint(tensors):
            raise TraceError(
                f"{origin()} keeps a traced tensor in the attribute {name!r}, which a replay would not "
                "update. Return it, or assign it to a gg.State."
            )
        if isinstance(owner, Watched):  # as it is before the change
            trace.guards.watch(owner, name)
        trace._before.setdefault((owner, name), vars(owner).get(name, _UNSET))
        trace.effects[owner, name] = value
    vars(owner)[name] = value


def get_attribute(owner: Any, name: str) -> Any:
    """Read an attribute; inside a compiled function, the plan then holds only while it has this value."""
    if (trace := context.trace) and (owner, name) not in trace.effects:
        trace.guards.pin_attribute(owner, name)
    return getattr(owner, name)


def check(condition: Tensor, failure: Failure) -> None:
    """Raise `failure()` unless a one-element tensor is true: now, or after each replay if compiled."""
    if context.trace:
        context.trace.checks.append((condition.read(), failure))
    elif not condition.item():
        raise failure()
