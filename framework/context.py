"""What each thread is in the middle of: a trace, a module, a backend, a `no_grad` block."""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from glassgrad.backend import Backend
    from glassgrad.module import Module
    from glassgrad.trace import Trace

_ENGINE = tuple(
    f"glassgrad.{name}" for name in ("functions", "nn", "optim", "plugins.ops", "plugins.backends")
)


class Origin(NamedTuple):
    """Where an op was called: the user's line, and the innermost module running there."""

    file: str
    line: int
    within: weakref.ref[Module] | None  # weak, since a backend's cached plans must not keep a model alive
    phase: str = "forward"  # or "backward", or "update"

    @property
    def module(self) -> Module | None:
        """The module, while it lives."""
        return self.within() if self.within else None

    @property
    def path(self) -> str:
        """Where the module sits in its model; empty at the top."""
        return "" if self.module is None else self.module.path

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class _Context(threading.local):
    trace: Trace | None = None
    backend: Backend | None = None
    module: Module | None = None
    origin: Origin | None = None  # set while the engine acts for an earlier line
    first_row: Any = 0  # of the part of a batch that is being worked on, for dropout
    phase = "forward"
    grad_enabled = True


context = _Context()


@contextmanager
def scope(**settings: Any) -> Iterator[None]:
    """Change fields of this thread's context for the length of a block."""
    before = {name: getattr(context, name) for name in settings}
    vars(context).update(settings)
    try:
        yield
    finally:
        vars(context).update(before)


def no_grad(function: Callable[..., Any] | None = None) -> Any:
    """Compute without keeping what backward would need. A `with` block or a decorator."""
    block = scope(grad_enabled=False)
    return block if function is None else block(function)


def origin() -> Origin:
    """The nearest calling line outside the engine."""
    if context.origin:
        return context.origin
    frame = sys._getframe(1)
    while frame.f_back:
        package = frame.f_globals.get("__package__") or ""
        if package != "glassgrad" and not package.startswith(_ENGINE):
            break
        frame = frame.f_back
    within = None if context.module is None else weakref.ref(context.module)
    return Origin(frame.f_code.co_filename, frame.f_lineno, within, context.phase)
