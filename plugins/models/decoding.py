"""The one decoding loop. A decoder scores next tokens; a search chooses among them."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from glassgrad import Tensor


class CutShortWarning(UserWarning):
    """A sentence was too long to be translated whole."""


class Choice(NamedTuple):
    """Row i goes on with `tokens[i]`, from the earlier row `parents[i]` if rows change places or leave."""

    tokens: np.ndarray
    parents: np.ndarray | None = None


class Decoder(Protocol):
    """A model part-way through a batch of sequences."""

    def start(self) -> np.ndarray:
        """Score the first token to be written in each row: [rows, vocabulary]."""

    def advance(self, choice: Choice) -> np.ndarray:
        """Append a token to each row, and score the next: [rows, vocabulary]."""


class Search(Protocol):
    """A way to choose tokens, which keeps what it has chosen."""

    def choose(self, scores: np.ndarray) -> Choice | None:
        """The next tokens, or `None` when every row is finished."""


def scores_of(result: Tensor) -> np.ndarray:
    """A step's result on the host. Nobody else has it, so it needs no copy if it is there already."""
    return result.backend.lend(result.array)


def decode(decoder: Decoder, search: Search) -> Iterator[None]:
    """Alternate between the two until the search is done. Pauses after each choice, for streaming."""
    scores = decoder.start()
    while (choice := search.choose(scores)) is not None:
        yield
        scores = decoder.advance(choice)
    yield
