"""The four kinds of plugin, and the checks that a class of each kind gets."""

from collections.abc import Iterable, Sequence

import glassgrad as gg
from glassgrad import UserError, registry, testing
from glassgrad.plugins.backends.kernels import Kernel
from glassgrad.plugins.checks.findings import Check, Finding, attempt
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
