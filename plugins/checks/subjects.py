"""From what someone names (a class, a plugin, a package or a file) to the checks that apply."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import glassgrad as gg
from glassgrad import UserError, registry, testing
from glassgrad.plugins.backends.kernels import Kernel
from glassgrad.plugins.checks.findings import Check, Finding, attempt
from glassgrad.plugins.checks.inventory import REGISTRIES
from glassgrad.plugins.checks.models import model_checks
from glassgrad.plugins.checks.ops import backend_checks, kernel_checks, op_checks

KINDS: dict[str, type] = {"op": gg.Op, "kernel": Kernel, "model": gg.Model, "backend": gg.Backend}


def check(plugin: type, backends: Sequence[str] = ()) -> list[Finding]:
    """Check the class of an op, a kernel, a model or a backend.

    An op runs on each of `backends`, by default all; a model on the first, by default the reference.
    """
    checks: Iterable[Check]
    if issubclass(plugin, gg.Op):
        checks = op_checks(plugin, backends or list(registry.backends))
    elif issubclass(plugin, Kernel):
        checks = kernel_checks(plugin)
    elif issubclass(plugin, gg.Model):
        checks = model_checks(plugin, backends[0] if backends else testing.REFERENCE)
    elif issubclass(plugin, gg.Backend):
        checks = backend_checks(plugin)
    else:
        raise UserError(f"{plugin.__name__} is not an op, a kernel, a model or a backend")
    kind = next(kind for kind, base in KINDS.items() if issubclass(plugin, base))
    return [attempt(kind, getattr(plugin, "name", plugin.__name__), plugin, each) for each in checks]


def check_all(
    names: Sequence[str] = (), backends: Sequence[str] = (), seconds: float = 300
) -> Iterator[list[Finding]]:
    """The findings for each plugin that `names` stand for; with no names, for all that are installed.

    A name is a plugin's, an installed package's, or the path of a Python file. A file is run, in a
    process of its own that gets `seconds`, and the plugins that it defines are checked.
    """
    from glassgrad.plugins.checks.submissions import check_file

    for backend in backends:
        if backend not in registry.backends:
            raise UserError(registry.backends.unknown(backend))
    subjects = [subject for name in names for subject in _subjects(name)]  # refuse a typo before any work
    everything = [(kind, name) for kind in KINDS for name in REGISTRIES[kind]]
    wanted = [(kind, name) for kind, name in everything if kind != "backend" or name in (backends or [name])]
    for kind, name in dict.fromkeys(subjects or wanted):
        if kind == "file":
            yield from check_file(name, backends, seconds)
            continue
        try:
            plugin = REGISTRIES[kind][name]
        except UserError as error:
            yield [Finding(kind, name, "loads", "failed", str(error))]
        else:
            yield check(plugin, backends)


def _subjects(name: str) -> list[tuple[str, str]]:
    if name.endswith(".py"):
        if not Path(name).is_file():
            raise UserError(f"{name} does not exist")
        return [("file", name)]
    found = [(kind, name) for kind in KINDS if name in REGISTRIES[kind]] or [
        (kind, entry.name)
        for kind in KINDS
        for entry in REGISTRIES[kind].entries()
        if entry.dist and entry.dist.name.replace("_", "-") == name.replace("_", "-")
    ]
    if not found:
        raise UserError(f"{name!r} is not a plugin, a package of them or a .py file; see `glassgrad plugins`")
    return found
