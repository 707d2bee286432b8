"""Find the Python values that a function can read, by following the names in its code, and guard them."""

import dis
import functools
import inspect
import io
import itertools
import pickle
import random
import sys
from collections import deque
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from glassgrad.context import origin
from glassgrad.errors import TraceError
from glassgrad.guards import SCALARS, Guards, Tracked, Watched, same

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_CONTAINERS = (list, dict, set, deque, np.ndarray)
_NOT_CONTENTS = ("append", "shape", "dtype")  # a list that is only appended to is a log, not a setting
# Contents are compared before every replay, so anything longer than this is taken to be fixed data.
_LONGEST_NAMED = 2**16  # if the code names it
_LONGEST_NESTED = 256  # if it only lies within something that the code names


class Survey:
    """One search, which lasts as long as a trace. It reads the user's code, and not libraries'."""

    def __init__(self, guards: Guards) -> None:
        self._guards = guards
        self._seen: dict[Any, Any] = {}
        self._packages = {"__main__"}  # the user's, even if they are installed
        self._generators: dict[int, tuple[Any, bytes]] = {}
        # What a local variable holds is unknown, so each name in the code is tried on each class met.
        self._names = {"__init__", "__call__", "forward"}
        self._owners: list[Any] = []

    def explore(self, value: Any, entry: bool = False) -> None:
        """Guard what can be reached from `value`. An `entry` is read even if a library wrote it."""
        if isinstance(value, (*SCALARS, Tracked)) or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, _GENERATORS):
            self._generators[id(value)] = value, pickle.dumps(value)
        elif inspect.isroutine(value) and isinstance(getattr(value, "__self__", None), _GENERATORS):
            self.explore(value.__self__)  # type: ignore[union-attr]
        elif isinstance(value, MethodType) and isinstance(value.__func__, FunctionType):
            self._explore_function(value.__func__, entry, value.__self__)
        elif isinstance(value, FunctionType):
            self._explore_function(value, entry)
        elif isinstance(value, functools.partial):
            self.explore(value.func, entry)
            self.explore((value.args, value.keywords))
        elif isinstance(value, tuple):
            for item in value:
                self.explore(item)
        elif isinstance(value, _CONTAINERS):
            self._explore_contents(value, _LONGEST_NESTED)
        elif isinstance(value, Watched):
            self._guards.watch(value)
            self.explore(tuple(item for name, item in vars(value).items() if not name.startswith("_")))
            self._meet(value)
        elif isinstance(value, type | ModuleType):
            self._meet(value)
        elif self._is_users(type(value).__module__) or type(value).__name__.endswith("Namespace"):
            for name in getattr(value, "__dict__", ()):
                self.explore(self._guards.pin_attribute(value, name))
            self._meet(value)

    def refuse_host_randomness(self) -> None:
        """After a trace, raise if it drew from any generator that was found."""
        if any(pickle.dumps(generator) != before for generator, before in self._generators.values()):
            raise TraceError(
                f"the function compiled at {origin()} draws from NumPy's or Python's random numbers, which "
                "a replay would repeat. Use gg.rand, or draw outside and pass the values in."
            )

    def _is_users(self, module: str | None) -> bool:
        package = (module or "").partition(".")[0]
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        library = package in sys.stdlib_module_names or "-packages" in file
        return package != "glassgrad" and (package in self._packages or not library)

    def _explore_contents(self, items: Any, longest: int) -> None:
        if isinstance(items, np.ndarray):
            if items.size <= longest:
                self._guards.pin_array(items)
        elif len(items) <= longest:
            self.explore(tuple(self._guards.pin_container(items)))

    def _meet(self, owner: Any) -> None:
        self._owners.append(owner)
        self._explore_members(owner, set(self._names))

    def _explore_members(self, owner: Any, names: set[str]) -> None:
        """Methods, properties, slots and class attributes, where the user wrote them."""
        if isinstance(owner, ModuleType):
            homes: list[Any] = [owner] if self._is_users(owner.__name__) else []
        else:
            classes = (owner if isinstance(owner, type) else type(owner)).__mro__
            homes = [kind for kind in classes if self._is_users(kind.__module__)]
        for home in homes:
            for name in names & vars(home).keys():
                member = vars(home)[name]
                function = member.fget if isinstance(member, property) else member
                if not isinstance(function, FunctionType) or isinstance(owner, ModuleType):
                    self._follow(owner, [name])
                elif name != "__init__" or isinstance(owner, type):
                    self._explore_function(function, False, owner)

    def _explore_function(self, function: FunctionType, entry: bool, owner: Any = None) -> None:
        if wrapped := getattr(function, "__wrapped__", None):
            self.explore(wrapped if owner is None else MethodType(wrapped, owner), entry)
        elif entry:
            self._packages.add((function.__module__ or "").partition(".")[0])
        if isinstance(owner, Watched):
            self.explore(owner)
        key = (function, id(owner))
        if key in self._seen or not (entry or self._is_users(function.__module__)):
            return
        self._seen[key] = owner
        code, pin = function.__code__, self._guards.pin
        cells = dict(zip(code.co_freevars, function.__closure__ or ()))
        self.explore((function.__defaults__, function.__kwdefaults__))
        for is_global, name, attributes in _reads(code):
            if is_global:
                read = functools.partial(function.__globals__.get, name)
                self._follow(pin((id(function.__globals__), name), read), attributes)
            elif name in cells:
                self._follow(pin(id(cells[name]), functools.partial(_contents, cells[name])), attributes)
            elif owner is not None and code.co_varnames[:1] == (name,):
                self._follow(owner, attributes)
        new = {name for part in _parts(code) for name in part.co_names} - self._names
        self._names |= new
        for met in list(self._owners):
            self._explore_members(met, new)

    def _follow(self, value: Any, attributes: list[str]) -> None:
        """Pin each link of `value.a.b`, then explore where it ends."""
        for name in attributes:
            if isinstance(value, Tracked) or (isinstance(value, _CONTAINERS) and name in _NOT_CONTENTS):
                return
            if isinstance(value, _CONTAINERS + _GENERATORS):
                break
            getter = getattr(getattr(type(value), name, None), "fget", None)
            if isinstance(getter, FunctionType) and self._is_users(getter.__module__):
                self._explore_function(getter, False, value)  # read, not run: it may draw, or raise
                return
            owner, value = value, getattr(value, name, None)
            if isinstance(owner, Watched):
                self.explore(owner)
                if name in vars(owner):
                    continue
            # Methods and some properties make a new object each time; only stable ones can be pinned.
            fixed = isinstance(owner, ModuleType) and not self._is_users(owner.__name__)
            if not fixed and same(getattr(owner, name, None), value):
                self._guards.pin_attribute(owner, name)
        if isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            raise TraceError(
                f"the function compiled at {origin()} reads an iterator, which a replay would not advance. "
                "Take its next item outside and pass that in."
            )
        if isinstance(value, _CONTAINERS):
            self._explore_contents(value, _LONGEST_NAMED)
        self.explore(value)


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # the variable has not been assigned yet
        return None


def _parts(code: CodeType) -> Iterator[CodeType]:
    """A function's code, and that of the functions and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _parts(constant)


def _reads(code: CodeType) -> Iterator[tuple[bool, str, list[str]]]:
    """Each `name.a.b` that code reads: whether the name is global, the name, and its attributes."""
    chain: tuple[bool, str, list[str]] | None = None
    for instruction in itertools.chain(*map(dis.get_instructions, _parts(code))):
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
