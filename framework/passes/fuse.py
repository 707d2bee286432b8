"""Gather pointwise maths and reductions into loops that touch memory once.

A loop runs over a shape, seen as rows by columns. Its members are pointwise actions of that shape,
reductions along a row, pointwise actions on the one value a row that those give, and reductions down
the columns or over everything. The last kind are only complete when the loop ends, so they are
collected in a fixed number of parts and finished by a second loop: the order of a sum never depends
on the number of threads.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from glassgrad.action import Action
from glassgrad.backend import Backend
from glassgrad.op import Op, Pointwise, Primitive, Reduction, Spec
from glassgrad.passes.layout import Layout
from glassgrad.tensors import Shape, Tensor

if TYPE_CHECKING:
    from glassgrad.plan import Plan

MOST_MEMBERS = 64  # bounds a kernel's compile time
LEAST_PART = 16384  # elements


class Partial(Primitive, register=False):
    """The first half of a reduction down columns or over everything: one row for each run of rows."""

    op: Reduction
    parts: int

    def infer(self, x: Tensor) -> Spec:
        return (self.parts, self.op.infer(x)[0][-1]), x.dtype

    def reference(self, xp: Any, x: Any) -> Any:
        rows = x.reshape(-1, x.shape[-1])
        fold = type(self.op)((0, 1) if x.ndim - 1 in self.op.dims else (0,))
        bounds = [len(rows) * part // self.parts for part in range(self.parts + 1)]
        return xp.concatenate([fold.reference(xp, rows[a:b]) for a, b in pairwise(bounds)])


@dataclass(eq=False)
class Loop:
    """Actions that run together over `shape`."""

    shape: Shape
    members: list[Action] = field(default_factory=list)
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    counters: dict[Tensor, Layout] = field(default_factory=dict)  # views of an `arange`: never in memory
    parts: int = 0  # if it reduces across rows, the number of runs that the rows are cut into

    def along_rows(self, action: Action) -> bool:
        """Whether a member reduces each row to one value."""
        return isinstance(action.op, Reduction) and action.op.dims == tuple(range(len(self.shape)))[-1:]

    def across_rows(self, action: Action) -> bool:
        """Whether a member reduces down the columns or over everything."""
        return isinstance(action.op, Reduction | Partial) and not self.along_rows(action)


class Fused(Op, register=False):
    """A loop as one action."""

    loop: Loop

    def __repr__(self) -> str:
        names = ["arange"] * len(self.loop.counters) + [member.op.name for member in self.loop.members]
        return f"fused[{' '.join(names)}]"

    def evaluate(self, backend: Backend, inputs: Sequence[Tensor]) -> list[Tensor]:
        """What the loop means: its members, one after another."""
        values = dict(zip(self.loop.inputs, inputs))
        for x, (_, offset, strides) in self.loop.counters.items():
            counts = offset + sum(index * stride for index, stride in zip(np.indices(x.shape), strides))
            values[x] = Tensor(x.shape, x.dtype, backend, backend.upload(np.asarray(counts, x.dtype)))
        for member in self.loop.members:
            values |= zip(member.outputs, backend.execute(member.op, [values[x] for x in member.inputs]))
        return [values[x] for x in self.loop.outputs]


def fuse_loops(plan: Plan) -> None:
    """Let each action join the loops that feed it, while nothing outside them has needed their values."""
    counting = {action.outputs[0] for action in plan.actions if action.op.name == "arange"}
    order = {action: place for place, action in enumerate(plan.actions)}
    queue: dict[Loop | Action, int] = {}  # each goes where its last member stood
    open_loops: dict[Loop, None] = {}
    makers: dict[Tensor, Loop] = {}
    unfinished: set[Tensor] = set()
    latest: Loop | None = None

    for place, action in enumerate(plan.actions):
        feeding = {x: loop for x in action.inputs if (loop := makers.get(plan.buffer(x))) in open_loops}
        for x, loop in feeding.items():
            if x in plan.layouts or x in unfinished or len(loop.members) >= MOST_MEMBERS:
                open_loops.pop(loop, None)
        candidates = [loop for loop in dict.fromkeys(feeding.values()) if loop in open_loops]
        shape = _loop_shape(action, candidates)
        joined = [loop for loop in candidates if loop.shape == shape]
        for loop in candidates:
            if loop not in joined:
                del open_loops[loop]
        if shape is None:
            queue[action] = place
            continue
        if not joined and latest in open_loops and _reads_the_same(latest, action, shape):
            joined = [latest]
        latest = Loop(shape, sorted([m for loop in joined for m in loop.members], key=order.__getitem__))
        latest.members.append(action)
        for loop in joined:
            del open_loops[loop], queue[loop]
        makers |= {member.outputs[0]: latest for member in latest.members}
        open_loops[latest], queue[latest] = None, place
        if latest.across_rows(action):
            unfinished.add(action.outputs[0])

    wanted = set(map(plan.buffer, plan.results))
    for action in plan.actions:
        home = makers.get(action.outputs[0])
        wanted |= {plan.buffer(x) for x in action.inputs if makers.get(plan.buffer(x)) is not home}
    plan.actions = []
    for item in sorted(queue, key=queue.__getitem__):
        if isinstance(item, Loop):
            plan.actions += _close(plan, item, wanted, counting)
        elif item.outputs[0] in counting:  # dead, unless a kernel that is not a loop reads it
            (count,) = item.outputs
            loop = Loop(count.shape, outputs=[count], counters={count: plan.layout(count)})
            plan.actions.append(Action(Fused(loop), [], [count], item.origin))
        else:
            plan.actions.append(item)


def _loop_shape(action: Action, feeding: list[Loop]) -> Shape | None:
    """The shape of the loop that an action belongs in, if any."""
    if isinstance(action.op, Reduction):
        return action.inputs[0].shape
    if not isinstance(action.op, Pointwise):
        return None
    shape = action.outputs[0].shape
    return next((loop.shape for loop in feeding if shape == (*loop.shape[:-1], 1) and loop.shape), shape)


def _reads_the_same(loop: Loop, action: Action, shape: Shape) -> bool:
    """Two loops over the same large input are better as one."""
    large = {x for x in action.inputs if x.shape == shape and x.shape}
    shared = any(not large.isdisjoint(member.inputs) for member in loop.members)
    return shared and loop.shape == shape and len(loop.members) < MOST_MEMBERS


def _close(plan: Plan, loop: Loop, wanted: set[Tensor], counting: set[Tensor]) -> list[Action]:
    """A loop's action, followed by those that finish its reductions."""
    finishing = []
    rows = math.prod(loop.shape[:-1])
    for place, member in enumerate(loop.members):
        if isinstance(member.op, Reduction) and loop.across_rows(member):
            loop.parts = max(min(plan.backend.most_parts, rows // 8, math.prod(loop.shape) // LEAST_PART), 1)
            if loop.parts > 1:
                (x,), (result,) = member.inputs, member.outputs
                partial = Partial(member.op, loop.parts)
                parts = Tensor(*partial.infer(x), x.backend)
                wanted.add(parts)
                loop.members[place] = Action(partial, [x], [parts], member.origin)
                last = Action(type(member.op)((0,)), [parts], [result], member.origin)
                second = Loop(parts.shape, [last], [parts], [result], parts=1)
                finishing.append(Action(Fused(second), [parts], [result], member.origin))
    made = dict.fromkeys(member.outputs[0] for member in loop.members)
    needed = dict.fromkeys(x for member in loop.members for x in member.inputs if x not in made)
    loop.counters = {x: plan.layout(x) for x in needed if plan.buffer(x) in counting}
    loop.inputs = [x for x in needed if x not in loop.counters]
    loop.outputs = [x for x in made if x in wanted]
    fused = Action(Fused(loop), loop.inputs, loop.outputs, loop.members[-1].origin)
    return [fused, *finishing] if loop.outputs else []
