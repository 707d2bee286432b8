"""A fused loop laid out for a code generator: its sizes, each operand's strides, and its sweeps."""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Literal

import numpy as np

from glassgrad import Plan, Tensor, UserError
from glassgrad.action import Action
from glassgrad.op import Reduction
from glassgrad.passes.fuse import Loop, Partial
from glassgrad.passes.layout import stretched

Role = Literal["element", "row", "fold_row", "fold_columns", "fold_all"]

_OPERATORS = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "eq": "==", "ne": "!=", "lt": "<", "le": "<=",
    "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^",
}  # fmt: skip
_FUNCTIONS = ("exp", "log", "sqrt", "sin", "cos", "tanh", "erf", "floor")
COMMON_SPELLINGS = {  # the primitives that read the same in Python and in C
    **{name: f"{{0}} {symbol} {{1}}" for name, symbol in _OPERATORS.items()},
    **{name: f"{name}({{0}})" for name in _FUNCTIONS},
    **{name: f"{name}({{0}}, {{1}})" for name in ("maximum", "minimum")},
    "bitwise_not": "invert({0})",
    "where": "where({0}, {1}, {2})",
}
_COMBINERS = {"sum": "add", "amax": "maximum", "amin": "minimum"}


def merge_dimensions(sizes: list[int], strides: list[list[int]]) -> tuple[list[int], list[list[int]]]:
    """Drop dimensions of size 1, and join neighbours that every operand steps through evenly."""
    merged: list[int] = []
    steps: list[list[int]] = [[] for _ in strides]
    for dim, size in enumerate(sizes):
        if size == 1:
            continue
        joins = merged and all(step[-1] == stride[dim] * size for step, stride in zip(steps, strides))
        merged.append(merged.pop() * size if joins else size)
        for step, stride in zip(steps, strides):
            step[len(merged) - 1 :] = [stride[dim]]
    return (merged, steps) if merged else ([1], [[0] for _ in strides])


class Nest:
    """The loops of one kernel: `sizes[:-1]` enumerate the rows, and `sizes[-1]` counts the columns.

    A row is swept once more for each reduction along it whose result is needed to go on.
    """

    def __init__(self, plan: Plan, loop: Loop) -> None:
        self.loop = loop
        self.makers = {member.outputs[0]: member for member in loop.members}
        self.roles = {x: self._role(member) for x, member in self.makers.items()}
        self.ready: dict[Tensor, int] = {}  # the first sweep in which a value can be had
        for x, member in self.makers.items():
            self.ready[x] = self.sweep_of(member) + (self.roles[x] == "fold_row")

        self.operands = list(dict.fromkeys([*loop.inputs, *loop.counters, *loop.outputs]))
        values = dict.fromkeys([*loop.inputs, *loop.counters, *self.makers, *loop.outputs])
        self.names = {x: f"v{number}" for number, x in enumerate(values)}

        shape = loop.shape or (1,)
        indexed = [x for x in self.operands if not self.crosses_rows(x)]
        strides = [list(stretched(x.shape, plan.layout(x).strides, shape)) for x in indexed]
        self.is_pointwise = all(role == "element" for role in self.roles.values())
        if self.is_pointwise:
            self.sizes, steps = merge_dimensions(list(shape), strides)
        else:
            outer, steps = merge_dimensions(list(shape[:-1]), strides)
            self.sizes, steps = [*outer, shape[-1]], [[*a, b[-1]] for a, b in zip(steps, strides)]
        if len(self.sizes) == 1:
            self.sizes, steps = [1, *self.sizes], [[0, *step] for step in steps]
        self.strides = dict(zip(indexed, steps))
        self.rows, self.columns = math.prod(self.sizes[:-1]), self.sizes[-1]

    def _role(self, member: Action) -> Role:
        if self.loop.along_rows(member):
            return "fold_row"
        if self.loop.across_rows(member):
            return "fold_all" if len(self.loop.shape) - 1 in reduction_of(member).dims else "fold_columns"
        return "element" if member.outputs[0].shape == self.loop.shape else "row"

    def crosses_rows(self, x: Tensor) -> bool:
        """Whether `x` is a reduction that holds one row, or one value, for each part."""
        return self.roles.get(x) in ("fold_columns", "fold_all")

    def moves(self, x: Tensor) -> list[int]:
        """The outer dimensions along which an operand changes."""
        return [dim for dim, stride in enumerate(self.strides.get(x, [0])[:-1]) if stride]

    def is_fixed_in_row(self, x: Tensor) -> bool:
        """Whether `x` is an input that has one value for a whole row."""
        return x not in self.makers and self.strides[x][-1] == 0

    def combiner(self, x: Tensor) -> str:
        """The primitive that folds one more value into the reduction `x`."""
        return _COMBINERS[reduction_of(self.makers[x]).name]

    def spelled(self, member: Action, spellings: Mapping[str, str], **fields: object) -> str:
        """A member as an expression of its inputs' names, in a backend's language."""
        if member.op.name not in spellings:
            backend = member.outputs[0].backend.name
            raise UserError(
                f"backend {backend} has no spelling for the primitive {member.op.name}; write it in other ops"
            )
        return spellings[member.op.name].format(*map(self.names.get, member.inputs), **fields)

    def sweep_of(self, member: Action) -> int:
        """The sweep in which a member's inputs are all there."""
        return max((self.ready.get(x, 0) for x in member.inputs), default=0)

    def sweeps(self) -> Iterator[tuple[list[Tensor], list[Tensor], list[Tensor]]]:
        """For each sweep: the row values to work out before it, what it stores, and what it folds."""
        for sweep in range(max(self.ready.values(), default=0) + 1):
            now = [x for x, member in self.makers.items() if self.sweep_of(member) == sweep]
            stores = [x for x in self.loop.outputs if self.roles.get(x, "element") == "element"]
            yield (
                [x for x in now if self.roles[x] == "row"],
                [x for x in stores if self.ready.get(x, 0) == sweep],
                [x for x in now if self.roles[x].startswith("fold")],
            )

    def steps(
        self, stores: list[Tensor], folds: list[Tensor], stored: Collection[Tensor]
    ) -> dict[Tensor, bool]:
        """The elements that a sweep needs, in order, and whether each is read or worked out.

        One that an earlier sweep has `stored` is read back; any other is worked out again.
        """
        steps: dict[Tensor, bool] = {}
        for x in [*stores, *(self.makers[x].inputs[0] for x in folds)]:
            self._need(x, steps, stored)
        return steps

    def _need(self, x: Tensor, steps: dict[Tensor, bool], stored: Collection[Tensor]) -> None:
        if x in steps or self.roles.get(x, "element") != "element" or self.is_fixed_in_row(x):
            return
        is_read = x in stored or x not in self.makers
        for operand in () if is_read else self.makers[x].inputs:
            self._need(operand, steps, stored)
        steps[x] = is_read


def identity_of(member: Action) -> float:
    """The value that a member's reduction starts from."""
    dtype = member.outputs[0].dtype
    least, greatest = (
        (-math.inf, math.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    )
    return {"sum": 0, "amax": least, "amin": greatest}[reduction_of(member).name]


def reduction_of(member: Action) -> Reduction:
    """The reduction that a member does, whole or in parts."""
    op = member.op.op if isinstance(member.op, Partial) else member.op
    assert isinstance(op, Reduction)
    return op
