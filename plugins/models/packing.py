"""Sequences of unequal length as arrays of a few fixed shapes."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

Ids = Sequence[int] | np.ndarray


def bucket(size: int, per_doubling: int = 8, step: int = 32) -> int:
    """Round `size` up to one of `per_doubling` sizes between powers of two, at least `step` apart."""
    power = 1 << (max(size, 1).bit_length() - 1)
    step = max(step, power // per_doubling)
    return -(-max(size, 1) // step) * step


def fill(values: np.ndarray, size: int) -> np.ndarray:
    """Append rows of zeros until there are `size`."""
    filled = np.zeros((size, *values.shape[1:]), values.dtype)
    filled[: len(values)] = values
    return filled


def pad(sequences: Iterable[Ids], rows: int, length: int) -> np.ndarray:
    """One sequence a row, followed by zeros: [rows, length]."""
    padded = np.zeros((rows, length), np.int32)
    for row, ids in enumerate(sequences):
        padded[row, : len(ids)] = ids
    return padded


class Packed(NamedTuple):
    """Sequences end to end, then filler. Each field is [tokens].

    A token's own sequence lies at `start <= j < stop`. For filler that range is empty, so it sees
    nothing, and no range covers it, so nothing sees it: no id has to mean padding.
    """

    ids: np.ndarray
    positions: np.ndarray
    start: np.ndarray
    stop: np.ndarray


class Layout:
    """Where sentences lie when packed into a bucket of `size` tokens, each with one special token added."""

    def __init__(self, sentences: Sequence[Ids], per_doubling: int = 8) -> None:
        self.words = np.concatenate(sentences, dtype=np.int32, casting="unsafe")  # [] has a float dtype
        self.lengths = np.array([len(ids) + 1 for ids in sentences], np.int32)
        self.stops = np.cumsum(self.lengths, dtype=np.int32)
        self.starts = self.stops - self.lengths
        self.size = bucket(int(self.stops[-1]), per_doubling)

    def beginning_with(self, token: int) -> np.ndarray:
        """The sentences end to end, with `token` before each: [size]."""
        return self._with(token, self.starts)

    def ending_with(self, token: int) -> np.ndarray:
        """The sentences end to end, with `token` after each: [size]."""
        return self._with(token, self.stops - 1)

    def _with(self, token: int, places: np.ndarray) -> np.ndarray:
        return fill(np.insert(self.words, places - np.arange(len(places)), token), self.size)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Give each token the value of its sentence, and filler zero: [sentences] -> [size]."""
        return fill(np.repeat(values, self.lengths), self.size)

    def pack(self, ids: np.ndarray, causal: bool = False) -> Packed:
        """The ids with their positions and ranges. With `causal`, a range ends at the token itself."""
        places = fill(np.arange(self.stops[-1], dtype=np.int32), self.size)
        start, stop = self.spread(self.starts), self.spread(self.stops)
        return Packed(ids, places - start, start, np.minimum(stop, places + 1) if causal else stop)
