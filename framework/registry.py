"""Find ops, backends and models by name. Built-in plugins arrive the same way as anyone's."""

import warnings
from collections.abc import Iterator
from difflib import get_close_matches
from functools import cache
from importlib.metadata import EntryPoint, EntryPoints, entry_points
from typing import Any

from glassgrad.errors import UserError
from glassgrad.guards import Watched

_installed = cache(entry_points)


def _package(entry: EntryPoint) -> str:
    return entry.dist.name if entry.dist else entry.module


class Registry:
    """The classes of one entry-point group. Each is imported when first asked for, and fails alone."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.redefinitions = 0  # as when a notebook's cell is run again; plans from before one are stale
        self._loaded: dict[str, Any] = {}
        self._entries: EntryPoints | None = None

    def entries(self) -> EntryPoints:
        """What installed packages declare in this group."""
        if self._entries is None:
            self._entries = _installed().select(group=f"glassgrad.{self.kind}s")
        return self._entries

    def define(self, name: str, plugin: type) -> None:
        """Register a class from a script or notebook. It cannot displace an installed one."""
        entries = [entry for entry in self.entries() if entry.name == name]
        if not entries:
            if name in self._loaded:
                self.redefinitions += 1
                Watched.announce()
            self._loaded[name] = plugin
        elif plugin.__module__.partition(".")[0] not in [entry.module.partition(".")[0] for entry in entries]:
            warnings.warn(
                f"the name {name!r} still means the {self.kind} of {_package(entries[0])}; "
                f"give {plugin.__module__}.{plugin.__name__} another `name` to register it",
                stacklevel=3,
            )

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self.entries().names | self._loaded.keys()))

    def __getitem__(self, name: str) -> Any:
        if name not in self._loaded:
            self._loaded[name] = self._load(name)
        return self._loaded[name]

    def unknown(self, name: str) -> str:
        """What to say about a name that is not here."""
        names = get_close_matches(name, list(self)) or list(self)
        return f"no {self.kind} is named {name!r}; choose from: {', '.join(names)}"

    def _load(self, name: str) -> Any:
        entries = [entry for entry in self.entries() if entry.name == name]
        if not entries:
            raise UserError(self.unknown(name))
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
