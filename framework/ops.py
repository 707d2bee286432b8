"""Every registered op as a function: `gg.ops.softmax(x, dim=-1)`. Settings go by keyword."""

from collections.abc import Callable
from typing import Any

from glassgrad import registry


def __getattr__(name: str) -> Callable[..., Any]:
    if name.startswith("_"):
        raise AttributeError(name)
    if name not in registry.ops:
        raise AttributeError(registry.ops.unknown(name))

    def call(*inputs: Any, **settings: Any) -> Any:
        return registry.ops[name](**settings)(*inputs)

    call.__name__, call.__doc__ = name, registry.ops[name].__doc__
    globals()[name] = call
    return call


def __dir__() -> list[str]:
    return list(registry.ops)
