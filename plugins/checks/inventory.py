"""Every plugin that is installed or defined, where it comes from, and whether it can be used here."""

from collections.abc import Iterator
from typing import NamedTuple

import glassgrad as gg
from glassgrad import UserError, registry
from glassgrad.plugins.backends.kernels import kernels
from glassgrad.plugins.checks.findings import Skip, explain

REGISTRIES = {each.kind: each for each in (registry.backends, registry.models, kernels, registry.ops)}


class Listed(NamedTuple):
    """A plugin. Its `status` is `ready`, `unavailable` (it cannot run on this machine) or `broken`."""

    kind: str
    name: str
    package: str
    version: str
    status: str = "ready"
    reason: str = ""


def started(backend: str | type[gg.Backend]) -> gg.Backend:
    """A backend that is ready for use. One that refuses to start, with a `UserError`, is to be skipped."""
    kind = registry.backends[backend] if isinstance(backend, str) else backend
    try:
        with gg.use_backend(backend if isinstance(backend, str) else kind()) as instance:
            return instance
    except UserError as refusal:
        raise Skip(str(refusal)) from None


def inventory() -> Iterator[Listed]:
    """Load every plugin, and start every backend."""
    for kind, plugins in REGISTRIES.items():
        for name in plugins:
            packages = [entry.dist for entry in plugins.entries().select(name=name) if entry.dist]
            listed = Listed(
                kind,
                name,
                " and ".join(sorted(package.name for package in packages)) or plugins[name].__module__,
                " and ".join(package.version for package in packages),
            )
            try:
                started(name) if kind == "backend" else plugins[name]
            except Skip as reason:
                listed = listed._replace(status="unavailable", reason=str(reason))
            except Exception as error:
                reason_given = str(error) if isinstance(error, UserError) else explain(error)
                listed = listed._replace(status="broken", reason=reason_given)
            yield listed
