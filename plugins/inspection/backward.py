"""A backward pass, action by action, with its values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from glassgrad import Tensor, autodiff
from glassgrad.action import Action

MOST_SHOWN = 6  # elements of a tensor that is written out in full


def brief(x: Tensor) -> str:
    """A small tensor's values; a large one's shape and range."""
    values = x.numpy()
    if values.size <= MOST_SHOWN:
        return np.array2string(values, separator=", ", formatter={"float": "{:.4g}".format}).replace("\n", "")
    return f"{x.describe()} from {values.min():.4g} to {values.max():.4g}"


@dataclass(frozen=True)
class BackwardStep:
    """One use of the chain rule."""

    action: Action
    received: Sequence[Tensor]  # the gradient of each result, summed over its uses
    sent: Sequence[Tensor | None]  # this action's share of each input's gradient; None if it needs none

    def __repr__(self) -> str:
        lines = [f"{self.action.op}  # {self.action.origin.path or self.action.origin}"]
        for output, grad in zip(self.action.outputs, self.received):
            lines.append(f"  output   {brief(output)}  gets gradient {brief(grad)}")
        for place, (x, share) in enumerate(zip(self.action.inputs, self.sent)):
            lines.append(
                f"  input {place}  {brief(x)}" + ("" if share is None else f"  is sent {brief(share)}")
            )
        return "\n".join(lines)


def backward_steps(
    value: Tensor, gradient: Any = None, each: Callable[[BackwardStep], Any] | None = None
) -> list[BackwardStep]:
    """Do `value.backward(gradient, retain_graph=True)` eagerly, and return its steps in the order taken.

    `each` is called after every step, before the next: the place for a `print` or a `breakpoint`.
    """
    steps = []

    def visit(action: Action, received: Sequence[Tensor], sent: Sequence[Tensor]) -> None:
        shares = iter(sent)
        steps.append(
            BackwardStep(action, received, [next(shares) if x.requires_grad else None for x in action.inputs])
        )
        if each:
            each(steps[-1])

    autodiff.backward(value.read(), gradient, True, visit)
    return steps
