"""Kernels as plugins: a faster way for one backend to do an op that exists."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

from glassgrad import Example, Op, UserError, registry
from glassgrad.autodiff import Gradient

kernels = registry.Registry("kernel")


class Kernel:
    """Defining a subclass whose `name` is `BACKEND.OP`, or `BACKEND.OP.backward`, registers it.

    The backend then stops expanding that op, and makes its inputs contiguous. `launches` takes and
    gives what that backend's own lowering does: on `cpu`, `(plan, action, threads)` to `Launch`es.
    """

    name: ClassVar[str]
    examples: ClassVar[Sequence[Example]] = ()  # that `glassgrad check` tries, beside the op's own
    launches: ClassVar[Callable[..., Iterable[Any]]]

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            kernels.define(cls.name, cls)

    def accepts(self, op: Any) -> bool:
        """Whether the kernel handles the op with these settings. If not, the op runs as it would without."""
        return True


def plugin_kernel(backend: str, op: Op) -> Kernel | None:
    """A plugin's kernel for an op, if any. One that fails to load is passed over, with a warning."""
    name, forward = f"{backend}.{op.name}", op.op if isinstance(op, Gradient) else op
    if (
        name not in kernels
        or forward.name not in registry.ops
        or type(forward) is not registry.ops[forward.name]
    ):
        return None
    try:
        kernel = kernels[name]()
    except UserError as error:
        warnings.warn(str(error), stacklevel=1)
        return None
    return kernel if kernel.accepts(op) else None
