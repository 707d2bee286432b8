"""What all optimisers share: groups, clearing gradients, clipping, and keeping NaN out of the weights."""

import weakref
from collections import UserDict
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, Literal

import numpy as np

from glassgrad.backend import use_backend
from glassgrad.compiler import compile
from glassgrad.context import context, scope
from glassgrad.errors import UserError
from glassgrad.functions.creation import ones_like
from glassgrad.guards import Tracked, Watched
from glassgrad.module import load_states
from glassgrad.nn.utils import clip_factor, clip_limit, total_norm
from glassgrad.parameter import Ledger, Parameter
from glassgrad.state import State
from glassgrad.tensors import Tensor
from glassgrad.trace import check


class Group(UserDict[str, Any], Tracked):
    """Parameters and their settings. `group["lr"] = ...` reaches compiled steps without a new trace."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        parameters = list(dict.fromkeys(settings["params"]))
        self.lr = State.zeros((), parameters[0].dtype if parameters else np.float32)
        self.varies = False  # whether a setting other than the rate has ever been changed
        super().__init__({**settings, "params": parameters})

    def __setitem__(self, name: str, value: Any) -> None:
        if name in ("lr", "eps", "momentum", "weight_decay") and not (
            isinstance(value, Tensor) or value >= 0
        ):
            raise UserError(f"{name} must not be negative, but is {value}")
        if name == "lr":
            self.lr.assign(value)
        else:
            self.varies |= name in self.data
            Watched.announce()
        if name != "lr" or not isinstance(value, Tensor):
            self.data[name] = value
        self.data.setdefault(name, 0.0)

    def __delitem__(self, name: str) -> None:
        Watched.announce()
        del self.data[name]

    def __getitem__(self, name: str) -> Any:
        if name == "lr":
            if context.trace:
                return self.lr.read()
            # The number as it was given, unless a tensor or a compiled step has set another since.
            return (
                self.data[name]
                if (now := self.lr.item()) == self.lr.dtype.type(self.data[name]).item()
                else now
            )
        if context.trace:
            context.trace.guards.pin((id(self), name), lambda: self.data.get(name), announced=True)
        return self.data[name]


def _not_finite(flag: State) -> FloatingPointError:
    flag.assign(True)
    return FloatingPointError("a gradient is NaN or infinite; the weights were left as they were")


class Optimizer(Tracked):
    """The base of optimisers. A subclass names its `moments` and gives the `update` of one parameter."""

    moments: tuple[str, ...] = ()

    def __init__(self, params: Iterable[Any], **defaults: Any) -> None:
        items = list(params)
        groups = items if items and isinstance(items[0], Mapping) else [{"params": items}]
        groups = [{**defaults, **group, "params": list(group["params"])} for group in groups]
        parameters = [parameter for group in groups for parameter in dict.fromkeys(group["params"])]
        if not parameters or not all(isinstance(parameter, Parameter) for parameter in parameters):
            raise UserError("an optimiser needs parameters: a module's, or tensors with requires_grad=True")
        if len(set(parameters)) < len(parameters):
            raise UserError("a parameter is in more than one of the optimiser's groups")
        self._ledger = Ledger(parameters)
        self._compiled_step = compile(partial(type(self)._step, weakref.proxy(self)))  # no cycle to collect
        with use_backend(parameters[0].backend) as self.backend:
            self.param_groups = [Group(group) for group in groups]
            self.finite = State(True)
            self.state = {
                p: {name: State.zeros(p.shape, p.dtype) for name in self.moments}
                | {"step": State.zeros((), np.int64)}
                for p in parameters
            }

    @property
    def lr(self) -> Any:
        """The first group's learning rate. Setting it sets every group's."""
        return self.param_groups[0]["lr"]

    @lr.setter
    def lr(self, value: Any) -> None:
        for group in self.param_groups:
            group["lr"] = value

    def zero_grad(self, set_to_none: Literal[True] = True) -> None:
        """Forget all gradients, in constant time."""
        self._ledger.clear()

    def step(self, max_norm: float | None = None) -> Tensor:
        """Update the parameters that have gradients, clipped to `max_norm`. Returns the norm before clipping.

        If a gradient is not finite, nothing changes and `FloatingPointError` is raised.
        """
        limit = (
            clip_limit(max_norm, next(iter(self.state))) if isinstance(max_norm, Tensor) or max_norm else None
        )
        with scope(grad_enabled=False, backend=self.backend, phase="update"):
            if not self._is_routine():
                return self._step(limit)
            (norm := self._compiled_step(limit)).item()  # a device reports a NaN only when it is read from
            return norm

    def _is_routine(self) -> bool:
        """Whether an eager step is a built-in rule, as ever: it then runs as one plan, and in place."""
        return (
            not context.trace
            and self.update.__module__.startswith("glassgrad.optim")
            and not any(group.varies for group in self.param_groups)
            and all(p.has_grad or not p.requires_grad for p in self.state)
        )

    def _step(self, max_norm: Tensor | None) -> Tensor:
        grads = {p: grad for p in self.state if (grad := p.grad) is not None}
        norm = total_norm(list(grads.values()))
        scale = ones_like(norm) if max_norm is None else clip_factor(norm, max_norm)
        # The flag stays down until the host has seen it, so a device may run steps ahead.
        self.finite.assign(self.finite & norm.isfinite())
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter in grads:
                    self.update(parameter, grads[parameter], scale, group)
        check(self.finite, partial(_not_finite, self.finite))
        return norm

    def update(self, parameter: Parameter, grad: Tensor, scale: Tensor, group: Group) -> None:
        """Assign one parameter and its moments from `grad * scale`, but only where `self.finite`."""
        raise NotImplementedError

    def named_states(self) -> dict[str, State]:
        """The moments and step counts of the parameters that train."""
        return {
            f"{place}.{name}": state
            for place, (parameter, states) in enumerate(self.state.items())
            for name, state in states.items()
            if parameter.requires_grad
        }

    def state_dict(self) -> dict[str, np.ndarray]:
        """A copy of the moments and step counts. Settings, such as the learning rate, are the caller's."""
        return {name: state.numpy() for name, state in self.named_states().items()}

    def load_state_dict(self, values: Mapping[str, np.ndarray]) -> None:
        """Continue from a `state_dict`."""
        load_states(self.named_states(), values)
