"""`gg.compile`: record a function once for each shape of its inputs, and replay the plan."""

from __future__ import annotations

import functools
import operator
import threading
import warnings
from collections.abc import Callable, Collection, Hashable
from typing import Any, NamedTuple

import numpy as np

from glassgrad import registry
from glassgrad.action import Action
from glassgrad.backend import Array, Backend, get_backend
from glassgrad.context import context, origin, scope
from glassgrad.creation import host_array, tensor
from glassgrad.errors import TraceError, UserError
from glassgrad.guards import Tracked, Watched, same
from glassgrad.nn.module import Module
from glassgrad.op import Op
from glassgrad.plan import Plan
from glassgrad.state import Parameter, State
from glassgrad.tensors import Shape, Tensor
from glassgrad.trace import Trace
from glassgrad.trees import flatten, unflatten

_MOST_PLANS = 256
_MOST_VARIANTS = 16  # of one signature, differing only in their guards
_ARRAYS, _ON_A_BACKEND = (np.ndarray, Tensor), (Tensor, Module)


def _is_input(value: Any) -> bool:
    """A parameter is not an input: like a module, it is known by identity."""
    return isinstance(value, _ARRAYS) and not isinstance(value, Parameter)


def _refuse_changed_arguments(arguments: Any, structure: Hashable, inputs: list[Tensor]) -> None:
    leaves: list[Tensor] = []
    if flatten(arguments, _is_input, leaves) != structure or any(map(operator.is_not, leaves, inputs)):
        raise TraceError(
            f"the function compiled at {origin()} changes a list, dict or dataclass that it is given, "
            "which a replay would not do. Return the new values, or assign them to a gg.State."
        )


class _Signature(NamedTuple):
    """All that a plan knows of the call that it was made for."""

    structure: Hashable
    inputs: tuple[tuple[Shape, np.dtype, bool], ...]  # and whether each is state
    backend: Backend
    grad_enabled: bool


class _Recording:
    """A plan, with the Python side of the call that it stands for."""

    def __init__(self, function: Callable[..., Any], signature: _Signature, without: Collection[str]) -> None:
        backend = signature.backend
        trace = Trace(backend)
        with scope(backend=backend):
            inputs = [
                State.zeros(shape, dtype) if is_state else trace.placeholder(shape, dtype)
                for shape, dtype, is_state in signature.inputs
            ]
        args, kwargs = unflatten(signature.structure, iter(inputs))
        trace.guards.pin_attribute(context, "first_row")
        trace.guards.pin("ops", lambda: registry.ops.redefinitions, announced=True)
        trace.survey.explore(function, entry=True)
        trace.survey.explore((args, tuple(kwargs.values())))
        results: list[Tensor] = []
        try:
            with scope(trace=trace, backend=backend):
                self.structure = flatten(function(*args, **kwargs), lambda x: isinstance(x, Tensor), results)
                results = [trace.admit(x.read()) for x in results]
        finally:
            trace.undo_effects()
        trace.survey.refuse_host_randomness()
        _refuse_changed_arguments((args, kwargs), signature.structure, inputs)
        if not trace.guards.hold():  # the function changed what it reads, as only running it can do again
            trace.guards.expire()
        self.guards, self.effects = trace.guards, trace.effects
        self.failures = [failure for _, failure in trace.checks]
        self.differentiable = [x.requires_grad for x in results]
        outputs = results + [condition for condition, _ in trace.checks]
        self.plan = Plan(trace, inputs, outputs).optimise(without)
        self.dead_end = Action(Op(), (), (), origin(), spent="call backward inside the compiled function")

    def run(self, arrays: list[Array]) -> Any:
        outputs = self.plan.run(arrays)
        for (owner, name), value in self.effects.items():
            if isinstance(owner, Watched) and not same(vars(owner).get(name), value):
                Watched.announce()
            vars(owner)[name] = value
        for condition, failure in zip(outputs[len(self.differentiable) :], self.failures):
            self.plan.backend.check(condition, failure)
        for output, differentiable in zip(outputs, self.differentiable):
            if differentiable:  # a later backward must fail loudly, not skip this part of the graph
                output.requires_grad, output.action = True, self.dead_end
        return unflatten(self.structure, iter(outputs))


class Compiled(Tracked):
    """A function that runs as plans. See `gg.compile`."""

    def __init__(self, function: Callable[..., Any], without: Collection[str]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._without = function, without
        self._recordings: dict[Hashable, list[_Recording]] = {}
        self._lock = threading.RLock()

    def __get__(self, instance: Any, owner: type) -> Any:
        return self if instance is None else functools.partial(self, instance)

    @property
    def plans(self) -> list[Plan]:
        """The plans made so far, oldest first."""
        return [recording.plan for variants in self._recordings.values() for recording in variants]

    def plan(self, *args: Any, **kwargs: Any) -> Plan:
        """The plan for these arguments, without running it or allocating its memory."""
        with self._lock:
            return self._prepare(args, kwargs)[0].plan

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if context.trace:  # inside another compiled function, be part of its plan
            leaves: list[Any] = []
            structure = flatten((args, kwargs), lambda x: isinstance(x, np.ndarray), leaves)
            args, kwargs = unflatten(structure, map(tensor, leaves))
            context.trace.survey.explore(self._function, entry=True)
            return self._function(*args, **kwargs)
        with self._lock:
            recording, arrays = self._prepare(args, kwargs)
            return recording.run(arrays)

    def _prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[_Recording, list[Array]]:
        leaves: list[Any] = []
        structure = flatten((args, kwargs), _is_input, leaves)
        backend, arrays, inputs = self._backend(args), [], []
        for leaf in leaves:
            if isinstance(leaf, np.ndarray):
                leaf = host_array(leaf, None, backend)
                arrays.append(backend.stage(leaf))
            else:
                arrays.append(self._input(leaf, backend))
            inputs.append((leaf.shape, leaf.dtype, isinstance(leaf, State)))
        key = _Signature(structure, tuple(inputs), backend, context.grad_enabled)
        try:
            variants = self._recordings.setdefault(key, [])
        except TypeError as error:
            raise TraceError(f"{origin()} passes a compiled function an {error}") from None
        for recording in variants:
            if recording.guards.hold():
                return recording, arrays
        variants.append(_Recording(self._function, key, self._without))
        if len(variants) > _MOST_VARIANTS or len(self._recordings) > _MOST_PLANS:
            del variants[:-_MOST_VARIANTS]
            if len(self._recordings) > _MOST_PLANS:
                del self._recordings[next(iter(self._recordings))]
            warnings.warn(
                "this compiled function keeps being traced again: its shapes, or Python values that it "
                "reads, keep changing. Round the shapes, and pass changing numbers as tensors.",
                stacklevel=3,
            )
        return variants[-1], arrays

    def _backend(self, args: tuple[Any, ...]) -> Backend:
        for value in (getattr(self._function, "__self__", self._function), *args):
            if isinstance(value, _ON_A_BACKEND):
                return value.backend
        return get_backend()

    @staticmethod
    def _input(leaf: Tensor, backend: Backend) -> Array | State:
        if leaf.backend.name != backend.name:
            raise UserError(f"{origin()} mixes backends {backend.name} and {leaf.backend.name}")
        if isinstance(leaf, State):
            return leaf
        if leaf.requires_grad and context.grad_enabled:
            raise TraceError(f"gradients cannot flow out through an argument at {origin()}; detach() it")
        if leaf.array is None:
            raise TraceError(f"{origin()} passes a tensor that leaked from a compiled function")
        # State's memory may be overwritten while the plan still reads its input.
        return leaf.array if leaf.source is None else backend.upload(leaf.numpy())


def compile(function: Callable[..., Any], without: Collection[str] = ()) -> Compiled:
    """Make `function` fast. It gives what it gives eagerly, or raises; docs/python.md has the limits.

    Arguments and results are tensors or NumPy arrays, alone or nested in tuples, lists, dicts and
    dataclasses. Any other argument is part of the plan. `without` names passes to switch off.
    """
    return Compiled(function, without)
