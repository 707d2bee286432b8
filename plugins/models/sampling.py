"""Drawing the next token from a language model's logits."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from glassgrad import UserError
from glassgrad.plugins.models.options import check_count, check_positive

LEAST_TEMPERATURE = 1e-30  # that is not zero in float32


@dataclass(frozen=True)
class Sampler:
    """Applies the repetition penalty, the temperature, top-k and top-p, in that order.

    A temperature of 0 always takes the likeliest token.
    """

    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None
    repetition_penalty: float = 1.0

    def __post_init__(self) -> None:
        if not 0 <= self.temperature < np.inf:
            raise UserError(f"temperature must be 0 (greedy) or more, not {self.temperature!r}")
        if self.top_k is not None:
            check_count(top_k=self.top_k)
        if self.top_p is not None and not 0 < self.top_p <= 1:
            raise UserError(f"top_p must be above 0 and at most 1, not {self.top_p!r}")
        check_positive(repetition_penalty=self.repetition_penalty)

    def draw(self, logits: np.ndarray, seen: Sequence[int], rng: np.random.Generator) -> int:
        """One token, given logits [vocabulary] and the tokens so far."""
        if self.repetition_penalty != 1:
            logits = self.penalised(logits, seen)
        if self.temperature == 0:
            return int(logits.argmax())
        tokens, weights = self.candidates(logits)
        cumulative = np.cumsum(weights, dtype=np.float64)
        return int(tokens[np.searchsorted(cumulative, rng.random() * cumulative[-1], side="right")])

    def penalised(self, logits: np.ndarray, seen: Sequence[int]) -> np.ndarray:
        """Lower the logits of tokens seen: divide by the penalty if positive, else multiply by it."""
        logits, repeated = logits.copy(), np.unique(seen)
        logits[repeated] *= self.repetition_penalty ** -np.sign(logits[repeated])
        return logits

    def candidates(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The tokens that are left after top-k and top-p, and their relative weights at this temperature."""
        tokens = np.arange(len(logits))
        if self.top_k is not None and self.top_k < len(logits):
            tokens = np.flatnonzero(logits >= np.partition(logits, -self.top_k)[-self.top_k])
            logits = logits[tokens]
        with np.errstate(over="ignore"):
            weights = np.exp((logits - logits.max()) / max(self.temperature, LEAST_TEMPERATURE))
        if self.top_p is not None and self.top_p < 1:
            descending = np.sort(weights)[::-1]
            mass = np.cumsum(descending, dtype=np.float64)
            kept = np.flatnonzero(weights >= descending[np.searchsorted(mass, self.top_p * mass[-1])])
            tokens, weights = tokens[kept], weights[kept]
        return tokens, weights
