"""Take the arrays out of nested tuples, lists, dicts and dataclasses, and put others back."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

_LEAF = ("leaf",)
_is_dataclass: Callable[[type], bool] = lru_cache(dataclasses.is_dataclass)


def flatten(value: Any, is_leaf: Callable[[Any], bool], leaves: list[Any]) -> tuple[Any, ...]:
    """Append the leaves to `leaves`, and describe all the rest."""
    kind, names = type(value), None
    if not isinstance(value, (tuple, list)):
        if is_leaf(value):
            leaves.append(value)
            return _LEAF
        if _is_dataclass(kind):
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            value = fields | getattr(value, "__dict__", {})
        if not isinstance(value, dict):
            return kind, value  # with its type, since 1 == 1.0 == True
        names, value = tuple(value), value.values()
    children = []
    for item in value:  # every compiled call comes here, and a comprehension is slower
        children.append(flatten(item, is_leaf, leaves))
    return kind, names, tuple(children)


def unflatten(structure: Any, leaves: Iterator[Any]) -> Any:
    """Rebuild what `flatten` described, around new leaves."""
    if len(structure) < 3:
        return next(leaves) if structure is _LEAF else structure[1]
    kind, names, children = structure
    items = [next(leaves) if child is _LEAF else unflatten(child, leaves) for child in children]
    if names is None:
        return kind(items) if kind is tuple or not hasattr(kind, "_fields") else kind(*items)
    if issubclass(kind, dict):
        return kind(zip(names, items))
    rebuilt = object.__new__(kind)  # its `__post_init__` has had its say already
    for name, item in zip(names, items):
        object.__setattr__(rebuilt, name, item)
    return rebuilt
