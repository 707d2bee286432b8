"""`gg.compile`: record a function once for each shape of its inputs, and replay the plan."""

from __future__ import annotations

import functools
import threading
import warnings
from collections.abc import Callable, Collection, Hashable
from typing import Any

import numpy as np

from glassgrad.backend import Array, Backend, get_backend
from glassgrad.context import context, origin
from glassgrad.errors import TraceError, UserError
from glassgrad.guards import Tracked
from glassgrad.module import Module
from glassgrad.operands import ON_EVERY_BACKEND, host_array, tensor
from glassgrad.plan import Plan
from glassgrad.recording import Recording, is_input
from glassgrad.state import State
from glassgrad.tensors import Tensor
from glassgrad.trees import flatten, unflatten

_MOST_PLANS = 256
_MOST_VARIANTS = 16  # of one signature, differing only in their guards
_ON_A_BACKEND = Tensor, Module


class Compiled(Tracked):
    """A function that runs as plans. See `gg.compile`."""

    def __init__(self, function: Callable[..., Any], without: Collection[str]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._without = function, without
        self._owner = getattr(function, "__self__", function)
        self._recordings: dict[Hashable, list[Recording]] = {}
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

    def _prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Recording, list[Array]]:
        """The recording for a call, and its inputs. A small model's step is mostly this, so it is spare."""
        leaves: list[Any] = []
        structure = flatten((*args, kwargs), is_input, leaves)
        backend, arrays = self._backend(args), []
        signature = [structure, backend, context.grad_enabled]
        for place, leaf in enumerate(leaves):
            if isinstance(leaf, Tensor):
                arrays.append(self._input(leaf, backend))
                signature += [State] * isinstance(leaf, State)
            else:
                if type(leaf) is not np.ndarray or leaf.dtype not in ON_EVERY_BACKEND:
                    leaves[place] = leaf = host_array(leaf, None, backend)
                arrays.append(backend.stage(leaf))
            signature += leaf.shape, leaf.dtype
        try:
            variants = self._recordings.setdefault(tuple(signature), [])
        except TypeError as error:
            raise TraceError(f"{origin()} passes a compiled function an {error}") from None
        for recording in variants:
            if recording.guards.hold():
                return recording, arrays
        variants.append(Recording(self._function, structure, leaves, backend, self._without))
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
        if isinstance(self._owner, _ON_A_BACKEND):
            return self._owner.backend
        for value in args:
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
