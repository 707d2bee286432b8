"""CUDA C for a fused loop.

A block is `lanes` threads across by several rows down. Each thread takes a pack of neighbouring columns
at a time. Sizes and strides are arguments, so a new shape seldom needs a new kernel.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from glassgrad import Plan, Tensor
from glassgrad.action import Action
from glassgrad.passes.fuse import Loop
from glassgrad.plugins.backends.cuda.sources import THREADS
from glassgrad.plugins.backends.cuda.steps import Argument, Launch, blocks, power_of_two
from glassgrad.plugins.backends.nest import COMMON_SPELLINGS, Nest, identity_of

SPELLINGS = {
    **COMMON_SPELLINGS,
    **{name: f"{name}({{0}}, {{1}})" for name in ("pow", "shift_right", "floor_divide")},
    "remainder": "modulo({0}, {1})",
    "neg": "-{0}",
    "cast": "{dtype}({0})",
}
PACK = 4  # elements: 16 bytes of floats
WARP = 32
PACKS_A_LANE = 8  # of a row that is folded, where there are many rows
MOST_BLOCKS = 8192  # each way; beyond that, blocks go round again


def launch_loop(plan: Plan, loop: Loop) -> Launch:
    """The kernel for a loop, and the threads that it runs on."""
    nest = Nest(plan, loop)
    pack = 1 if nest.columns % PACK else PACK
    packs = nest.columns // pack
    lanes, across = _share_row(nest, packs)
    down = THREADS // lanes
    writer = _Writer(plan, nest, pack, is_wide=packs > lanes * across)
    grid = across, loop.parts or min(blocks(nest.rows, down), MOST_BLOCKS)
    return Launch(writer.source(), grid, (lanes, down), writer.args)


def _share_row(nest: Nest, packs: int) -> tuple[int, int]:
    """How many of a block's threads, and how many blocks, share the packs of one row."""
    roles, lanes = set(nest.roles.values()), min(power_of_two(packs), THREADS)
    if "fold_row" in roles and "fold_columns" not in roles and nest.rows >= THREADS:
        # There are rows enough to fill the GPU, and one warp folds a row with no barrier.
        return min(lanes, max(power_of_two(packs // PACKS_A_LANE), WARP)), 1
    if "fold_row" in roles or "fold_all" in roles:  # threads can combine values only within a block
        return lanes, 1
    if "fold_columns" in roles:  # narrow and deep, with one pack for each thread
        return min(lanes, WARP), blocks(packs, WARP)
    return lanes, min(blocks(packs, lanes), MOST_BLOCKS)


def _identity(member: Action) -> str:
    value = identity_of(member)
    if math.isinf(value):
        return "-" * (value < 0) + "infinity()"
    return f"{value + 1}LL - 1" if value < 0 else f"{value}LL"  # C has no literal for the least integer


def _each_pack(end: str) -> str:
    return f"for (int64 column = first_column; column < {end}; column += column_step)"


class _Writer:
    """Writes one kernel, and gathers its arguments in the order that it reads them.

    A thread keeps its pack's column sums in registers. If the loop `is_wide`, a thread has many packs
    of a row, and no other thread of its block has those columns, so it sums them where they are stored.
    """

    def __init__(self, plan: Plan, nest: Nest, pack: int, is_wide: bool) -> None:
        self.plan, self.nest, self.loop, self.pack, self.is_wide = plan, nest, nest.loop, pack, is_wide
        self.each_element = f"UNROLLED for (int i = 0; i < {pack}; ++i)"
        self.names = nest.names
        self.outputs = set(self.loop.outputs)
        self.args: list[Argument] = []
        self.lines: list[str] = []
        self.depth = 1
        self.stored: set[Tensor] = set()

    def write(self, *lines: str) -> None:
        self.lines += ["  " * self.depth + line for line in lines]

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.write(head + " {")
        self.depth += 1
        yield
        self.depth -= 1
        self.write("}")

    def argument(self, name: str, value: Argument, kind: str = "int64") -> None:
        self.write(f"{kind} const {name} = ({kind})a.words[{len(self.args)}];")
        self.args.append(value)

    def define(self, x: Tensor, value: str) -> None:
        self.write(f"{x.dtype} {self.names[x]} = {value};")

    def source(self) -> str:
        """The whole kernel."""
        nest, outer = self.nest, range(1, len(self.nest.sizes) - 1)
        self.argument("rows", nest.rows)
        self.argument("columns", nest.columns)
        for dim in outer:
            self.argument(f"size{dim}", nest.sizes[dim])
        self.write(
            f"const int64 first_column = (int64(blockIdx.x) * blockDim.x + threadIdx.x) * {self.pack};",
            f"const int64 column_step = int64(gridDim.x) * blockDim.x * {self.pack};",
        )
        for x in nest.operands:
            self.declare(x)
        crossing = [x for x in self.loop.outputs if nest.crosses_rows(x)]
        for x in crossing:
            self.start_fold(x)

        # Threads past the last row go through it with no columns, since a fold needs the whole block.
        with self.block(
            "for (int64 top = blockIdx.y * blockDim.y; top < rows; top += gridDim.y * blockDim.y)"
        ):
            self.write(
                "const bool live = top + threadIdx.y < rows;",
                "int64 index0 = live ? top + threadIdx.y : top, end = live ? columns : 0;",
            )
            for dim in reversed(outer):
                self.write(f"const int64 index{dim} = index0 % size{dim};", f"index0 /= size{dim};")
            for x in nest.strides:
                self.enter_row(x)
            for row_values, stores, folds in nest.sweeps():
                for x in row_values:
                    self.define(x, self.expression(nest.makers[x]))
                    self.store_row_value(x)
                folds = [x for x in folds if x in self.outputs or not nest.crosses_rows(x)]
                if stores or folds:
                    self.sweep(stores, folds)

        for x in crossing:
            self.finish_part(x)
        head = f"struct Arguments {{ int64 words[{len(self.args)}]; }};\nKERNEL kernel(const Arguments a) {{"
        return "\n".join([head, *self.lines, "}", ""])

    def declare(self, x: Tensor) -> None:
        name, strides = self.names[x], self.nest.strides.get(x, [0])
        if x not in self.loop.counters or x in self.outputs:
            self.argument(f"{name}_memory", x, f"{x.dtype}*")
        if x in self.loop.counters:
            self.argument(f"{name}_origin", self.loop.counters[x].offset)
        for dim in self.nest.moves(x):
            self.argument(f"{name}_stride{dim}", strides[dim])
        if strides[-1] > 1:
            self.argument(f"{name}_step", strides[-1])

    def enter_row(self, x: Tensor) -> None:
        name = self.names[x]
        terms = [f"index{dim} * {name}_stride{dim}" for dim in self.nest.moves(x)]
        self.write(f"const int64 {name}_row = {' + '.join(terms) or 0};")
        if self.nest.is_fixed_in_row(x):
            self.define(x, self.read(x, f"{name}_row"))

    def read(self, x: Tensor, at: str) -> str:
        name = self.names[x]
        return f"{name}_origin + {at}" if x in self.loop.counters else f"{name}_memory[{at}]"

    def position(self, x: Tensor) -> str:
        """Of element `i` of the pack, in an operand's memory."""
        name = self.names[x]
        return f"{name}_row + (column + i)" + f" * {name}_step" * (self.nest.strides[x][-1] > 1)

    def is_packed(self, x: Tensor) -> bool:
        """Whether every pack of an operand is one aligned stretch of memory."""
        *outer, step = self.nest.strides[x]
        aligned = not any(start % self.pack for start in (self.plan.layout(x).offset, *outer))
        return self.pack > 1 and step == 1 and aligned and x not in self.loop.counters

    def pack_in_memory(self, x: Tensor) -> str:
        return "*(Pack<{0}, {1}>*)({2}_memory + {2}_row + column)".format(x.dtype, self.pack, self.names[x])

    def expression(self, member: Action) -> str:
        return self.nest.spelled(member, SPELLINGS, dtype=member.outputs[0].dtype)

    def folded(self, way: str, x: Tensor, value: str) -> str:
        return f"fold_{way}<{x.dtype}, {self.nest.combiner(x)}>({value})"

    def column_total(self, x: Tensor) -> str:
        """Where this block's share of element `i` of a reduction down the columns is stored."""
        return f"{self.names[x]}_memory[blockIdx.y * columns + column + i]"

    def running_total(self, x: Tensor) -> str:
        """What element `i` of a pack is folded into."""
        if self.nest.roles[x] != "fold_columns":
            return self.names[x]
        return self.column_total(x) if self.is_wide else f"{self.names[x]}[i]"

    def start_fold(self, x: Tensor) -> None:
        identity = _identity(self.nest.makers[x])
        if self.nest.roles[x] != "fold_columns":
            self.define(x, identity)
            return
        self.write(_each_pack("columns") if self.is_wide else f"{x.dtype} {self.names[x]}[{self.pack}];")
        self.write(f"{self.each_element} {self.running_total(x)} = {identity};")

    def finish_part(self, x: Tensor) -> None:
        """Store this block's share of a reduction across rows."""
        name = self.names[x]
        if self.nest.roles[x] == "fold_all":
            self.write(
                f"{name} = {self.folded('down', x, self.folded('across', x, name))};",
                f"if (threadIdx.x == 0 && threadIdx.y == 0) {name}_memory[blockIdx.y] = {name};",
            )
        elif not self.is_wide:
            with self.block(self.each_element):
                self.write(
                    "const int64 column = first_column;",
                    f"const {x.dtype} total = {self.folded('down', x, self.running_total(x))};",
                    f"if (threadIdx.y == 0 && column < columns) {self.column_total(x)} = total;",
                )

    def store_row_value(self, x: Tensor) -> None:
        if x in self.outputs:
            self.write("if (live && threadIdx.x == 0) {0}_memory[{0}_row] = {0};".format(self.names[x]))

    def sweep(self, stores: list[Tensor], folds: list[Tensor]) -> None:
        """One pass along the row."""
        along = [x for x in folds if self.nest.roles[x] == "fold_row"]
        for x in along:
            self.start_fold(x)
        with self.block(_each_pack("end")):
            self.one_pack(stores, folds)
        self.stored.update(stores)
        for x in along:
            self.write(f"{self.names[x]} = {self.folded('across', x, self.names[x])};")
            self.store_row_value(x)

    def one_pack(self, stores: list[Tensor], folds: list[Tensor]) -> None:
        """An element's loads all come before its stores, which lets outputs overwrite inputs."""
        nest, names = self.nest, self.names
        steps = nest.steps(stores, folds, self.stored)
        packed = dict.fromkeys(x for x, is_read in steps.items() if is_read and self.is_packed(x))
        packed_stores = dict.fromkeys(filter(self.is_packed, stores))
        self.write(*(f"const auto {names[x]}_pack = {self.pack_in_memory(x)};" for x in packed))
        self.write(*(f"Pack<{x.dtype}, {self.pack}> {names[x]}_pack;" for x in packed_stores))
        with self.block(self.each_element):
            for x, is_read in steps.items():
                if x in packed:
                    self.define(x, f"{names[x]}_pack.at[i]")
                elif is_read:
                    self.define(x, self.read(x, self.position(x)))
                else:
                    self.define(x, self.expression(nest.makers[x]))
            for x in stores:
                target = "_pack.at[i]" if x in packed_stores else f"_memory[{self.position(x)}]"
                self.write(f"{names[x]}{target} = {names[x]};")
            for x in folds:
                total = self.running_total(x)
                self.write(f"{total} = {nest.combiner(x)}({total}, {names[nest.makers[x].inputs[0]]});")
        self.write(*(f"{self.pack_in_memory(x)} = {names[x]}_pack;" for x in packed_stores))
