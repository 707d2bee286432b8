"""Initialisers. Each takes its seed now and draws on first use, so weights that are loaded cost nothing."""

import math

import numpy as np

from glassgrad.context import origin
from glassgrad.errors import ShapeError
from glassgrad.rng import host_generator
from glassgrad.state import State


def calculate_gain(nonlinearity: str, param: float = 0.01) -> float:
    """The scale that keeps the variance through an activation. `param` is a leaky ReLU's slope."""
    leaky = math.sqrt(2 / (1 + param**2))
    return {"linear": 1, "sigmoid": 1, "tanh": 5 / 3, "relu": math.sqrt(2), "leaky_relu": leaky}[nonlinearity]


def constant_(state: State, val: float) -> None:
    """One value everywhere."""
    shape = state.shape
    state.initialise(lambda: np.full(shape, val))


def zeros_(state: State) -> None:
    """All zeros."""
    constant_(state, 0.0)


def ones_(state: State) -> None:
    """All ones."""
    constant_(state, 1.0)


def uniform_(state: State, a: float = 0.0, b: float = 1.0) -> None:
    """Uniform between `a` and `b`."""
    rng, shape = host_generator(), state.shape
    state.initialise(lambda: rng.random(shape, np.float32) * (b - a) + a)


def normal_(state: State, mean: float = 0.0, std: float = 1.0) -> None:
    """Normally distributed."""
    rng, shape = host_generator(), state.shape
    state.initialise(lambda: rng.standard_normal(shape, np.float32) * std + mean)


def _fans(weight: State) -> tuple[int, int]:
    if weight.ndim != 2:
        raise ShapeError(f"{origin()}: this initialiser needs a matrix [out, in], not {weight.describe()}")
    return weight.shape[1], weight.shape[0]


def _xavier_std(weight: State, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_fans(weight)))


def _kaiming_std(weight: State, a: float, mode: str, nonlinearity: str) -> float:
    fan = dict(zip(("fan_in", "fan_out"), _fans(weight)))[mode]
    return calculate_gain(nonlinearity, a) / math.sqrt(fan)


def _uniform_with_std(weight: State, std: float) -> None:
    uniform_(weight, -math.sqrt(3) * std, math.sqrt(3) * std)


def xavier_uniform_(weight: State, gain: float = 1.0) -> None:
    """Uniform with variance `2 / (fan_in + fan_out)`, for a weight `[out, in]`."""
    _uniform_with_std(weight, _xavier_std(weight, gain))


def xavier_normal_(weight: State, gain: float = 1.0) -> None:
    """Normal with variance `2 / (fan_in + fan_out)`."""
    normal_(weight, std=_xavier_std(weight, gain))


def kaiming_uniform_(
    weight: State, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> None:
    """Uniform with variance `gain² / fan_in`."""
    _uniform_with_std(weight, _kaiming_std(weight, a, mode, nonlinearity))


def kaiming_normal_(
    weight: State, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> None:
    """Normal with variance `gain² / fan_in`."""
    normal_(weight, std=_kaiming_std(weight, a, mode, nonlinearity))
