"""An op's test cases, as data that lives beside the op."""

from collections.abc import Callable
from typing import Any

import numpy as np

Draw = Callable[[np.random.Generator], np.ndarray]


class Example:
    """Inputs and settings for one call. An input is a shape (normal floats), an array, or a `Draw`."""

    def __init__(self, *inputs: tuple[int, ...] | np.ndarray | Draw, **settings: Any) -> None:
        self.inputs = inputs
        self.settings = settings

    def arrays(self, rng: np.random.Generator) -> list[np.ndarray]:
        """Draw the inputs."""
        return [
            np.asarray(rng.standard_normal(x) if isinstance(x, tuple) else x(rng) if callable(x) else x)
            for x in self.inputs
        ]


def positive(*shape: int) -> Draw:
    """Floats between 0.5 and 3."""
    return lambda rng: rng.uniform(0.5, 3, shape)


def integers(*shape: int, below: int, dtype: type = np.int64) -> Draw:
    """Whole numbers from 0."""
    return lambda rng: rng.integers(below, size=shape).astype(dtype)


def booleans(*shape: int) -> Draw:
    """Fair coins."""
    return integers(*shape, below=2, dtype=bool)
