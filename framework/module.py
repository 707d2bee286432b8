"""The module: a named tree of state, with a `forward`."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterator, Mapping, Set
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from glassgrad.backend import Backend, get_backend
from glassgrad.context import context
from glassgrad.errors import UserError
from glassgrad.guards import Watched, same
from glassgrad.parameter import Parameter
from glassgrad.state import State
from glassgrad.trace import set_attribute

_parents: weakref.WeakKeyDictionary[Module, tuple[weakref.ref[Module], str]] = weakref.WeakKeyDictionary()


def _refuse_hidden_members(name: str, value: Any) -> None:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    if not name.startswith("_") and any(isinstance(item, Module | Parameter) for item in items):
        raise TypeError(
            f"what is in the plain {type(value).__name__} {name!r} would not be trained or saved; "
            "use nn.ModuleList or nn.ModuleDict"
        )


class HookHandle(NamedTuple):
    """What `register_forward_hook` returns."""

    module: Module
    hook: Callable[..., Any]

    def remove(self) -> None:
        """Stop calling the hook."""
        self.module.forward_hooks = tuple(hook for hook in self.module.forward_hooks if hook is not self.hook)


class Module(Watched):
    """Attributes that are modules, parameters or state are found by themselves, as in PyTorch."""

    forward: Callable[..., Any]
    training: bool
    backend: Backend
    forward_hooks: tuple[Callable[..., Any], ...]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        module = super().__new__(cls)
        vars(module).update(training=True, backend=get_backend(), forward_hooks=())
        return module

    def __setattr__(self, name: str, value: Any) -> None:
        _refuse_hidden_members(name, value)
        if isinstance(vars(self).get(name), State) and not isinstance(value, State | None):
            raise TypeError(f"{name!r} is state, which this would replace; use {name}.assign(...)")
        if isinstance(value, Module):
            _parents.setdefault(value, (weakref.ref(self), name))
        if name not in vars(self) or not same(vars(self)[name], value):
            Watched.announce()
        set_attribute(self, name, value)

    def __delattr__(self, name: str) -> None:
        Watched.announce()
        super().__delattr__(name)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("backend", "forward_hooks")}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        for name, value in attributes.items():
            setattr(self, name, value)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if context.trace:
            context.trace.survey.explore(self)
        outer = context.module, context.backend
        context.module, context.backend = self, self.backend
        try:
            output = self.forward(*args, **kwargs)
            for hook in self.forward_hooks:
                output = output if (changed := hook(self, args, output)) is None else changed
            return output
        finally:
            context.module, context.backend = outer

    def register_forward_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Call `hook(module, args, output)` after each forward. It may return another output."""
        entry = functools.partial(hook)  # an object of its own, should one hook be added twice
        self.forward_hooks += (entry,)
        return HookHandle(self, entry)

    @property
    def path(self) -> str:
        """Where this module sits in its model, as in `blocks.0.attention`."""
        reference, name = _parents.get(self, (lambda: None, ""))
        parent = reference()
        return "" if parent is None else f"{parent.path}.{name}".lstrip(".")

    def _members(self, prefix: str, seen: set[int]) -> Iterator[tuple[str, Module | State]]:
        for name, value in vars(self).items():
            _refuse_hidden_members(name, value)  # a list may have been filled since it was set
            if isinstance(value, Module | State) and id(value) not in seen:
                seen.add(id(value))
                yield prefix + name, value
                if isinstance(value, Module):
                    yield from value._members(f"{prefix}{name}.", seen)

    def _named(self, kind: type) -> Iterator[tuple[str, Any]]:
        return ((name, value) for name, value in self._members("", {id(self)}) if isinstance(value, kind))

    def named_modules(self) -> Iterator[tuple[str, Module]]:
        """This module and all below it."""
        yield "", self
        yield from self._named(Module)

    def modules(self) -> Iterator[Module]:
        """`named_modules` without the names."""
        return (module for _, module in self.named_modules())

    def children(self) -> Iterator[Module]:
        """The modules directly below this one."""
        return iter(dict.fromkeys(value for value in vars(self).values() if isinstance(value, Module)))

    def apply(self, function: Callable[[Module], Any]) -> Self:
        """Call `function` on every module below this one, and then on this one."""
        for child in self.children():
            child.apply(function)
        function(self)
        return self

    def register_buffer(self, name: str, value: Any) -> None:
        """Add state that is saved with the weights but not trained."""
        setattr(self, name, State(value))

    def named_parameters(self) -> Iterator[tuple[str, Parameter]]:
        """Every parameter once; a tied one goes by its first name."""
        return self._named(Parameter)

    def parameters(self) -> Iterator[Parameter]:
        """`named_parameters` without the names."""
        return (parameter for _, parameter in self.named_parameters())

    def named_states(self) -> Iterator[tuple[str, State]]:
        """Every parameter and other piece of state, once."""
        return self._named(State)

    def state_dict(self) -> dict[str, np.ndarray]:
        """A copy of every parameter and other piece of state, by name."""
        return {name: state.numpy() for name, state in self.named_states()}

    def load_state_dict(self, values: Mapping[str, Any], strict: bool = True) -> None:
        """Take the given values. If any is missing or does not fit, nothing changes."""
        load_states(dict(self.named_states()), values, strict)

    def train(self, mode: bool = True) -> Self:
        """Switch dropout on, or off."""
        for module in self.modules():
            module.training = mode
        return self

    def eval(self) -> Self:
        """Switch dropout off."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or thaw every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def zero_grad(self, set_to_none: Literal[True] = True) -> None:
        """Forget the parameters' gradients. No memory is written."""
        for parameter in self.parameters():
            parameter.grad = None

    def __repr__(self) -> str:
        lines = [
            f"  {name}: "
            + (value.describe() if isinstance(value, State) else repr(value).replace("\n", "\n  "))
            for name, value in vars(self).items()
            if isinstance(value, Module | State)
        ]
        return "\n".join([type(self).__name__, *lines])


def require_names(needed: Set[str], given: Set[str]) -> None:
    """Refuse weights that are missing or unexpected."""
    for problem, names in [("missing", needed - given), ("unexpected", given - needed)]:
        if names:
            more = f" and {len(names) - 3} more" if len(names) > 3 else ""
            raise UserError(f"{problem} weights: {', '.join(sorted(names)[:3])}{more}")


def require_fit(name: str, state: State, values: np.ndarray) -> None:
    """Refuse values of another shape or kind."""
    if values.shape != state.shape:
        raise UserError(f"{name} has shape {list(values.shape)}, but {list(state.shape)} is needed")
    if state.dtype.kind != "f" and values.dtype.kind == "f":
        raise UserError(f"{name} holds floats, but {state.dtype} is needed")


def load_states(states: Mapping[str, State], values: Mapping[str, Any], strict: bool = True) -> None:
    """Assign values by name, after checking all the names and shapes."""
    if strict:
        require_names(states.keys(), values.keys())
    shared = [name for name in states if name in values]
    for name in shared:
        require_fit(name, states[name], np.asarray(values[name]))
    for name in shared:
        states[name].assign(np.asarray(values[name]))
