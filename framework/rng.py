"""Random numbers from a counter: a draw is a function of the seed, the draw's number and the position.

So nothing random is stored for backward, a replay draws afresh, and every backend draws the same.
"""

from typing import Any

import numpy as np

from glassgrad import ops
from glassgrad.backend import get_backend
from glassgrad.context import context, origin, scope
from glassgrad.creation import float32, tensor
from glassgrad.errors import TraceError
from glassgrad.state import State
from glassgrad.tensors import Tensor, sizes


class _Streams:
    """One seed, and how far each of its streams has got."""

    def __init__(self) -> None:
        self.counters: dict[str, State] = {}  # for draws on each backend
        self.restart(0, None, 0)

    def restart(self, seed: int, counter: int | None, host_draws: int) -> None:
        self.seed, self.host_draws = seed, host_draws
        # Seeds start far apart on one 62-bit line, so their draws do not overlap.
        self.start = int(np.random.default_rng(seed).integers(2**62)) if counter is None else counter
        for state in self.counters.values():
            state.assign(self.start)

    def counter(self) -> State:
        name = get_backend().name
        if name not in self.counters:
            with scope(trace=None):
                self.counters[name] = State(self.start)
        return self.counters[name]


_streams = _Streams()


def manual_seed(seed: int) -> None:
    """Restart all random numbers: initialisers, dropout, `rand` and `randn`. The default seed is 0."""
    _streams.restart(seed, None, 0)


def get_rng_state() -> dict[str, np.ndarray]:
    """What `set_rng_state` needs to continue from here."""
    numbers = {"seed": _streams.seed, "counter": _streams.counter().item(), "host_draws": _streams.host_draws}
    return {name: np.array(number, np.int64) for name, number in numbers.items()}


def set_rng_state(state: dict[str, np.ndarray]) -> None:
    """Continue from a saved point."""
    _streams.restart(*(state[name].item() for name in ("seed", "counter", "host_draws")))


def next_key() -> Tensor:
    """The key for one draw, as an int64 scalar."""
    counter = _streams.counter()
    key = counter + 1
    counter.assign(key)
    return key


def host_generator() -> np.random.Generator:
    """A NumPy generator of its own, for an initialiser."""
    if context.trace:
        raise TraceError(f"{origin()} initialises weights inside a compiled function; do that outside")
    _streams.host_draws += 1
    return np.random.default_rng([_streams.seed, _streams.host_draws])


def rand(*shape: Any, dtype: Any = float32, requires_grad: bool = False) -> Tensor:
    """Uniform numbers in [0, 1)."""
    return tensor(ops.uniform(next_key(), shape=sizes(shape)), dtype, requires_grad)


def randn(*shape: Any, dtype: Any = float32, requires_grad: bool = False) -> Tensor:
    """Standard normal numbers, by the Box-Muller transform."""
    radius = (-2 * (1 - rand(*shape)).log()).sqrt()
    return tensor(radius * (2 * np.pi * rand(*shape)).cos(), dtype, requires_grad)
