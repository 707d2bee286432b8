"""The `numpy` backend: each primitive is its own reference, in float32 or float64. Slow, plain and right."""

import ctypes
import math
import threading
from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from glassgrad import Backend, Plan, State, Tensor
from glassgrad.backend import Replay
from glassgrad.passes.memory import ALIGNMENT


def allocator(shape: Sequence[int], dtype: Any) -> Callable[[], np.ndarray]:
    """A function that makes empty arrays, which start on a cache line unless they are small."""
    size = math.prod(shape) * np.dtype(dtype).itemsize

    def aligned() -> np.ndarray:
        memory = np.empty(size + ALIGNMENT, np.uint8)
        return np.ndarray(
            shape, dtype, memory, -ctypes.addressof(ctypes.c_char.from_buffer(memory.data)) % ALIGNMENT
        )

    return aligned if size >= 16 * ALIGNMENT else partial(np.empty, shape, dtype)


def aligned_empty(shape: Sequence[int], dtype: Any) -> np.ndarray:
    """One array from `allocator`."""
    return allocator(shape, dtype)()


class NumpyBackend(Backend):
    """Runs a plan one action at a time, in the memory that was planned for it."""

    name = "numpy"
    xp = SimpleNamespace(**vars(np), erf=np.vectorize(math.erf, otypes=[np.float64]))
    passes: tuple[str, ...] = ("expand", "dead", "layout", "memory")
    has_float64 = True

    def __init__(self) -> None:
        self._arena = np.empty(0, np.uint8)
        self._lock = threading.RLock()

    def upload(self, values: np.ndarray) -> np.ndarray:
        array = aligned_empty(values.shape, values.dtype)
        if values.ndim == 2 and values.flags.f_contiguous and len(values) >= 256:
            for column in range(0, values.shape[1], 16):  # a transposed matrix: strips stay in cache
                array[:, column : column + 16] = values[:, column : column + 16]
        else:
            array[...] = values
        return array

    def download(self, array: np.ndarray) -> np.ndarray:
        return np.array(array, order="C")

    def stage(self, values: np.ndarray) -> np.ndarray:
        return values  # a replay asks for it `dense`

    def dense(self, given: np.ndarray | State) -> np.ndarray:
        """A plan's input as a contiguous array, copied only if it is not one."""
        if isinstance(given, State):
            return given.storage()
        return given if (flags := given.flags).c_contiguous and flags.aligned else self.upload(given)

    def adopt(self, values: np.ndarray) -> np.ndarray:
        return self.dense(values)

    def lend(self, array: np.ndarray) -> np.ndarray:
        return array

    def check(self, condition: Tensor, failure: Callable[[], Exception]) -> None:
        if not condition.array:
            raise failure()

    def arena(self, size: int) -> np.ndarray:
        """The memory for transients. Plans take turns, under the lock, so they all share it."""
        if size > self._arena.size:
            self._arena = aligned_empty((size,), np.uint8)
        return self._arena

    def bind(self, plan: Plan) -> Replay:
        def replay(inputs: Sequence[Any]) -> list[np.ndarray]:
            with self._lock:
                return Interpreter(self, plan, inputs).run()

        return replay

    def action_runners(self, plan: Plan, inputs: Sequence[Any]) -> list[Callable[[], None]]:
        """For a profiler: a function for each action, which together, in order, make one replay."""
        interpreter = Interpreter(self, plan, inputs)
        return [partial(interpreter.step, action) for action in plan.actions]


class Interpreter:
    """One replay of a plan. It follows whichever passes have run, which is what lets each be switched off."""

    def __init__(self, backend: NumpyBackend, plan: Plan, inputs: Sequence[Any]) -> None:
        self.backend, self.plan = backend, plan
        self.given = inputs
        self.inputs = list(map(backend.dense, inputs))
        self.outputs = [aligned_empty(x.shape, x.dtype) for x in plan.outputs]
        self.arena = backend.arena(plan.arena_bytes)
        self.buffers = dict(zip(plan.inputs, self.inputs))
        self.buffers |= {old: plan.actual(state, inputs).storage() for state, old in plan.reads.items()}

    def allocate(self, buffer: Tensor) -> np.ndarray:
        """The memory that the plan gives a buffer, or new memory if it gives none."""
        if buffer not in self.plan.places:
            return np.empty(buffer.shape, buffer.dtype)
        kind, where = self.plan.places[buffer]
        if kind == "arena":
            return np.ndarray(buffer.shape, buffer.dtype, self.arena, where.offset)
        home = (
            where.storage() if kind == "state" else (self.inputs if kind == "input" else self.outputs)[where]
        )
        return home.reshape(buffer.shape)

    def view(self, x: Tensor) -> np.ndarray:
        """A tensor's values, through its strides."""
        buffer, offset, strides = self.plan.layout(x)
        memory = self.buffers[buffer] if buffer.array is None else buffer.array
        if buffer is x:
            return memory
        steps = [stride * x.dtype.itemsize for stride in strides]
        return np.lib.stride_tricks.as_strided(memory.reshape(-1)[offset:], x.shape, steps)

    def step(self, action: Any) -> None:
        """Run one action."""
        inputs = [Tensor(x.shape, x.dtype, self.backend, self.view(x)) for x in action.inputs]
        for output, result in zip(action.outputs, self.backend.execute(action.op, inputs)):
            self.buffers[output] = self.allocate(output)
            self.buffers[output][...] = result.array

    def run(self) -> list[np.ndarray]:
        """Run them all, and return the outputs."""
        for action in self.plan.actions:
            self.step(action)
        if self.plan.places:
            return self.outputs
        results = [self.backend.upload(self.view(x)) for x in self.plan.results]
        for state, value in zip(self.plan.writes, results):
            self.plan.actual(state, self.given).storage()[...] = value
        return results[len(self.plan.writes) :]
