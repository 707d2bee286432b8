"""The backend itself. A plan becomes one function of arrays, which `mx.compile` fuses and replays."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from glassgrad import Backend, Plan, State, Tensor, UserError
from glassgrad.backend import Array, Replay
from glassgrad.op import Op, Primitive, View
from glassgrad.plugins.backends import self_check
from glassgrad.plugins.backends.metal.primitives import compute
from glassgrad.plugins.ops.indexing import out_of_range
from glassgrad.plugins.ranks import world
from glassgrad.trace import Failure

TOLERANCE = 1e-4  # against the reference
MOST_CHECKS = 256  # that may be unread

_lock = threading.RLock()  # MLX's graphs are not safe to build and evaluate from two threads at once


def _import_mlx() -> Any:
    os.environ.setdefault("MLX_ENABLE_TF32", "0")  # or some chips round the operands of a product
    try:
        import mlx.core
    except ImportError:
        raise UserError("backend metal needs MLX: pip install '.[metal]', or choose backend cpu") from None
    return mlx.core


def _raise_bad_index(faults: np.ndarray) -> None:
    for is_bad, index, size in faults.tolist():
        if is_bad:
            raise out_of_range(index, size)


class MetalBackend(Backend):
    """Computes on an Apple GPU. `device="cpu"` is MLX's own CPU build: slow, and there for tests."""

    name = "metal"

    def __init__(self, device: str = "gpu") -> None:
        if device not in ("gpu", "cpu"):
            raise UserError(f"the device of backend metal must be gpu or cpu, not {device!r}")
        if world().size > 1:
            raise UserError(
                "backend metal runs in one process: start it without mpiexec, or choose backend cpu"
            )
        self.mx = mx = _import_mlx()
        if device == "gpu" and not mx.metal.is_available():
            raise UserError("backend metal found no Apple GPU; choose backend cpu")
        self.device, self._device = device, getattr(mx, device)
        self._unread: list[tuple[Array, Callable[[np.ndarray], None]]] = []
        chip = mx.device_info(self._device)["device_name"]
        self.description = f"{chip} ({device}), MLX {mx.__version__}"
        self_check.once(self, self.description, TOLERANCE)

    @contextmanager
    def _on_device(self) -> Iterator[None]:
        with _lock, self.mx.stream(self._device):
            yield

    def upload(self, values: np.ndarray) -> Array:
        return self.mx.array(np.asarray(values, order="C"))  # MLX refuses negative strides

    def download(self, array: Array) -> np.ndarray:
        with self._on_device():
            self._settle()
            return np.array(array, order="C")

    def stage(self, values: np.ndarray) -> np.ndarray:
        return values

    def _array(self, value: Array | np.ndarray | State) -> Array:
        if isinstance(value, State):
            return value.storage()
        return self.upload(value) if isinstance(value, np.ndarray) else value

    def write(self, target: Array, values: Array) -> Array:
        with self._on_device():
            target[...] = self._array(values)
            self.mx.async_eval(target)
        return target

    def check(self, condition: Tensor, failure: Failure) -> None:
        def verdict(holds: np.ndarray) -> None:
            if not holds:
                raise failure()

        with self._on_device():
            self._defer(condition.array, verdict)

    def _defer(self, array: Array, verdict: Callable[[np.ndarray], None]) -> None:
        """Look at an array when the host next waits anyway."""
        self._unread.append((array, verdict))
        if len(self._unread) >= MOST_CHECKS:
            self._settle()

    def _settle(self) -> None:
        unread, self._unread = self._unread, []
        for array, verdict in unread:
            verdict(np.array(array))

    def execute(self, op: Op, inputs: Sequence[Tensor]) -> list[Tensor]:
        if not isinstance(op, Primitive):
            return op.evaluate(self, inputs)
        (shape, dtype), faults = op.infer(*inputs), list[Array]()
        with self._on_device():
            array = compute(self.mx, op, [x.array for x in inputs], dtype, faults)
            self.mx.async_eval(array)  # else a loop that reads nothing would grow one endless graph
            _raise_bad_index(np.array(faults))
        return [Tensor(shape, dtype, self, array, inputs[0].source if isinstance(op, View) else None)]

    def bind(self, plan: Plan) -> Replay:
        if "expand" not in plan.passes:
            raise UserError("backend metal cannot do without the pass 'expand'; backend cpu can")
        used = [*(x for action in plan.actions for x in action.inputs), *plan.results]
        constants = list(dict.fromkeys(x for x in used if x.array is not None))
        # Constants go as arguments: MLX would print a captured scalar into a kernel's source, and round it.
        function = self.mx.compile(
            partial(self._interpret, plan, [*plan.inputs, *plan.reads.values(), *constants])
        )

        def replay(inputs: Sequence[Any]) -> list[Array]:
            states = [plan.actual(state, inputs) for state in plan.reads]
            arrays = [self._array(x) for x in (*inputs, *states)]
            with self._on_device():
                results, faults = function([*arrays, *(x.array for x in constants)])
                del arrays  # so that MLX may write new state over the old
                for state, value in zip(plan.writes, results):
                    plan.actual(state, inputs).storage()[...] = value
                self.mx.async_eval(results, faults)
                for fault in faults:
                    self._defer(fault, _raise_bad_index)
            return results[len(plan.writes) :]

        return replay

    def _interpret(
        self, plan: Plan, given: list[Tensor], arrays: list[Array]
    ) -> tuple[list[Array], list[Array]]:
        values, faults = dict(zip(given, arrays)), list[Array]()
        for action in plan.actions:
            assert isinstance(action.op, Primitive)
            (output,) = action.outputs
            values[output] = compute(
                self.mx, action.op, [values[x] for x in action.inputs], output.dtype, faults
            )
        return [values[x] for x in plan.results], [self.mx.stack(faults)] if faults else []
