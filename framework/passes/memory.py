"""Give every buffer a place: in a piece of state, in a result, or at an offset of one arena."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from glassgrad.action import Action
from glassgrad.context import origin
from glassgrad.op import Pointwise
from glassgrad.passes.fuse import Fused, Loop
from glassgrad.passes.layout import copy_of, fills_buffer
from glassgrad.tensors import Tensor

if TYPE_CHECKING:
    from glassgrad.plan import Plan

ALIGNMENT = 64  # bytes: a cache line, and the widest vector


@dataclass(eq=False)
class Block:
    """A stretch of the arena, in use from action `first` to action `last`."""

    size: int
    first: int
    last: int
    offset: int = 0


class Place(NamedTuple):
    """Where a buffer is: a `Block`, a `State`, or the number of an input or output."""

    kind: Literal["arena", "state", "input", "output"]
    where: Any

    def is_same(self, other: Place | None) -> bool:
        """Whether both are one place. `==` would compare the values of states."""
        if other is None or other.kind != self.kind:
            return False
        return self.where is other.where if self.kind == "state" else self.where == other.where


class _Lifetimes:
    """When each buffer is written, and when it is last read."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.first = {x: step for step, action in enumerate(plan.actions) for x in action.outputs}
        self.last = dict(self.first)
        for step, action in enumerate(plan.actions):
            self.last |= dict.fromkeys(map(plan.buffer, action.inputs), step)
        self.last |= dict.fromkeys(map(plan.buffer, plan.results), len(plan.actions))

    def overwritable(self, output: Tensor) -> list[Tensor]:
        """The buffers that die as `output` is written, and that its action may write over."""
        plan, step = self.plan, self.first[output]
        action = plan.actions[step]
        buffers = [plan.buffer(x) for x in action.inputs]
        return [
            plan.buffer(x)
            for x in _read_before_written(action, output)
            if (x.shape, x.dtype) == (output.shape, output.dtype)
            and fills_buffer(plan, x)
            and self.last[plan.buffer(x)] == step
            and sum(buffer is plan.buffer(x) for buffer in buffers) == 1
        ]


def _read_before_written(action: Action, output: Tensor) -> list[Tensor]:
    """The inputs of which each element is done with once that element of `output` is written."""
    op = action.op
    if isinstance(op, Fused):
        # A reduction may have its input's shape, but it starts from a blank before any is read.
        pointwise = any(m.outputs[0] is output and isinstance(m.op, Pointwise) for m in op.loop.members)
        one_sweep = not any(map(op.loop.along_rows, op.loop.members))
        return list(action.inputs) if pointwise and one_sweep and output.shape == op.loop.shape else []
    if isinstance(op, Pointwise):
        return list(action.inputs)
    return [] if op.overwrites is None else [action.inputs[op.overwrites]]


def assign_memory(plan: Plan) -> None:
    """Write results where they belong, update state in place where that is safe, and pack the rest."""
    lives = _Lifetimes(plan)
    places = plan.places
    homes: dict[Tensor, Place] = {state: Place("state", state) for state in plan.reads | plan.writes}
    homes |= {x: Place("input", number) for number, x in enumerate(plan.inputs)}
    places |= {x: homes[x] for x in plan.inputs}
    places |= {plan.buffer(x): Place("output", number) for number, x in enumerate(plan.outputs)}
    places |= {old: homes[state] for state, old in plan.reads.items()}

    late: list[Action] = []
    for state, value in plan.writes.items():
        chain = _in_place_chain(plan, lives, plan.buffer(value), plan.reads.get(state))
        if not chain:  # the old value is still needed when the new one is made
            late.append(_late_copy(plan, value))
            chain = [*late[-1].outputs]
        places |= dict.fromkeys(chain, homes[state])

    blocks: list[Block] = []
    for buffer, step in lives.first.items():
        if buffer in places:
            continue
        dying = [places[x] for x in lives.overwritable(buffer) if x in places and places[x].kind == "arena"]
        block = next((place.where for place in dying if place.where.last == step), None)
        if block is None:
            size = -(-buffer.numel() * buffer.dtype.itemsize // ALIGNMENT) * ALIGNMENT
            blocks.append(block := Block(size, step, step))
        block.last = lives.last[buffer]
        places[buffer] = Place("arena", block)
    plan.actions += late
    plan.arena_bytes = _pack(blocks)


def _late_copy(plan: Plan, value: Tensor) -> Action:
    """A copy in the form that the backend expects by now: after fusion, pointwise actions are loops."""
    copy = copy_of(value, origin())
    loop = Loop(value.shape, [copy], [value], list(copy.outputs))
    return Action(Fused(loop), [value], copy.outputs, copy.origin) if "fuse" in plan.passes else copy


def _in_place_chain(plan: Plan, lives: _Lifetimes, new: Tensor, old: Tensor | None) -> list[Tensor]:
    """The new value of a state and its forerunners, as far back as they can live in the state's memory."""
    chain = [new]
    while options := lives.overwritable(chain[-1]):
        if any(x is old for x in options):
            return chain
        if not (spare := [x for x in options if x in lives.first and x not in plan.places]):
            break
        chain.append(spare[0])
    return [x for x in chain if old is None or lives.last.get(old, -1) < lives.first[x]]


def _pack(blocks: list[Block]) -> int:
    """Largest first, each at the lowest offset that is free for its whole life. Returns the total."""
    blocks = sorted(blocks, key=lambda block: -block.size)
    placed = np.zeros((len(blocks), 4), np.int64)
    for count, block in enumerate(blocks):
        first, last, start, end = placed[:count].T
        clashes = np.flatnonzero((first <= block.last) & (last >= block.first))
        clashes = clashes[start[clashes].argsort()]
        free_from = np.maximum.accumulate(np.append(0, end[clashes]))
        fits = np.append(start[clashes] - free_from[:-1] >= block.size, True)
        block.offset = int(free_from[fits.argmax()])
        placed[count] = block.first, block.last, block.offset, block.offset + block.size
    return int(placed[:, 3].max(initial=0))
