"""Random numbers from a counter: a draw is a function of the seed, the draw's number and the position.

So nothing random is stored for backward, a replay draws afresh, and every backend draws the same.
"""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from glassgrad.backend import Backend, get_backend
from glassgrad.context import context, origin, scope
from glassgrad.errors import TraceError, UserError
from glassgrad.operands import as_tensors
from glassgrad.state import State
from glassgrad.tensors import Tensor


class _Streams:
    """One seed, and how far each of its streams has got."""

    def __init__(self) -> None:
        self.counters: dict[str, State] = {}  # for draws on each backend
        self.lock = threading.Lock()
        self.restart(0, None, 0)

    def restart(self, seed: int, counter: int | None, host_draws: int) -> None:
        self.seed, self.host_draws = seed, host_draws
        # Seeds start far apart on one 62-bit line, so their draws do not overlap.
        self.start = int(np.random.default_rng(seed).integers(2**62)) if counter is None else counter
        for state in self.counters.values():
            state.assign(self.start)

    def counter(self, backend: Backend) -> State:
        if backend.name not in self.counters:
            with scope(trace=None, backend=backend):
                self.counters.setdefault(backend.name, State(self.start))
        return self.counters[backend.name]


_streams = _Streams()


def manual_seed(seed: int) -> None:
    """Restart all random numbers: initialisers, dropout, `rand` and `randn`. The default seed is 0."""
    if not 0 <= seed < 2**63:
        raise UserError(f"a seed must be from 0 to 2**63 - 1, not {seed}")
    if context.trace:
        raise TraceError(f"{origin()} sets the seed inside a compiled function; do that outside")
    _streams.restart(seed, None, 0)


def get_rng_state() -> dict[str, np.ndarray]:
    """What `set_rng_state` needs to continue from here."""
    counter = _streams.counter(get_backend()).item()
    numbers = {"seed": _streams.seed, "counter": counter, "host_draws": _streams.host_draws}
    return {name: np.array(number, np.int64) for name, number in numbers.items()}


def set_rng_state(state: dict[str, np.ndarray]) -> None:
    """Continue from a saved point."""
    _streams.restart(*(state[name].item() for name in ("seed", "counter", "host_draws")))


def next_key(backend: Backend) -> Tensor:
    """The key for one draw, as an int64 scalar."""
    counter = _streams.counter(backend)
    with _streams.lock:
        key = counter + 1
        counter.assign(key)
    return key


def next_mask(backend: Backend) -> tuple[Tensor, Tensor]:
    """What settles a dropout mask: a key, and where the rows at hand begin in the whole batch."""
    with scope(backend=backend):
        return next_key(backend), as_tensors([context.first_row])[0].long()


def rows_from(first_row: Any) -> AbstractContextManager[None]:
    """Say that a block works on a part of a batch, which has so many rows (tokens, or examples) before it.

    From one random state, the parts then get the dropout masks that the whole would get.
    """
    return scope(first_row=first_row)


@contextmanager
def fork_rng() -> Iterator[None]:
    """Leave the random numbers after a block as they were before it."""
    counter = _streams.counter(get_backend())
    before = counter + 0
    yield
    counter.assign(before)


def host_generator() -> np.random.Generator:
    """A NumPy generator of its own, for an initialiser."""
    if context.trace:
        raise TraceError(f"{origin()} initialises weights inside a compiled function; do that outside")
    _streams.host_draws += 1
    return np.random.default_rng([_streams.seed, _streams.host_draws])
