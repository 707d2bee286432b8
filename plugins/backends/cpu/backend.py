"""The backend itself: it binds plans, and runs each eager op as a small plan of its own."""

import itertools
import os
import threading
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache, partial
from operator import call
from typing import Any

import numpy as np

from glassgrad import Plan, Tensor, UserError, registry
from glassgrad.action import Action
from glassgrad.backend import Replay
from glassgrad.op import Op, Strides, View
from glassgrad.passes.fuse import Fused, Partial
from glassgrad.plugins.backends.cpu import host, lowering
from glassgrad.plugins.backends.cpu.program import Exchange, Program
from glassgrad.plugins.backends.cpu.team import Team
from glassgrad.plugins.backends.eager import small_plan
from glassgrad.plugins.backends.reference import NumpyBackend, aligned_empty, allocator
from glassgrad.tensors import Shape

MOST_THREADS = 1024
NEED_NO_KERNEL = View, Fused, Partial
Signature = tuple[Shape, np.dtype, Strides]  # of an array; its strides are in bytes


class CpuBackend(NumpyBackend):
    """Keeps values in NumPy arrays, and computes with compiled kernels on `threads` cores (default: all)."""

    name = "cpu"
    passes = ("expand", "dead", "layout", "fuse", "dead", "memory")
    has_float64 = False

    def __init__(self, threads: int | None = None) -> None:
        super().__init__()
        if threads is not None and not (isinstance(threads, int) and 1 <= threads <= MOST_THREADS):
            raise UserError(f"threads must be a whole number from 1 to {MOST_THREADS}, not {threads!r}")
        self.threads = threads or host.usable_cores()
        self._small_plan = lru_cache(maxsize=4096)(self._make_small_plan)
        if hasattr(os, "register_at_fork"):  # another thread may hold the lock, and will not be in the child
            os.register_at_fork(after_in_child=lambda: setattr(self, "_lock", threading.RLock()))

    @cached_property
    def team(self) -> Team:
        """The threads, which start with the first plan that needs them."""
        return Team(self.threads)

    def claims(self, op: Op) -> bool:
        return lowering.claims(op)

    def dense_inputs(self, op: Op, layouts: Sequence[tuple[Shape, Strides]]) -> list[int]:
        return lowering.dense_inputs(op, list(layouts))

    def bind(self, plan: Plan) -> Replay:
        if not {"expand", "layout", "fuse", "memory"} <= set(plan.passes):
            return super().bind(plan)  # action by action, each as a small plan
        return self._runner(plan, strided=False)

    def _stages(self, plan: Plan, actions: Sequence[Action]) -> list[Program | Exchange]:
        """One program, unless the ranks must meet on the way."""
        stages: list[Program | Exchange] = []
        for meeting, stretch in itertools.groupby(actions, lambda action: action.op.name == "all_reduce"):
            if meeting:
                stages += [Exchange(plan, action) for action in stretch]
                continue
            launches = [launch for action in stretch for launch in lowering.lower(plan, action, self.threads)]
            with self._lock:
                stages.append(Program(plan, launches, self.team))
        return stages

    def _runner(self, plan: Plan, strided: bool) -> Replay:
        """A plan's replay. If it is not made for its inputs' strides, a view is copied first."""
        stages = self._stages(plan, plan.actions)
        allocators = [allocator(x.shape, x.dtype) for x in plan.outputs]

        def run(inputs: Sequence[Any]) -> list[np.ndarray]:
            outputs = list(map(call, allocators))
            with self._lock:
                bases = [
                    self.arena(plan.arena_bytes),
                    *(inputs if strided else map(self.dense, inputs)),
                    *outputs,
                ]
                for stage in stages:
                    stage.run(bases)
            return outputs

        return run

    def action_runners(self, plan: Plan, inputs: Sequence[Any]) -> list[Callable[[], None]]:
        arrays = [aligned_empty((plan.arena_bytes,), np.uint8)]
        arrays += map(self.dense, inputs)
        arrays += [aligned_empty(x.shape, x.dtype) for x in plan.outputs]

        def run(stage: Program | Exchange) -> None:
            with self._lock:
                stage.run(arrays)

        return [partial(run, *self._stages(plan, [action])) for action in plan.actions]

    def kernel_source(self, plan: Plan, action: Action) -> str:
        """The Python that Numba compiles for an action."""
        return "\n".join(launch.source for launch in lowering.lower(plan, action, self.threads))

    def execute(self, op: Op, inputs: Sequence[Tensor]) -> list[Tensor]:
        if isinstance(op, NEED_NO_KERNEL):
            return op.evaluate(self, inputs)
        arrays = [x.array for x in inputs]
        signatures = tuple([(array.shape, array.dtype, array.strides) for array in arrays])
        run = self._small_plan(op, signatures, registry.ops.redefinitions)
        return [Tensor(array.shape, array.dtype, self, array) for array in run(arrays)]

    def _make_small_plan(self, op: Op, signatures: tuple[Signature, ...], _: int) -> Callable[..., Any]:
        forms = [
            (shape, dtype, 0, tuple(stride // dtype.itemsize for stride in strides))
            for shape, dtype, strides in signatures
        ]
        return self._runner(small_plan(self, op, forms), strided=True)
