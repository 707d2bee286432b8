"""What a plan took for granted about the Python around it.

Tracing bakes in every Python value that a function reads: a global, an attribute, a module's mode.
Guards note those values, so that a change leads to a new trace and never to a stale answer.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from operator import is_
from typing import Any

import numpy as np

SCALARS = (bool, int, float, complex, str, bytes, np.generic)
_MISSING = object()
Pin = tuple[Callable[[], Any], Any]  # how to read a value, and what it was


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
        type(value) is type(expected) and isinstance(value, SCALARS) and bool(value == expected)
    )


def _unchanged(pins: dict[Any, Pin]) -> bool:
    for read, expected in pins.values():
        if (value := read()) is not expected and not same(value, expected):
            return False
    return True


class Guards:
    """The conditions under which a plan may be replayed."""

    def __init__(self) -> None:
        self._pins: dict[Any, Pin] = {}  # read before every replay
        self._announced: dict[Any, Pin] = {}  # read only after an announcement
        self._watched: dict[int, tuple[Watched, dict[str, Any]]] = {}
        self._revision = -1

    def hold(self) -> bool:
        """Whether everything is as it was when the function was traced."""
        if (revision := Watched.revision) != self._revision:
            for owner, attributes in self._watched.values():
                now = vars(owner)
                if not all(same(now.get(name, _MISSING), value) for name, value in attributes.items()):
                    return False
            if not _unchanged(self._announced):
                return False
            self._revision = revision
        return _unchanged(self._pins)

    def expire(self) -> None:
        """Never hold again."""
        self._pins = {"expired": (lambda: False, True)}

    def pin(self, key: Any, read: Callable[[], Any], announced: bool = False) -> Any:
        """Require `read()` to keep giving what it gives now. Say if each change of it is `announced`."""
        expected = read()
        (self._announced if announced else self._pins).setdefault(key, (read, expected))
        return expected

    def pin_attribute(self, owner: Any, name: str) -> Any:
        """Require an attribute to keep its value."""
        return self.pin((id(owner), name), functools.partial(getattr, owner, name, _MISSING))

    def pin_array(self, array: np.ndarray) -> None:
        """Require a NumPy array to keep its contents."""
        self.pin(id(array), array.tobytes)

    def watch(self, owner: Watched, *names: str) -> None:
        """Require an object's attributes to keep their values: those named, or all."""
        _, attributes = self._watched.setdefault(id(owner), (owner, {}))
        for name in names or vars(owner):
            attributes.setdefault(name, vars(owner).get(name, _MISSING))

    def pin_container(self, items: Any) -> list[Any]:
        """Require a list, set or dict to keep its members, and return them."""

        def contents() -> list[Any]:
            return [*items, *items.values()] if isinstance(items, dict) else list(items)

        expected = contents()

        def unchanged() -> bool:
            now = contents()  # identity is tried first, as it is far quicker
            return len(now) == len(expected) and any(all(map(test, now, expected)) for test in (is_, same))

        self._pins.setdefault(id(items), (unchanged, True))
        return expected
