"""One trace of a function: its plan, and the Python side of the call that the plan stands for."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

import numpy as np

from glassgrad import registry
from glassgrad.action import Action
from glassgrad.backend import Array, Backend
from glassgrad.context import context, origin, scope
from glassgrad.errors import TraceError
from glassgrad.guards import Watched, same
from glassgrad.op import Op
from glassgrad.parameter import Parameter
from glassgrad.plan import Plan
from glassgrad.state import State
from glassgrad.tensors import Tensor
from glassgrad.trace import Trace
from glassgrad.trees import flatten, unflatten


def is_input(value: Any) -> bool:
    """A parameter is not an input: like a module, it is known by identity."""
    return isinstance(value, np.ndarray) or (isinstance(value, Tensor) and not isinstance(value, Parameter))


class Recording:
    """`function`, traced on the structure of `(*args, kwargs)` around inputs that are like `given`."""

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Hashable,
        given: Sequence[Any],
        backend: Backend,
        without: Collection[str],
    ) -> None:
        trace = Trace(backend)
        with scope(backend=backend):
            makers = [State.zeros if isinstance(x, State) else trace.placeholder for x in given]
            inputs = [make(x.shape, x.dtype) for make, x in zip(makers, given)]
        *args, kwargs = unflatten(arguments, iter(inputs))
        trace.guards.pin_attribute(context, "first_row")
        trace.guards.pin("ops", lambda: registry.ops.redefinitions, announced=True)
        trace.survey.explore(function, entry=True)
        trace.survey.explore((*args, *kwargs.values()))
        results: list[Tensor] = []
        try:
            with scope(trace=trace, backend=backend):
                self.structure = flatten(function(*args, **kwargs), lambda x: isinstance(x, Tensor), results)
                results = [trace.admit(x.read()) for x in results]
        finally:
            trace.undo_effects()
        trace.survey.refuse_host_randomness()
        _refuse_changed_arguments((*args, kwargs), arguments, inputs)
        if not trace.guards.hold():  # the function changed what it reads, as only running it can do again
            trace.guards.expire()
        self.guards, self.effects = trace.guards, trace.effects
        self.checks = [(place, failure) for place, (_, failure) in enumerate(trace.checks, len(results))]
        self.differentiable = [place for place, x in enumerate(results) if x.requires_grad]
        self.plan = Plan(trace, inputs, results + [x for x, _ in trace.checks]).optimise(without)
        self.dead_end = Action(Op(), (), (), origin(), spent="call backward inside the compiled function")

    def run(self, arrays: list[Array]) -> Any:
        """Do what calling the function would."""
        outputs = self.plan.run(arrays)
        for (owner, name), value in self.effects.items():
            if isinstance(owner, Watched) and not same(vars(owner).get(name), value):
                Watched.announce()
            vars(owner)[name] = value
        for place, failure in self.checks:
            self.plan.backend.check(outputs[place], failure)
        for place in self.differentiable:  # a later backward must fail loudly, not skip this part
            outputs[place].requires_grad, outputs[place].action = True, self.dead_end
        return unflatten(self.structure, iter(outputs))


def _refuse_changed_arguments(arguments: Any, structure: Hashable, inputs: list[Tensor]) -> None:
    leaves: list[Tensor] = []
    if flatten(arguments, is_input, leaves) != structure or any(map(operator.is_not, leaves, inputs)):
        raise TraceError(
            f"the function compiled at {origin()} changes a list, dict or dataclass that it is given, "
            "which a replay would not do. Return the new values, or assign them to a gg.State."
        )
