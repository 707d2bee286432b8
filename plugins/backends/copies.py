"""Primitives that only move elements about, as loops: a backend needs no kernel of its own for them."""

from collections.abc import Iterator

from glassgrad import Plan, Tensor
from glassgrad.action import Action
from glassgrad.operands import constant
from glassgrad.passes.fuse import Loop
from glassgrad.passes.layout import Layout, copy_of
from glassgrad.plugins.ops.views import Ranges, Slice, pieces


def loops_of(plan: Plan, action: Action) -> Iterator[Loop]:
    """The loops that do a `fused`, `cat` or `unslice` action."""
    settings, out = vars(action.op), action.outputs[0]
    if action.op.name == "fused":
        yield settings["loop"]
        return
    if action.op.name == "cat":
        windows = pieces(out.shape, settings["dim"], tuple(x.shape[settings["dim"]] for x in action.inputs))
    else:
        windows = [settings["ranges"]]
        yield zero_fill(action)
    for x, ranges in zip(action.inputs, windows):
        if x.numel():
            yield _copy(action, x, _window(plan, out, ranges))


def table_copy(plan: Plan, action: Action) -> Iterator[Loop]:
    """The copy that an op which changes rows starts from, unless it was given the table's own memory."""
    table, (out,) = action.inputs[0], action.outputs
    if not plan.places[out].is_same(plan.places.get(plan.buffer(table))):
        yield _copy(action, table, out)


def zero_fill(action: Action) -> Loop:
    """The loop that sets an action's output to zero."""
    (out,) = action.outputs
    return _copy(action, constant(0, out.dtype, out.backend), out)


def _copy(action: Action, source: Tensor, target: Tensor) -> Loop:
    member = copy_of(source, action.origin)
    member.outputs = [target]
    return Loop(target.shape, [member], [source], [target])


def _window(plan: Plan, x: Tensor, ranges: Ranges) -> Tensor:
    """A slice of `x` to write into."""
    buffer, start, strides = plan.layout(x)
    window = Tensor(*Slice(ranges).infer(x), x.backend)
    offset, strides = Slice(ranges).restride(x.shape, strides)
    plan.layouts[window] = Layout(buffer, start + offset, strides)
    return window
