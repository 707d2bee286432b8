"""The one function that every op call goes through, and the record that it keeps."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from glassgrad.backend import get_backend
from glassgrad.context import Origin, context, origin
from glassgrad.errors import ShapeError, TraceError, UserError

if TYPE_CHECKING:
    from glassgrad.op import Op
    from glassgrad.tensors import Tensor


@dataclass(eq=False, slots=True)
class Action:
    """One call of an op."""

    op: Op
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    origin: Origin
    body: Sequence[Action] = ()  # in a trace, what a named op expands to
    number: int = field(default_factory=itertools.count().__next__)
    spent: str = ""  # why backward can no longer pass through here


def apply(op: Op, inputs: Sequence[Tensor]) -> Any:
    """Run `op` now, or queue it if this thread is tracing. Returns its outputs, less the saved ones."""
    inputs = [x.read() for x in inputs]
    trace = context.trace
    backend = inputs[0].backend if inputs else get_backend()
    for x in inputs:
        if x.backend.name != backend.name:
            raise UserError(f"{op.name} at {origin()} mixes backends {backend.name} and {x.backend.name}")
        if x.array is None and not trace:
            raise TraceError(f"{op.name} at {origin()} uses a tensor that leaked from a compiled function")
    try:
        action = trace.record(op, inputs) if trace else None
        outputs = action.outputs if action else backend.execute(op, inputs)
    except (ShapeError, IndexError) as error:
        # Raised again by each enclosing op, so the message ends up naming the one that the user called.
        reason = error.__cause__ or error
        given = ", ".join(x.describe() for x in inputs)
        raise type(error)(f"{op.name}({given}) at {origin()}: {reason}") from reason

    results = outputs[: len(outputs) - op.saved]
    if context.grad_enabled and any(x.requires_grad for x in inputs):
        # An eager action keeps twins of its outputs. With no cycle, a dropped graph is freed at once.
        action = action or Action(op, inputs, [output.detach() for output in outputs], origin())
        for index, result in enumerate(results):
            if result.dtype.kind == "f":
                result.requires_grad, result.action, result.index = True, action, index
    return results[0] if len(results) == 1 else tuple(results)
