"""A plan's steps, given room in the arena and queued: one by one, or as a CUDA graph."""

import itertools
from collections.abc import Sequence
from functools import partial

import numpy as np

from glassgrad import Plan, State, Tensor
from glassgrad.plugins.backends.cuda.arrays import DeviceArray
from glassgrad.plugins.backends.cuda.binding import Binding, Call
from glassgrad.plugins.backends.cuda.device import ALIGNMENT
from glassgrad.plugins.backends.cuda.link import DeviceFull, Link, out_of_memory
from glassgrad.plugins.backends.cuda.lowering import lower
from glassgrad.plugins.backends.cuda.steps import ErrorWords, Launch, RankSum, Scratch

MOST_GRAPHS = 8  # of one plan, each for other addresses of the state that is passed to it

Input = DeviceArray | np.ndarray | State


def _queue(calls: Sequence[Call]) -> None:
    for call in calls:
        call()


def _starts(sizes: Sequence[int]) -> list[int]:
    """Where each of some stretches begins when they are laid end to end, and last where they end."""
    return [0, *itertools.accumulate(-(-size // ALIGNMENT) * ALIGNMENT for size in sizes)]


def _size(x: Tensor) -> int:
    return x.numel() * x.dtype.itemsize


class Program:
    """A graph holds addresses, so a replay copies inputs to, and outputs from, fixed places in the arena.

    In order, the arena holds transients, scratch, inputs and outputs.
    """

    def __init__(self, plan: Plan, link: Link, precision: str) -> None:
        self.plan, self.link = plan, link
        lowered = [lower(plan, action, precision) for action in plan.actions]
        self._steps = [step for steps in lowered for step in steps]
        self._step_counts = [len(steps) for steps in lowered]
        launches = [step for step in self._steps if isinstance(step, Launch)]
        sources = list(dict.fromkeys(launch.source for launch in launches))
        with link.lock:
            self._kernels = dict(zip(sources, link.device.load(sources)))
        args = [argument for launch in launches for argument in launch.args]
        self.reads_positions = any(isinstance(argument, ErrorWords) for argument in args)
        scratch = max((argument.size for argument in args if isinstance(argument, Scratch)), default=0)
        self._inputs = _starts([0 if isinstance(x, State) else _size(x) for x in plan.inputs])
        self._outputs = _starts([_size(x) for x in plan.outputs])
        regions = _starts([plan.arena_bytes, scratch, self._inputs[-1], self._outputs[-1]])
        _, self._scratch_start, self._input_start, self._output_start, self.arena_bytes = regions
        self._planned = (
            f"a plan with an arena of {self.arena_bytes / 1e6:,.1f} MB "
            f"and {plan.state_bytes / 1e6:,.1f} MB of weights and other state"
        )
        self._graphs: dict[tuple[int, ...], list[Call] | None] = {}  # None: run once, not yet captured

    def run(self, inputs: Sequence[int]) -> list[DeviceArray]:
        """Queue the steps one by one, reading inputs at these addresses. For an eager op."""
        with self.link.lock:
            arena = self.link.arena(self._input_start, self._planned)
            outputs = self._new_outputs()
            _queue(self._bound(arena, inputs, [output.address for output in outputs]))
        return outputs

    def replay(self, inputs: Sequence[Input]) -> list[DeviceArray]:
        """Queue the plan: step by step the first time that it has these addresses, and then as one graph."""
        with self.link.lock:
            arena = self.link.arena(self.arena_bytes, self._planned)
            addresses = self._deliver(inputs, arena + self._input_start)
            key = arena, *addresses
            if (calls := self._graphs.get(key)) is None:
                calls = self._bound(arena, addresses)
                if key in self._graphs:  # the first run has let the library load what it needs
                    calls = self._graphs[key] = self._captured(calls)
                self._graphs.setdefault(key)
                if len(self._graphs) > MOST_GRAPHS:
                    del self._graphs[next(iter(self._graphs))]
            outputs = self._new_outputs()
            _queue(calls)
            if self._outputs[-1]:
                self.link.device.copy(outputs[0].address, arena + self._output_start, self._outputs[-1])
        return outputs

    def action_runners(self, inputs: Sequence[Input]) -> list[Call]:
        """For each action, a function that runs it and waits. They hold until another plan runs."""

        def run(calls: list[Call]) -> None:
            with self.link.lock:
                _queue(calls)
                self.link.settle()

        with self.link.lock:
            arena = self.link.arena(self.arena_bytes, self._planned)
            addresses = self._deliver(inputs, arena + self._input_start)
        calls = iter(self._bound(arena, addresses))
        return [partial(run, list(itertools.islice(calls, count))) for count in self._step_counts]

    def _captured(self, calls: list[Call]) -> list[Call]:
        """One graph, or one on each side of a sum over ranks.

        NCCL lets a sum into a graph only if all ranks capture it together. Ours have batches of different
        shapes, and so capture at different steps.
        """
        graphs = []
        for is_sum, run in itertools.groupby(zip(self._steps, calls), lambda x: isinstance(x[0], RankSum)):
            stretch = [call for _, call in run]
            graphs += stretch if is_sum else [self.link.device.capture(partial(_queue, stretch))]
        return graphs

    def _new_outputs(self) -> list[DeviceArray]:
        memory = self.link.allocate(self._outputs[-1], self._planned)
        return [
            DeviceArray.dense(memory, x.shape, x.dtype, at) for x, at in zip(self.plan.outputs, self._outputs)
        ]

    def _deliver(self, inputs: Sequence[Input], region: int) -> list[int]:
        """Copy inputs to their places, those from the host in one piece, and give every address."""
        placed = list(zip(inputs, self._inputs))
        if from_host := [(x, start) for x, start in placed if isinstance(x, np.ndarray)]:
            first, end = from_host[0][1], from_host[-1][1] + from_host[-1][0].nbytes
            parcel = np.empty(end - first, np.uint8)
            for x, start in from_host:
                np.ndarray(x.shape, x.dtype, parcel, start - first)[...] = x
            self.link.send(region + first, parcel)
        for array, start in placed:
            if isinstance(array, DeviceArray) and array.nbytes:
                self.link.device.copy(region + start, array.address, array.nbytes)
        return [x.storage().address if isinstance(x, State) else region + start for x, start in placed]

    def _bound(self, arena: int, inputs: Sequence[int], outputs: Sequence[int] = ()) -> list[Call]:
        """The call that queues each step. By default, outputs go to their places in the arena."""
        outputs = outputs or [arena + self._output_start + start for start in self._outputs]
        scratch = arena + self._scratch_start
        binding = Binding(self.plan, self.link, self._kernels, arena, scratch, inputs, outputs)
        try:
            return [binding.call(step) for step in self._steps]
        except DeviceFull:
            raise out_of_memory(self._planned) from None
