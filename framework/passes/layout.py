"""Turn views into strides over the buffer behind them, so that they leave the queue."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from glassgrad import registry
from glassgrad.action import Action
from glassgrad.context import Origin, origin
from glassgrad.op import Strides, View
from glassgrad.tensors import Shape, Tensor

if TYPE_CHECKING:
    from glassgrad.plan import Plan


class Layout(NamedTuple):
    """Element `[i, j]` is at `offset + i * strides[0] + j * strides[1]` of `buffer`."""

    buffer: Tensor
    offset: int
    strides: Strides


def stretched(shape: Shape, strides: Strides, wider: Shape) -> Strides:
    """A tensor's strides when it is broadcast to a wider shape."""
    kept = tuple(stride if size > 1 else 0 for size, stride in zip(shape, strides))
    return (0,) * (len(wider) - len(shape)) + kept


@lru_cache(maxsize=4096)
def contiguous(shape: Shape) -> Strides:
    """Row-major strides."""
    strides = [1]
    for size in shape[:0:-1]:
        strides.append(strides[-1] * size)
    return tuple(strides[::-1]) if shape else ()


def is_contiguous(shape: Shape, strides: Strides) -> bool:
    """Whether the elements lie in row-major order with no gaps."""
    return all(size == 1 or a == b for size, a, b in zip(shape, strides, contiguous(shape)))


def fills_buffer(plan: Plan, x: Tensor) -> bool:
    """Whether `x` is all of its buffer, in order."""
    buffer, offset, strides = plan.layout(x)
    whole = offset == 0 and x.numel() == buffer.numel() and is_contiguous(x.shape, strides)
    return whole and buffer not in plan.layouts


def copy_of(x: Tensor, where: Origin) -> Action:
    """An action that copies `x` into a new, contiguous buffer."""
    return Action(registry.ops["cast"](x.dtype), [x], [Tensor(x.shape, x.dtype, x.backend)], where)


def resolve_views(plan: Plan) -> None:
    """Copy only where strides cannot express a reshape, and where a result has no buffer to itself."""
    actions: list[Action] = []
    same: dict[Tensor, Tensor] = {}  # views that change nothing, which must not keep loops from fusing

    def copied(x: Tensor, where: Origin) -> Tensor:
        actions.append(copy_of(x, where))
        return actions[-1].outputs[0]

    for action in plan.actions:
        inputs = [same.get(x, x) for x in action.inputs]
        if not isinstance(action.op, View):
            for place in plan.backend.dense_inputs(
                action.op, [(x.shape, plan.layout(x).strides) for x in inputs]
            ):
                inputs[place] = copied(inputs[place], action.origin)
            actions.append(Action(action.op, inputs, action.outputs, action.origin))
            continue
        (x,), (view,) = inputs, action.outputs
        if action.op.restride(x.shape, plan.layout(x).strides) is None:
            x = copied(x, action.origin)
        buffer, start, strides = plan.layout(x)
        offset, strides = action.op.restride(x.shape, strides) or (0, ())
        plan.layouts[view] = Layout(buffer, start + offset, strides)
        if view.shape == buffer.shape and fills_buffer(plan, view):
            same[view] = buffer

    free = {output for action in actions for output in action.outputs}
    ending = origin()._replace(phase=actions[-1].origin.phase) if actions else origin()

    def exclusive(x: Tensor) -> Tensor:
        if plan.buffer(x) in free and fills_buffer(plan, x):
            free.remove(plan.buffer(x))
            return x
        return copied(same.get(x, x), ending)

    plan.writes = {state: exclusive(value) for state, value in plan.writes.items()}
    plan.outputs = [exclusive(output) for output in plan.outputs]
    plan.actions = actions
