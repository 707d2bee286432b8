"""What a plan took for granted about the Python around it.

Tracing bakes in every Python value that a function reads: a global, an attribute, a module's mode.
Guards note those values, so that a change leads to a new trace and never to a stale answer.
"""

from __future__ import annotations

import dis
import functools
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

_SCALARS = (bool, int, float, complex, str, bytes, np.generic)
_LONGEST_CONTAINER = 256  # anything longer is data, not settings
_MISSING = object()


class Tracked:
    """An object whose changes reach a plan as tensors or through `get_attribute`: not looked into."""

    __slots__ = ()


class Watched:
    """An object that announces changes to its attributes, which need no checking in between."""

    revision = 0

    @staticmethod
    def announce() -> None:
        """Make every plan look at its watched objects again."""
        Watched.revision += 1


def same(value: Any, expected: Any) -> bool:
    """Identity, or equality for numbers and strings."""
    return value is expected or (
        type(value) is type(expected) and isinstance(value, _SCALARS) and bool(value == expected)
    )


class Guards:
    """The conditions under which a plan may be replayed."""

    def __init__(self) -> None:
        self.generators: list[Any] = []
        self._conditions: dict[Any, Callable[[], bool]] = {}
        self._watched: dict[int, tuple[Watched, dict[str, Any]]] = {}
        self._revision = -1
        self._seen: dict[Any, Any] = {}

    def hold(self) -> bool:
        """Whether everything is as it was when the function was traced."""
        if (revision := Watched.revision) != self._revision:
            for owner, attributes in self._watched.values():
                now = vars(owner)
                if not all(same(now.get(name, _MISSING), value) for name, value in attributes.items()):
                    return False
            self._revision = revision
        return all(condition() for condition in self._conditions.values())

    def pin(self, key: Any, read: Callable[[], Any]) -> Any:
        """Require `read()` to keep giving what it gives now."""
        expected = read()
        self._conditions.setdefault(key, lambda: same(read(), expected))
        return expected

    def pin_attribute(self, owner: Any, name: str) -> Any:
        """Require an attribute to keep its value."""
        return self.pin((id(owner), name), functools.partial(getattr, owner, name, _MISSING))

    def pin_array(self, array: np.ndarray) -> None:
        """Require a NumPy array to keep its contents."""
        contents = array.tobytes()
        self._conditions.setdefault(id(array), lambda: array.tobytes() == contents)

    def watch(self, owner: Watched, *names: str) -> None:
        """Require an object's attributes to keep their values: those named, or all."""
        if id(owner) not in self._watched:
            chosen = names or vars(owner)
            self._watched[id(owner)] = owner, {name: vars(owner)[name] for name in chosen}

    def explore(self, value: Any, entry: bool = False) -> None:
        """Pin what can be reached from `value`. Library code is not entered, unless it is the `entry`."""
        if isinstance(value, (*_SCALARS, Tracked, ModuleType, type)) or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, MethodType):
            self._explore_function(value.__func__, entry, value.__self__)
        elif isinstance(value, FunctionType):
            self._explore_function(value, entry)
        elif isinstance(value, functools.partial):
            self.explore(value.func, entry)
            self.explore((value.args, value.keywords))
        elif isinstance(value, Watched):
            self.watch(value)
            self._explore_methods(value)
            self.explore(tuple(item for name, item in vars(value).items() if not name.startswith("_")))
        elif isinstance(value, tuple):
            for item in value:
                self.explore(item)
        elif isinstance(value, list | dict):
            self._explore_container(value)
        elif isinstance(value, np.ndarray):
            if value.size <= _LONGEST_CONTAINER:
                self.pin_array(value)
        elif _is_settings(value):
            self._explore_methods(value)
            for name in getattr(value, "__dict__", ()):
                self.explore(self.pin_attribute(value, name))

    def _explore_methods(self, owner: Any) -> None:
        for name in ("__call__", "forward"):
            if isinstance(method := getattr(owner, name, None), MethodType):
                self.explore(method)

    def _explore_container(self, items: list[Any] | dict[Any, Any]) -> None:
        def contents() -> list[Any]:
            return [*items, *items.values()] if isinstance(items, dict) else list(items)

        if len(items) <= _LONGEST_CONTAINER:
            expected = contents()
            self._conditions[id(items)] = lambda: (
                len(now := contents()) == len(expected) and all(map(same, now, expected))
            )
            self.explore(tuple(expected))

    def _explore_function(self, function: FunctionType, entry: bool, owner: Any = None) -> None:
        if wrapped := getattr(function, "__wrapped__", None):
            self.explore(wrapped if owner is None else MethodType(wrapped, owner), entry)
        if isinstance(owner, Watched):
            self.explore(owner)
        key = (function, id(owner))
        if key in self._seen or (_is_library(function.__module__) and not entry):
            return
        self._seen[key] = owner
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or ()))
        self.explore(function.__defaults__)
        for is_global, name, attributes in _reads(code):
            if is_global:
                read = functools.partial(function.__globals__.get, name)
                self._follow(self.pin((id(function.__globals__), name), read), attributes)
            elif name in cells:
                self._follow(self.pin(id(cells[name]), functools.partial(_contents, cells[name])), attributes)
            elif owner is not None and code.co_varnames[:1] == (name,):
                self._follow(owner, attributes)

    def _follow(self, value: Any, attributes: list[str]) -> None:
        """Pin each link of `value.a.b`, then explore where it ends."""
        for name in attributes:
            if isinstance(value, np.random.Generator):
                self.generators.append(value)
            if isinstance(value, Tracked) or (isinstance(value, ModuleType) and _is_library(value.__name__)):
                return
            if isinstance(value, list | dict | np.ndarray):
                if name == "append":  # a log, not a setting
                    return
                break
            if isinstance(value, Watched):
                self.explore(value)
            owner, value = value, getattr(value, name, None)
            # Methods and some properties make a new object each time; only stable ones can be pinned.
            if not isinstance(owner, Watched) and same(getattr(owner, name, None), value):
                self.pin_attribute(owner, name)
        self.explore(value)


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _is_settings(value: Any) -> bool:
    """Whether this is the user's own object, or a standard bag of attributes."""
    return not _is_library(type(value).__module__) or type(value).__name__.endswith("Namespace")


def _is_library(module: str | None) -> bool:
    package = (module or "").partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return package == "glassgrad" or package in sys.stdlib_module_names or "-packages" in file


def _reads(code: CodeType) -> Iterator[tuple[bool, str, list[str]]]:
    """Each `name.a.b` that code reads: whether the name is global, the name, and its attributes."""
    chain: tuple[bool, str, list[str]] | None = None
    for instruction in dis.get_instructions(code):
        kind, argument = instruction.opname, instruction.argval
        if kind == "EXTENDED_ARG":
            continue
        if chain and kind in ("LOAD_ATTR", "LOAD_METHOD"):
            chain[2].append(argument)
            continue
        if chain:
            yield chain
        loads = kind in ("LOAD_GLOBAL", "LOAD_DEREF") or "LOAD_FAST" in kind
        name = argument[-1] if loads and isinstance(argument, tuple) else argument
        chain = (kind == "LOAD_GLOBAL", name, []) if loads else None
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _reads(constant)
