"""Checks of an op, a kernel and a backend. All rest on `glassgrad.testing` and ops' examples."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any
from unittest import mock

import numpy as np

import glassgrad as gg
from glassgrad import Example, Op, ShapeError, UserError, registry, testing
from glassgrad.plugins.backends.kernels import Kernel
from glassgrad.plugins.checks.findings import Check, Skip
from glassgrad.plugins.checks.inventory import started

Backend = str | type[gg.Backend]


def op_checks(op: type[Op], backends: Sequence[str]) -> Iterator[Check]:
    """The gradient, broadcasting, compiled against eager, and each backend on dense and strided inputs."""
    if not op.examples:
        yield Check("examples", partial(testing.check_op, op))
        return
    yield Check("gradient", partial(_gradient, op), "backward")
    yield Check("broadcasting", partial(_broadcasting, op), "backward")
    yield Check("compiled", partial(_compiled, op), "forward")
    for backend in backends:
        yield Check(f"backend {backend}", partial(_agrees, op, backend), "forward")


def backend_checks(backend: type[gg.Backend]) -> Iterator[Check]:
    """Every op that has examples, against the reference."""
    name = getattr(backend, "name", "")
    chosen: Backend = name if name in registry.backends and registry.backends[name] is backend else backend
    try:
        _started(chosen)
    except Exception:
        yield Check("starts", partial(_started, chosen), "__init__")
        return
    for op in _loadable_ops():
        yield Check(f"op {op.name}", partial(_agrees, op, chosen), "bind")


def kernel_checks(kernel: type[Kernel]) -> Iterator[Check]:
    """The op that a kernel is for, on its backend: the op's examples, and the kernel's own."""

    def agrees() -> None:
        backend, _, name = getattr(kernel, "name", "").partition(".")
        if not name:
            raise AssertionError("a kernel needs a `name` of the form BACKEND.OP, such as cpu.softmax")
        op = registry.ops[name.removesuffix(".backward")]
        with mock.patch.object(kernel, "launches", autospec=True, side_effect=kernel.launches) as launches:
            _against_reference(op, [*op.examples, *kernel.examples], _started(backend))
        if not launches.called:
            raise AssertionError(f"backend {backend} used this kernel for none of the examples of {op.name}")

    yield Check("agrees with the reference", agrees, "launches")


def _loadable_ops() -> Iterator[type[Op]]:
    """A broken op is a finding about that op, and not about each backend."""
    for name in registry.ops:
        try:
            op = registry.ops[name]
        except UserError:
            continue
        if op.examples:
            yield op


def _each_example(
    op: type[Op], examples: Sequence[Example], verify: Callable[[Op, list[np.ndarray]], Any]
) -> None:
    for number, example in enumerate(examples):
        call, arrays = op(**example.settings), example.arrays(np.random.default_rng(number))
        try:
            verify(call, arrays)
        except AssertionError as error:
            shapes = ", ".join(str(list(x.shape)) for x in arrays)
            raise AssertionError(f"example {number}, {call}({shapes}): {error}") from None


def _gradient(op: type[Op]) -> None:
    if not hasattr(op, "backward"):
        raise Skip("it has no gradient rule")
    if op.surrogate:
        raise Skip("its gradient is declared a surrogate")
    _each_example(op, op.examples, testing.check_gradients)


def _broadcasting(op: type[Op]) -> None:
    """Shrink each float input to one row, and to one column. If forward still works, so must the gradient."""
    tried = []

    def verify(call: Op, arrays: list[np.ndarray]) -> None:
        for (place, x), dim in itertools.product(enumerate(arrays), (0, -1)):
            if len(arrays) < 2 or x.dtype.kind != "f" or not x.ndim or x.shape[dim] < 2:
                continue
            shrunk = [x.take([0], dim) if other == place else y for other, y in enumerate(arrays)]
            try:
                testing.evaluate(call, shrunk, testing.REFERENCE, gradients=False)
            except (ShapeError, IndexError):
                continue
            tried.append(shrunk)
            try:
                testing.check_gradients(call, shrunk)
            except (AssertionError, ShapeError) as error:
                raise AssertionError(
                    f"with input {place} cut to {list(shrunk[place].shape)}, {error}"
                ) from None

    if hasattr(op, "backward") and not op.surrogate:
        _each_example(op, op.examples, verify)
    if not tried:
        raise Skip("it has no gradient for an input that broadcasts")


def _compiled(op: type[Op]) -> None:
    verify = partial(testing.check_compiled, backend=testing.REFERENCE, gradients=hasattr(op, "backward"))
    _each_example(op, op.examples, verify)


_started = cache(started)


def _agrees(op: type[Op], backend: Backend) -> None:
    _against_reference(op, op.examples, _started(backend))


def _against_reference(op: type[Op], examples: Sequence[Example], backend: gg.Backend) -> None:
    _each_example(
        op, examples, partial(testing.check_backend, backend=backend, gradients=hasattr(op, "backward"))
    )
