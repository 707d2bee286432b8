"""A plan as the tables that the driver walks: kernels, argument words, and what each call fills in."""

import ctypes
from collections.abc import Sequence

import numpy as np

from glassgrad import Plan, Tensor
from glassgrad.action import Action
from glassgrad.plugins.backends.cpu import store
from glassgrad.plugins.backends.cpu.kernels.arguments import Control
from glassgrad.plugins.backends.cpu.launch import Argument, ErrorWords, Launch
from glassgrad.plugins.backends.cpu.team import Team
from glassgrad.plugins.ranks import world


class Program:
    """State and constants have fixed addresses. The bases are the arena, the inputs, then the outputs."""

    def __init__(self, plan: Plan, launches: Sequence[Launch], team: Team) -> None:
        self.plan, self.launches, self.team = plan, launches, team
        self.parallel = team.threads > 1 and any(launch.parts > 1 for launch in launches)
        self.words = np.zeros(sum(len(launch.args) for launch in launches), np.int64)
        start = self.words.ctypes.data
        words: list[int] = []
        relocations, steps, done = [], [], 0
        for launch, following in zip(launches, [*launches[1:], None]):
            counts = launch.parts > 1 or following is None or following.parts > 1
            steps.append(
                [store.address_of(launch.source), start + 8 * len(words), launch.parts, done, counts]
            )
            done += launch.parts * counts
            for argument in launch.args:
                base, value = self._resolve(argument)
                if base is not None:
                    relocations.append([start + 8 * len(words), base, value])
                words.append(value)
        self.words[:] = words
        self.steps, self.relocations = np.array(steps, np.int64), np.array(relocations, np.int64)
        header = [self.steps.ctypes.data, len(steps), done, self.relocations.ctypes.data, len(relocations)]
        self.header = np.array(header, np.int64)
        self.address = self.header.ctypes.data
        scratch = max((launch.scratch for launch in launches), default=0)
        team.reserve(scratch, 1 + len(plan.inputs) + len(plan.outputs))

    def _resolve(self, argument: Argument) -> tuple[int | None, int]:
        """A base and an offset from it, or no base and the word itself."""
        if isinstance(argument, ErrorWords):
            return None, self.team.address + 8 * Control.error
        if isinstance(argument, np.ndarray):
            return None, argument.ctypes.data
        if not isinstance(argument, Tensor):
            return None, argument
        return locate(self.plan, argument)

    def run(self, bases: Sequence[np.ndarray]) -> None:
        """Replay, in one native call."""
        self.team.run(self.address, bases, self.parallel)


class Exchange:
    """An `all_reduce` between two programs. It is MPI's work, and no kernel's."""

    def __init__(self, plan: Plan, action: Action) -> None:
        self.places = [locate(plan, x) for x in (*action.inputs, *action.outputs)]
        self.vector = ctypes.c_float * action.outputs[0].numel()

    def run(self, bases: Sequence[np.ndarray]) -> None:
        """Sum over the ranks."""
        source, target = (at if base is None else bases[base].ctypes.data + at for base, at in self.places)
        if source != target:
            ctypes.memmove(target, source, ctypes.sizeof(self.vector))
        world().add_up(np.ctypeslib.as_array(self.vector.from_address(target)))


def locate(plan: Plan, x: Tensor) -> tuple[int | None, int]:
    """A base and a tensor's offset from it, or no base and its fixed address."""
    buffer, offset, _ = plan.layout(x)
    offset *= x.dtype.itemsize
    if buffer not in plan.places:
        return None, buffer.array.ctypes.data + offset
    kind, where = plan.places[buffer]
    if kind == "state":
        return None, where.storage().ctypes.data + offset
    if kind == "arena":
        return 0, where.offset + offset
    return 1 + where + (len(plan.inputs) if kind == "output" else 0), offset
