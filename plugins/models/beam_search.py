"""Beam search over a batch of sentences. A beam of one is greedy search."""

from typing import NamedTuple

import numpy as np

from glassgrad.plugins.models.decoding import Choice

LEAST_ROWS_TO_DROP = 32  # a step of fewer is too quick to repay another plan


class Hypothesis(NamedTuple):
    """Tokens without the end token, their score, and whether they ended before the limit."""

    score: float
    ids: list[int]
    ended: bool


class BeamSearch:
    """Keeps `beam` open hypotheses for each sentence, in rows `sentence * beam` onwards.

    A hypothesis scores its log-probability over `length ** length_penalty`, the end token counted.
    Each sentence has its own limit and stops by its own scores, so its batch cannot change its result.
    When only a few are still searching, the rows of the others are dropped.
    """

    def __init__(self, limits: np.ndarray, beam: int, length_penalty: float, end_id: int) -> None:
        self.limits, self.beam = limits, beam
        self.length_penalty, self.end_id = length_penalty, end_id
        self.best = [Hypothesis(-np.inf, [], False) for _ in limits]
        self.sentences = np.arange(len(limits))  # those that still have rows
        self.ended = np.zeros(len(limits), int)
        self.searching = self.limits > 0
        self.ids = np.zeros((len(limits) * beam, 0), np.int32)
        self.totals = np.full((len(limits), beam), -np.inf)
        self.totals[:, 0] = 0  # the rows start out alike, so only one of them counts

    def choose(self, scores: np.ndarray) -> Choice | None:
        """Extend the hypotheses, given log-probabilities [sentences * beam, vocabulary], which it uses up."""
        totals, tokens, parents = self._candidates(scores)
        length = self.ids.shape[1] + 1
        scale = float(length) ** -self.length_penalty
        if np.count_nonzero(ends := tokens == self.end_id):
            self._close(ends, totals * scale, parents)
            totals, tokens, parents = _in_order(ends.argsort(axis=1, kind="stable"), totals, tokens, parents)
        self.totals, tokens, parents = totals[:, : self.beam], tokens[:, : self.beam], parents[:, : self.beam]
        self.ids = np.concatenate([self.ids[parents.ravel()], tokens.reshape(-1, 1)], axis=1)

        if np.count_nonzero(self.searching & ((self.ended >= self.beam) | (self.limits == length))):
            self._settle(self.totals[:, 0] * scale, length)
        if not (left := np.count_nonzero(self.searching)):
            return None
        if parents.size >= LEAST_ROWS_TO_DROP and left <= len(parents) // 4:
            staying = np.argsort(~self.searching, kind="stable")[: len(parents) // 4]
            self._keep(staying)
            return Choice(tokens[staying].ravel(), parents[staying].ravel())
        return Choice(tokens.ravel(), parents.ravel() if self.beam > 1 else None)

    def _close(self, ends: np.ndarray, scores: np.ndarray, parents: np.ndarray) -> None:
        """Offer the candidates that end, if they would have been in the beam."""
        closing = (ends & np.isfinite(scores))[:, : self.beam] & self.searching[:, None]
        for place, rank in zip(*np.nonzero(closing)):
            self._offer(place, scores[place, rank], self.ids[parents[place, rank]], True)
        self.ended += closing.sum(1)

    def _settle(self, leading: np.ndarray, length: int) -> None:
        """Stop the sentences that are at their limit, or whose `leading` open hypothesis is behind."""
        for place in np.flatnonzero(self.searching & (self.limits == length)):
            self._offer(int(place), leading[place], self.ids[place * self.beam], False)
        settled = (self.ended >= self.beam) & (leading <= [self.best[n].score for n in self.sentences])
        self.searching &= ~settled & (length < self.limits)

    def _keep(self, places: np.ndarray) -> None:
        self.ids = self.ids.reshape(len(self.limits), self.beam, -1)[places].reshape(
            len(places) * self.beam, -1
        )
        self.sentences, self.limits, self.ended, self.searching, self.totals = (
            x[places] for x in (self.sentences, self.limits, self.ended, self.searching, self.totals)
        )

    def _candidates(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each sentence's extensions, best first: their totals, new tokens and parent rows."""
        each = min(self.beam + 1, scores.shape[1])  # enough to fill the beam if one is the end token
        values, tokens = largest(scores, each)
        totals = (self.totals.reshape(-1, 1) + values).reshape(len(self.limits), -1)
        order = (-totals).argsort(axis=1, kind="stable")
        parents = order // each + self.beam * np.arange(len(self.limits))[:, None]
        totals, tokens = _in_order(order, totals, tokens.reshape(totals.shape))
        return totals, tokens, parents.astype(np.int32)

    def _offer(self, place: int, score: float, ids: np.ndarray, ended: bool) -> None:
        sentence = self.sentences[place]
        if score > self.best[sentence].score:
            self.best[sentence] = Hypothesis(float(score), ids.tolist(), ended)


def _in_order(order: np.ndarray, *tables: np.ndarray) -> list[np.ndarray]:
    """Each row of each table, at the columns of that row of `order`."""
    rows = np.arange(len(order))[:, None]
    return [table[rows, order] for table in tables]


def largest(scores: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The `count` largest values of each row and their columns, by repeated argmax, which vectorises.

    They are struck out of `scores`.
    """
    rows = np.arange(len(scores))
    values = np.empty((len(scores), count))
    columns = np.empty((len(scores), count), np.int32)
    for rank in range(count):
        columns[:, rank] = best = scores.argmax(1)
        values[:, rank] = scores[rows, best]
        scores[rows, best] = -np.inf
    return values, columns
