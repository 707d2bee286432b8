"""Initialisers. Each takes its seed now and draws on first use, so weights that are loaded cost nothing."""

import math

import numpy as np

from glassgrad.rng import host_generator
from glassgrad.state import State

_GAINS = {"linear": 1.0, "sigmoid": 1.0, "tanh": 5 / 3, "relu": math.sqrt(2)}


def constant_(state: State, value: float) -> None:
    """One value everywhere."""
    shape = state.shape
    state.initialise(lambda: np.full(shape, value))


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


def _xavier_std(weight: State, gain: float) -> float:
    fan_out, fan_in = weight.shape
    return gain * math.sqrt(2 / (fan_in + fan_out))


def _kaiming_std(weight: State, nonlinearity: str) -> float:
    return _GAINS[nonlinearity] / math.sqrt(weight.shape[1])


def _uniform_with_std(weight: State, std: float) -> None:
    uniform_(weight, -math.sqrt(3) * std, math.sqrt(3) * std)


def xavier_uniform_(weight: State, gain: float = 1.0) -> None:
    """Uniform with variance `2 / (fan_in + fan_out)`, for a weight `[out, in]`."""
    _uniform_with_std(weight, _xavier_std(weight, gain))


def xavier_normal_(weight: State, gain: float = 1.0) -> None:
    """Normal with variance `2 / (fan_in + fan_out)`."""
    normal_(weight, std=_xavier_std(weight, gain))


def kaiming_uniform_(weight: State, *, nonlinearity: str = "relu") -> None:
    """Uniform with variance `gain² / fan_in`."""
    _uniform_with_std(weight, _kaiming_std(weight, nonlinearity))


def kaiming_normal_(weight: State, *, nonlinearity: str = "relu") -> None:
    """Normal with variance `gain² / fan_in`."""
    normal_(weight, std=_kaiming_std(weight, nonlinearity))
