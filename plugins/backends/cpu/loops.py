"""Numba source for a fused loop. Every value is a vector; a row's one value fills all the lanes."""

from glassgrad import Plan, Tensor
from glassgrad.action import Action
from glassgrad.passes.fuse import Loop
from glassgrad.plugins.backends.cpu.host import LANES
from glassgrad.plugins.backends.cpu.launch import Argument, Launch, parts_for
from glassgrad.plugins.backends.nest import COMMON_SPELLINGS, Nest, identity_of

SPELLINGS = {
    **COMMON_SPELLINGS,
    "pow": "{0} ** {1}",
    "shift_right": "{0} >> {1}",
    "remainder": "remainder({0}, {1})",
    "neg": "negate({0})",
    "floor_divide": "floor_divide_{family}({0}, {1})",
    "cast": "cast({0}, {dtype})",
}
RUN = 1024 * LANES  # elements: rounding errors grow with the terms in one lane


def launch_loop(plan: Plan, loop: Loop, threads: int) -> Launch:
    """The kernel for a loop, and how its rows, or failing that its columns, are shared out."""
    nest = Nest(plan, loop)
    work = nest.rows * nest.columns * (1 + len(loop.members) / 8) / 2
    row_parts = loop.parts or parts_for(work, threads, nest.rows)
    column_parts = parts_for(work, threads, nest.columns // 64) if nest.is_pointwise and nest.rows == 1 else 1
    writer = _Writer(plan, nest, [nest.rows, nest.columns, row_parts, column_parts])
    return Launch(writer.source(), writer.args, row_parts * column_parts)


def _dtype(x: Tensor) -> str:
    return "bool_" if x.dtype.kind == "b" else x.dtype.type.__name__


def _identity(member: Action) -> str:
    """The value that a reduction starts from, as a vector."""
    return f"splat({_dtype(member.outputs[0])}({identity_of(member)}))"


class _Writer:
    """Writes one kernel, and gathers its arguments in the order that it reads them."""

    def __init__(self, plan: Plan, nest: Nest, args: list[Argument]) -> None:
        self.plan, self.nest, self.loop, self.args = plan, nest, nest.loop, args
        self.names = nest.names
        self.outputs = set(self.loop.outputs)
        self.lines: list[str] = []
        self.depth = 1
        self.stored: set[Tensor] = set()
        self.is_narrow = 0 < nest.columns <= LANES  # a row is one vector, so its values can stay in registers

    def write(self, *lines: str) -> None:
        self.lines += ["    " * self.depth + line for line in lines]

    def argument(self, value: Argument) -> str:
        self.args.append(value)
        return f"args[{len(self.args) - 1}]"

    def source(self) -> str:
        """The whole kernel."""
        nest = self.nest
        self.write(
            "columns = args[1]",
            "first_row, last_row, first_column, last_column = rectangle(args, part)",
        )
        outer = [f"size{dim}" for dim in range(1, len(nest.sizes) - 1)]
        self.write(*(f"{name} = {self.argument(size)}" for name, size in zip(outer, nest.sizes[1:])))
        for x in nest.operands:
            self.declare(x)
        crossing = [x for x in nest.makers if nest.crosses_rows(x)]
        for x in crossing:
            self.start_fold(x)

        self.write("for row in range(first_row, last_row):")
        self.depth += 1
        self.write("index0 = row")
        for dim in range(len(outer), 0, -1):
            self.write(f"index0, index{dim} = index0 // size{dim}, index0 % size{dim}")
        for x in nest.strides:
            self.enter_row(x)
        for row_values, stores, folds in nest.sweeps():
            for x in row_values:
                self.write(f"{self.names[x]} = {self.expression(nest.makers[x])}")
                self.store_row_value(x)
            if stores or folds:
                self.sweep(stores, folds)
        self.depth -= 1

        for x in crossing:
            if nest.roles[x] == "fold_all" and x in self.outputs:
                name = self.names[x]
                self.write(f"store({name}_memory, part, 1, fold_{self.nest.combiner(x)}({name}))")
            elif self.is_narrow and x in self.outputs:
                self.write("store({0}_memory, part * columns, columns, {0})".format(self.names[x]))
        return "\n".join(["def kernel(args, part, scratch):", *self.lines, ""])

    def declare(self, x: Tensor) -> None:
        name, strides = self.names[x], self.nest.strides.get(x, [0])
        if x not in self.loop.counters or x in self.outputs:
            self.write(f"{name}_memory = pointer({self.argument(x)}, {_dtype(x)})")
        if x in self.loop.counters:
            self.write(f"{name}_origin = {self.argument(self.loop.counters[x].offset)}")
        self.write(*(f"{name}_stride{dim} = {self.argument(strides[dim])}" for dim in self.nest.moves(x)))
        if strides[-1] > 1:
            self.write(f"{name}_step = {self.argument(strides[-1])}")
        if x in self.nest.strides and self.nest.is_fixed_in_row(x) and not self.nest.moves(x):
            self.write(f"{name} = {self.scalar(x, '0')}")

    def scalar(self, x: Tensor, at: str) -> str:
        name = self.names[x]
        return f"splat({name}_origin + {at})" if x in self.loop.counters else f"load_one({name}_memory, {at})"

    def enter_row(self, x: Tensor) -> None:
        name = self.names[x]
        if self.nest.moves(x):
            self.write(
                f"{name}_row = "
                + " + ".join(f"index{dim} * {name}_stride{dim}" for dim in self.nest.moves(x))
            )
            if self.nest.is_fixed_in_row(x):
                self.write(f"{name} = {self.scalar(x, f'{name}_row')}")

    def access(self, x: Tensor, verb: str, value: str = "") -> str:
        """A load or store of this row's next vector."""
        name, strided = self.names[x], self.nest.strides[x][-1] > 1
        at = f"{name}_row + " * bool(self.nest.moves(x)) + "column" + f" * {name}_step" * strided
        if verb == "load" and x in self.loop.counters:
            return f"ramp(){f' * {name}_step' * strided} + ({name}_origin + {at})"
        if strided:
            return f"{verb}_strided({name}_memory, {at}, {name}_step, count{value})"
        return f"{verb}({name}_memory, {at}, count{value})"

    def expression(self, member: Action) -> str:
        (x,) = member.outputs
        family = "floats" if x.dtype.kind == "f" else "integers"
        return self.nest.spelled(member, SPELLINGS, dtype=_dtype(x), family=family)

    def start_fold(self, x: Tensor) -> None:
        name, identity = self.names[x], _identity(self.nest.makers[x])
        if self.nest.roles[x] != "fold_columns" or self.is_narrow:
            self.write(f"{name} = {identity}")
        elif x in self.outputs:
            self.write(
                "for column in range(0, columns, LANES):",
                f"    store({name}_memory, part * columns + column, columns - column, {identity})",
            )

    def store_row_value(self, x: Tensor) -> None:
        if x in self.outputs:
            name = self.names[x]
            self.write(f"store({name}_memory, {f'{name}_row' if self.nest.moves(x) else 0}, 1, {name})")

    def sweep(self, stores: list[Tensor], folds: list[Tensor]) -> None:
        """One pass along the row. It is folded a run at a time, so rounding errors grow slowly."""
        along = [x for x in folds if self.nest.roles[x] == "fold_row"]
        running = [x for x in folds if self.nest.roles[x] != "fold_columns"]
        if not running:
            self.vectors("first_column, last_column", stores, folds)
            return
        for x in along:
            self.start_fold(x)
        self.write(f"for run in range(0, {1 if self.is_narrow else 'columns'}, {RUN}):")
        self.depth += 1
        self.write(*(f"{self.names[x]}_run = {_identity(self.nest.makers[x])}" for x in running))
        self.vectors(f"run, min(run + {RUN}, columns)", stores, folds)
        self.write(*("{0} = {1}({0}, {0}_run)".format(self.names[x], self.nest.combiner(x)) for x in running))
        self.depth -= 1
        for x in along:
            self.write(f"{self.names[x]} = fold_{self.nest.combiner(x)}({self.names[x]})")
            self.store_row_value(x)

    def vectors(self, bounds: str, stores: list[Tensor], folds: list[Tensor]) -> None:
        """The innermost loop. All loads come before all stores, which lets outputs overwrite inputs."""
        nest = self.nest
        self.write(f"for column in range({'0, 1' if self.is_narrow else bounds}, LANES):")
        self.depth += 1
        self.write("count = last_column - column")
        for x, is_read in nest.steps(stores, folds, self.stored).items():
            value = self.access(x, "load") if is_read else self.expression(nest.makers[x])
            self.write(f"{self.names[x]} = {value}")
        self.write(*(self.access(x, "store", f", {self.names[x]}") for x in stores))
        if not self.is_narrow:
            self.stored.update(stores)
        for x in folds:
            name, term, combine = self.names[x], self.names[nest.makers[x].inputs[0]], self.nest.combiner(x)
            if nest.roles[x] != "fold_columns":
                self.write(f"{name}_run = where(first(count), {combine}({name}_run, {term}), {name}_run)")
            elif self.is_narrow:
                self.write(f"{name} = {combine}({name}, {term})")
            elif x in self.outputs:
                at = f"{name}_memory, part * columns + column, count"
                self.write(f"store({at}, {combine}(load({at}), {term}))")
        self.depth -= 1
