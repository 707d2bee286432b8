"""Reverse-mode differentiation: visit the actions behind a value, newest first, and record more."""

from collections.abc import Callable, Sequence
from typing import Any

from glassgrad.action import Action, apply
from glassgrad.context import context, origin, scope
from glassgrad.errors import ShapeError, require
from glassgrad.functions.creation import ones_like, zeros_like
from glassgrad.op import Op, as_tuple
from glassgrad.operands import as_tensors
from glassgrad.parameter import Parameter
from glassgrad.tensors import Tensor

Visitor = Callable[[Action, Sequence[Tensor], Sequence[Tensor]], None]


class Gradient(Op, register=False):
    """An op's backward rule as an op of its own, so that it too is fused, or claimed by a kernel.

    Inputs: a gradient for each result, then the op's outputs, then its inputs.
    Outputs: a gradient for each input that is `wanted`.
    """

    op: Op
    results: int
    wanted: tuple[bool, ...]

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{self.op.name}.backward"

    def __repr__(self) -> str:
        return f"{self.op}.backward"

    def forward(self, *tensors: Tensor) -> list[Tensor]:
        count = len(self.wanted)
        grads, outputs, inputs = tensors[: self.results], tensors[self.results : -count], tensors[-count:]
        rules = as_tuple(self.op.backward(_one_or_all(grads), _one_or_all(outputs), *inputs))
        require(len(rules) >= count, f"the rule gave {len(rules)} gradients for {count} inputs")
        return [
            zeros_like(x) if grad is None else _unbroadcast(grad, x)
            for grad, x, wanted in zip(rules, inputs, self.wanted)
            if wanted
        ]


def _one_or_all(tensors: Sequence[Tensor]) -> Any:
    return tensors[0] if len(tensors) == 1 else tensors


def _unbroadcast(grad: Tensor, x: Tensor) -> Tensor:
    """An input that was stretched was used many times, so its gradient is the sum over those uses."""
    if grad.shape != x.shape:
        padded = (1,) * (grad.ndim - x.ndim) + x.shape
        fits = len(padded) == grad.ndim and all(size in (1, full) for size, full in zip(padded, grad.shape))
        require(fits, f"the rule gave a gradient {grad.describe()} for an input {x.describe()}")
        stretched = [dim for dim, size in enumerate(padded) if size == 1]
        grad = grad.sum(stretched, keepdim=True).reshape(x.shape)
    return grad.to(x.dtype)


def actions_behind(value: Tensor) -> list[Action]:
    """The actions that a gradient would pass through on its way from `value`, oldest first."""
    found: set[Action] = set()
    pending = [value]
    while pending:
        x = pending.pop()
        if x.action is None:
            if not isinstance(x.source, Parameter):
                raise RuntimeError("make tensors that need gradients with gg.tensor(..., requires_grad=True)")
        elif x.action not in found:
            action = x.action
            if action.spent:
                raise RuntimeError(f"backward at {origin()} cannot pass {action.origin}: {action.spent}")
            if not hasattr(action.op, "backward"):
                raise NotImplementedError(f"{action.op.name} at {action.origin} has no gradient rule")
            found.add(action)
            pending += [x for x in action.inputs if x.requires_grad]
    return sorted(found, key=lambda action: action.number)


def backward(value: Tensor, seed: Any, retain_graph: bool, visit: Visitor | None = None) -> None:
    """Add d(value)/d(parameter), weighted by `seed`, to each parameter's gradient.

    `visit` is shown each action, the gradients of its results, and those of the inputs that need one.
    """
    if not value.requires_grad:
        raise RuntimeError(
            f"backward at {origin()}: nothing behind this tensor requires a gradient "
            "(gradients themselves never do: second derivatives are not supported)"
        )
    if seed is None and value.numel() != 1:
        raise ShapeError(f"backward({value.describe()}) at {origin()}: needs a scalar, or a gradient")
    seed = ones_like(value) if seed is None else as_tensors([value, seed])[1].detach().to(value.dtype)
    if seed.shape != value.shape:
        raise ShapeError(f"backward({value.describe()}) at {origin()}: the gradient is {seed.describe()}")

    sums: dict[Any, Tensor] = {}

    def receive(x: Tensor, grad: Tensor) -> None:
        key = (x.action, x.index) if x.action else x.source
        sums[key] = sums[key] + grad if key in sums else grad

    actions = actions_behind(context.trace.admit(value) if context.trace else value)
    with scope(grad_enabled=False, backend=value.backend, origin=None, phase="backward"):
        receive(value, seed)
        while actions:
            action = actions.pop()
            context.origin = action.origin._replace(phase="backward")
            arriving = _take_gradients(action, sums)
            leaving = _step_back(action, arriving)
            if visit:
                visit(action, arriving, leaving)
            for x, grad in zip([x for x in action.inputs if x.requires_grad], leaving):
                receive(x, grad)
            if not retain_graph:
                action.spent = "an earlier backward freed its graph; pass retain_graph=True to that one"
                if not context.trace:
                    action.inputs = action.outputs = ()
        context.origin = None
        for parameter, grad in sums.items():
            parameter.grad = parameter.grad + grad if parameter.has_grad else grad


def _take_gradients(action: Action, sums: dict[Any, Tensor]) -> list[Tensor]:
    """What has been gathered for each of an action's results: zeros, for one that was not used."""
    results = action.outputs[: len(action.outputs) - action.op.saved]
    grads = [sums.pop((action, index), None) for index in range(len(results))]
    return [zeros_like(out) if grad is None else grad for grad, out in zip(grads, results)]


def _step_back(action: Action, grads: Sequence[Tensor]) -> Sequence[Tensor]:
    """The gradients of an action's inputs, from those of its results."""
    rule = Gradient(action.op, len(grads), tuple(x.requires_grad for x in action.inputs))
    tensors = [*grads, *action.outputs, *action.inputs]
    return rule.forward(*tensors) if action.op.free_backward else as_tuple(apply(rule, tensors))
