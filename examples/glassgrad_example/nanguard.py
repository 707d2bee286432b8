"""A backend, whole: NumPy arrays, one action at a time, and a stop at the first action that makes a NaN."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from glassgrad import Backend, Plan, State, Tensor, UserError
from glassgrad.backend import Replay
from glassgrad.plugins.backends.reference import NumpyBackend


class NanGuard(Backend):
    """Slow, but it names the op, the module and the line where a compiled function's NaN was born."""

    name = "nanguard"
    xp = NumpyBackend.xp  # every primitive has a reference written against this namespace
    passes = ("dead",)  # named ops stay whole, so the one that the user called gets the blame

    def upload(self, values: np.ndarray) -> np.ndarray:
        return np.array(values, order="C")

    def download(self, array: np.ndarray) -> np.ndarray:
        return np.array(array, order="C")

    def bind(self, plan: Plan) -> Replay:
        def replay(inputs: Sequence[Any]) -> list[np.ndarray]:
            arrays = {x: given for x, given in zip(plan.inputs, inputs) if not isinstance(given, State)}
            arrays |= {old: plan.actual(state, inputs).storage() for state, old in plan.reads.items()}

            def value(x: Tensor) -> Tensor:
                return Tensor(x.shape, x.dtype, self, arrays.get(x, x.array))

            for action in plan.actions:
                given = [value(x) for x in action.inputs]
                made = self.execute(action.op, given)
                if _has_nan(made) and not _has_nan(given):
                    module = action.origin.path or "the top level"
                    raise UserError(f"{action.op} made a NaN in {module}, at {action.origin}")
                arrays.update(zip(action.outputs, (x.array for x in made)))

            # Copy every result before writing any: one may be a view of state that is about to change.
            results = [self.upload(value(x).array) for x in plan.results]
            for state, result in zip(plan.writes, results):
                self.write(plan.actual(state, inputs).storage(), result)
            return results[len(plan.writes) :]

        return replay


def _has_nan(tensors: Sequence[Tensor]) -> bool:
    return any(np.isnan(x.array).any() for x in tensors)
