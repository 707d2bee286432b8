"""Checks on the values in a model's config and in the arguments of its methods."""

from numbers import Integral, Real
from typing import Any

import glassgrad as gg
from glassgrad import ShapeError, UserError, registry, require

# Far above any model that this is for. They stop a mistyped or damaged config before it takes the machine.
MOST_LAYERS, MOST_WIDTH, MOST_POSITIONS, MOST_IDS = 2**10, 2**20, 2**20, 2**24


def check_count(least: int = 1, **values: object) -> None:
    """Refuse any value that is not a whole number of at least `least`."""
    for name, value in values.items():
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
            raise UserError(f"{name} must be a whole number of at least {least}, not {value!r}")


def check_size(most: int, least: int = 1, **values: Any) -> None:
    """Refuse any value that is not a whole number from `least` to `most`."""
    check_count(least, **values)
    for name, value in values.items():
        if value > most:
            raise UserError(f"{name} is {value:,}, and the limit is {most:,}")


def check_share(**values: object) -> None:
    """Refuse any value outside [0, 1)."""
    for name, value in values.items():
        if not isinstance(value, Real) or not 0 <= float(value) < 1:
            raise UserError(f"{name} must be at least 0 and below 1, not {value!r}")


def check_positive(**values: object) -> None:
    """Refuse any value that is not a finite number above zero."""
    for name, value in values.items():
        if not isinstance(value, Real) or not 0 < float(value) < float("inf"):
            raise UserError(f"{name} must be a number above 0, not {value!r}")


def check_choice(*choices: object, **values: object) -> None:
    """Refuse any value that is not one of `choices`."""
    for name, value in values.items():
        if value not in choices:
            raise UserError(f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}")


def check_activation(name: str) -> None:
    """Refuse a name that is not that of an op from one tensor to another of its shape."""
    if name not in registry.ops:
        raise UserError(f"activation must name an op, such as relu, gelu, gelu_tanh or silu, not {name!r}")
    with gg.use_backend("numpy"):
        try:
            require(getattr(gg.ops, name)(gg.ones(2, 3)).shape == (2, 3), "it changes the shape")
        except (TypeError, ShapeError) as error:
            raise UserError(f"the op {name} cannot be an activation: {error}") from error
