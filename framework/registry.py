"""Find ops, backends and models by name. Built-in plugins arrive the same way as anyone's."""

from collections.abc import Iterator
from difflib import get_close_matches
from functools import cache
from importlib.metadata import EntryPoint, EntryPoints, entry_points
from typing import Any

from glassgrad.errors import UserError


@cache
def _installed() -> EntryPoints:
    return entry_points()


def _package(entry: EntryPoint) -> str:
    return entry.dist.name if entry.dist else entry.module


class Registry:
    """The classes of one entry-point group. Each is imported when first asked for, and fails alone."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self._loaded: dict[str, Any] = {}

    def entries(self) -> EntryPoints:
        """What installed packages declare in this group."""
        return _installed().select(group=f"glassgrad.{self.kind}s")

    def define(self, name: str, plugin: type) -> None:
        """Register a class from a script or notebook. It cannot displace an installed one."""
        if not self.entries().select(name=name):
            self._loaded[name] = plugin

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self.entries().names | self._loaded.keys()))

    def __getitem__(self, name: str) -> Any:
        if name not in self._loaded:
            self._loaded[name] = self._load(name)
        return self._loaded[name]

    def _load(self, name: str) -> Any:
        entries = list(self.entries().select(name=name))
        if not entries:
            names = get_close_matches(name, list(self)) or list(self)
            raise UserError(f"no {self.kind} is named {name!r}; choose from: {', '.join(names)}")
        if len(entries) > 1:
            packages = " and ".join(sorted(map(_package, entries)))
            raise UserError(f"the {self.kind} {name!r} is declared by both {packages}; uninstall one")
        try:
            return entries[0].load()
        except Exception as error:
            package = _package(entries[0])
            raise UserError(f"the {self.kind} {name!r} of {package} failed to load: {error}") from error


ops = Registry("op")
backends = Registry("backend")
models = Registry("model")
