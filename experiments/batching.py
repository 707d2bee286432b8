"""Which examples each step trains on: a pure function of the seed and the step."""

import itertools
import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from glassgrad.experiments.settings import BatchSettings, TrainSettings
from glassgrad.plugins.ranks import world

B = TypeVar("B", bound=BatchSettings)
Batch = Any  # a model's own NamedTuple of arrays, whose `weight` is 1 for a target and 0 for filler


class Examples(ABC):
    """One split of the data, as a model's batches."""

    sizes: np.ndarray  # the number of targets in each example

    @abstractmethod
    def batch(self, indices: np.ndarray, shift: int = 0) -> Batch:
        """The chosen examples. `shift` is a random number for each epoch, by which windows of text move."""

    def following(self, earlier: np.ndarray, batch: Batch) -> Batch:
        """A batch as the part of a step that comes after the examples `earlier`."""
        return batch


def cut(order: np.ndarray, sizes: np.ndarray, batching: BatchSettings, scale: int = 1) -> np.ndarray:
    """The bounds that cut `order` into batches of `scale` times the configured size.

    Batches by token count are as equal as the examples allow, so they fall in very few shapes,
    and their number does not depend on the order. Packing makes sorting by length needless.
    """
    if batching.batch_size:
        return np.append(np.arange(0, len(order), batching.batch_size * scale), len(order))
    assert batching.batch_tokens
    ends = np.cumsum(sizes[order], dtype=np.int64)
    count = min(len(order), math.ceil(ends[-1] / (batching.batch_tokens * scale)))
    places = np.arange(count + 1)
    bounds = np.searchsorted(ends, ends[-1] * places // count, side="right")
    # An example longer than a batch would leave the next batch empty: give each at least one.
    return np.minimum(np.maximum.accumulate(bounds - places), len(order) - count) + places


def for_ranks(batching: B, ranks: int) -> B:
    """A cap on an evaluation's batches is for each rank, as their size is."""
    return replace(batching, eval_batches=batching.eval_batches and batching.eval_batches * ranks)


def in_order(sizes: np.ndarray, batching: BatchSettings) -> list[np.ndarray]:
    """The indices of each batch of an evaluation, up to `eval_batches` of them."""
    order = np.arange(len(sizes))
    return np.split(order, cut(order, sizes, batching)[1:-1])[: batching.eval_batches]


class Batches:
    """The training batches. Each epoch visits every example once, in its own order."""

    def __init__(self, examples: Examples, train: TrainSettings, seed: int) -> None:
        self.examples, self.train, self.seed, self.ranks = examples, train, seed, world()
        self._shuffle(epoch=0)
        self.steps_per_epoch = len(self._bounds) - 1

    def _shuffle(self, epoch: int) -> None:
        random, sizes = np.random.default_rng([self.seed, epoch]), self.examples.sizes
        self._epoch = epoch
        self._order = random.permutation(len(sizes))
        self._shift = int(random.integers(2**31))
        self._bounds = cut(self._order, sizes, self.train, scale=self.train.accumulate * self.ranks.size)

    def indices(self, step: int) -> np.ndarray:
        """The examples of a step, which counts from 0, on all ranks."""
        epoch, place = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            self._shuffle(epoch)
        return self._order[self._bounds[place] : self._bounds[place + 1]]

    def __getitem__(self, step: int) -> list[Batch]:
        """This rank's share of the step's examples, in `train.accumulate` parts."""
        indices = self.indices(step)
        each, count = self.train.accumulate, self.train.accumulate * self.ranks.size
        if count == 1:
            return [self.examples.batch(indices, self._shift)]
        bounds = [len(indices) * part // count for part in range(count + 1)][self.ranks.rank * each :]
        parts = [
            self.examples.following(indices[:start], self.examples.batch(indices[start:stop], self._shift))
            for start, stop in itertools.pairwise(bounds[: each + 1])
            if start < stop
        ]
        if not parts:  # an epoch's last few went to other ranks: take part, with a weight of nothing
            batch = self.examples.batch(indices[:1], self._shift)
            return [batch._replace(weight=np.zeros_like(batch.weight))]
        return parts
