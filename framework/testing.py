"""Checks for any op or function of tensors. Each raises `AssertionError`, saying what differed.

from glassgrad import testing
testing.check_op(Cube)
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from glassgrad.backend import Backend, use_backend
from glassgrad.compiler import compile
from glassgrad.op import Op, as_tuple
from glassgrad.operands import tensor
from glassgrad.tensors import Tensor

Function = Callable[..., Any]
Arrays = Sequence[np.ndarray]

REFERENCE = "numpy"
_STEP = 1e-6  # of finite differences
_DIRECTIONS = 3
_SLOPE_TOLERANCE = 1e-5


def assert_close(found: Any, expected: Any, tolerance: float = 1e-4, what: str = "the result") -> None:
    """Floats may differ by `tolerance` of their own size plus the array's typical size; others not at all."""
    found, expected = np.asarray(found), np.asarray(expected)
    if (found.shape, found.dtype.kind) != (expected.shape, expected.dtype.kind):
        forms = [f"{x.dtype}{list(x.shape)}" for x in (found, expected)]
        raise AssertionError(f"{what} is {forms[0]}, not {forms[1]}")
    if expected.dtype.kind == "f":
        finite = np.abs(expected[np.isfinite(expected)])
        typical = finite.mean(dtype=np.float64) if finite.size else 0
        np.testing.assert_allclose(found, expected, tolerance, tolerance * typical, err_msg=what)
    else:
        np.testing.assert_array_equal(found, expected, err_msg=what)


def output_weights(shape: Sequence[int], place: int) -> np.ndarray:
    """The fixed random gradient that `evaluate` sends back from the output at `place`."""
    return np.random.default_rng(place).standard_normal(shape).astype(np.float32)


def evaluate(
    function: Function,
    arrays: Arrays,
    backend: str | Backend | None = None,
    *,
    gradients: bool = True,
    strided: bool = False,
    compiled: bool = False,
    without: Collection[str] = (),
) -> dict[str, np.ndarray]:
    """Each `output N` of a function, and the `gradient N` of each float input.

    With `strided`, the function is given views whose elements are neither adjacent nor in order.
    """

    def spread(array: np.ndarray) -> np.ndarray:
        return np.stack([np.zeros_like(array.T), array.T], axis=-1) if strided else array

    def gathered(x: Any) -> Any:
        return x[..., 1].T if strided else x

    def run(*leaves: Tensor) -> tuple[Tensor, ...]:
        outputs = as_tuple(function(*map(gathered, leaves)))
        for place, output in enumerate(outputs):
            if output.requires_grad:
                output.backward(output_weights(output.shape, place), retain_graph=True)
        return outputs

    with use_backend(backend):
        leaves = [tensor(spread(x), requires_grad=gradients and x.dtype.kind == "f") for x in arrays]
        outputs = (compile(run, without) if compiled else run)(*leaves)
    results = {f"output {place}": x.numpy() for place, x in enumerate(outputs)}
    for place, x in enumerate(leaves):
        if x.requires_grad:
            grad = np.zeros(x.shape, x.dtype) if x.grad is None else x.grad.numpy()
            results[f"gradient {place}"] = gathered(grad)
    return results


def _floats_as(dtype: type, arrays: Arrays) -> list[np.ndarray]:
    return [x.astype(dtype) if x.dtype.kind == "f" else x for x in arrays]


def check_gradients(function: Function, arrays: Arrays) -> None:
    """Compare backward with float64 finite differences, along random directions for each float input."""
    arrays = _floats_as(np.float64, arrays)
    gradients = evaluate(function, arrays, REFERENCE)
    rng = np.random.default_rng(0)

    def weighted_outputs(place: int, shift: np.ndarray) -> np.ndarray:
        moved = [np.asarray(x + shift) if other == place else x for other, x in enumerate(arrays)]
        outputs = evaluate(function, moved, REFERENCE, gradients=False).values()
        terms = [x * output_weights(x.shape, n) * (x.dtype.kind == "f") for n, x in enumerate(outputs)]
        return np.concatenate(terms, axis=None)

    for place, array in enumerate(arrays):
        for _ in range(_DIRECTIONS if array.dtype.kind == "f" else 0):
            direction = rng.standard_normal(array.shape)
            ahead, behind = (weighted_outputs(place, step * direction) for step in (_STEP, -_STEP))
            measured = (ahead - behind).sum() / (2 * _STEP)
            terms = gradients[f"gradient {place}"] * direction
            rounding = 100 * np.finfo(np.float64).eps * np.linalg.norm(ahead) / _STEP
            if not abs(terms.sum() - measured) <= _SLOPE_TOLERANCE * np.linalg.norm(terms) + rounding:
                raise AssertionError(
                    f"the gradient of input {place} gives a slope of {terms.sum():.8g}, "
                    f"but finite differences give {measured:.8g}"
                )


def _compare(found: dict[str, np.ndarray], expected: dict[str, np.ndarray], how: str) -> None:
    for name in expected:
        assert_close(found[name], expected[name], what=f"{name} ({how})")


def check_backend(
    function: Function, arrays: Arrays, backend: str | Backend | None = None, gradients: bool = True
) -> None:
    """Compare a backend in float32 with the reference in float64, on dense and on strided inputs."""
    arrays = _floats_as(np.float32, arrays)
    expected = evaluate(function, _floats_as(np.float64, arrays), REFERENCE, gradients=gradients)
    _compare(evaluate(function, arrays, backend, gradients=gradients), expected, "eager")
    found = evaluate(function, arrays, backend, gradients=gradients, strided=True, compiled=True)
    _compare(found, expected, "compiled, strided inputs")


def check_compiled(
    function: Function, arrays: Arrays, backend: str | Backend | None = None, gradients: bool = True
) -> None:
    """Compare a function and its gradients, compiled as one plan, with the same run eagerly."""
    arrays = _floats_as(np.float32, arrays)
    expected = evaluate(function, arrays, backend, gradients=gradients)
    _compare(evaluate(function, arrays, backend, gradients=gradients, compiled=True), expected, "compiled")


def check_op(op: type[Op], backend: str | Backend | None = None) -> None:
    """Run all the checks on each of an op's examples."""
    if not op.examples:
        raise AssertionError(f"{op.name} has no examples")
    has_rule = hasattr(op, "backward")
    for number, example in enumerate(op.examples):
        call, arrays = op(**example.settings), example.arrays(np.random.default_rng(number))
        try:
            if has_rule and not op.surrogate:
                check_gradients(call, arrays)
            check_backend(call, arrays, backend, has_rule)
            check_compiled(call, arrays, backend, has_rule)
        except AssertionError as error:
            raise AssertionError(f"{call}, example {number}: {error}") from None
