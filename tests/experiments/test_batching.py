"""The order of the data, and batches by token count."""

from types import SimpleNamespace

import numpy as np
import pytest

from glassgrad.experiments.batching import Batches, Examples, in_order
from glassgrad.experiments.settings import BatchSettings
from glassgrad.experiments.tasks.language import EvaluationWindows, TrainingWindows

PASS_THROUGH = SimpleNamespace(batch=lambda windows: windows)


class Numbered(Examples):
    def __init__(self, sizes):
        self.sizes = np.asarray(sizes)

    def batch(self, indices, shift=0):
        return indices


def batches(sizes, seed=0, batch_size=None, batch_tokens=None, accumulate=1):
    train = SimpleNamespace(batch_size=batch_size, batch_tokens=batch_tokens, accumulate=accumulate)
    return Batches(Numbered(sizes), train, seed)


@pytest.mark.parametrize("seed", range(30))
def test_each_epoch_visits_every_example_once(seed):
    random = np.random.default_rng(seed)
    sizes = random.integers(1, random.choice([5, 300]), random.integers(1, 60))
    size = {random.choice(["batch_size", "batch_tokens"]): int(random.integers(1, 80))}
    data = batches(sizes, seed, accumulate=int(random.integers(1, 4)), **size)
    for epoch in range(3):
        steps = range(epoch * data.steps_per_epoch, (epoch + 1) * data.steps_per_epoch)
        parts = [part for step in steps for part in data[step]]
        assert all(len(part) for part in parts)
        assert sorted(np.concatenate(parts)) == list(range(len(sizes)))


def test_order_depends_only_on_seed_and_step():
    walked = batches([1] * 50, batch_size=8)
    in_turn = [walked.indices(step).tolist() for step in range(20)]
    for step in (19, 3, 7):
        assert batches([1] * 50, batch_size=8).indices(step).tolist() == in_turn[step]
    assert in_turn[0] != in_turn[walked.steps_per_epoch]
    assert in_turn[0] != batches([1] * 50, seed=1, batch_size=8).indices(0).tolist()


def test_batches_by_tokens_are_nearly_equal():
    sizes = np.random.default_rng(0).integers(2, 40, 5000)
    data = batches(sizes, batch_tokens=1000)
    counts = np.array([sizes[data.indices(step)].sum() for step in range(data.steps_per_epoch)])
    assert np.abs(counts - 1000).max() < 50


def test_evaluation_predicts_each_token_once():
    tokens = np.arange(103)
    windows = EvaluationWindows(PASS_THROUGH, tokens, context=10)
    rows = [
        row
        for chosen in in_order(windows.sizes, BatchSettings(batch_size=4))
        for row in windows.batch(chosen)
    ]
    assert np.concatenate([row[1:] for row in rows]).tolist() == tokens[1:].tolist()
    assert windows.sizes.tolist() == [len(row) - 1 for row in rows]
    assert len(in_order(windows.sizes, BatchSettings(batch_size=4, eval_batches=2))) == 2


@pytest.mark.parametrize(("stride", "count"), [(1, 224), (32, 7), (50, 5)])
def test_every_training_window_can_come_up(stride, count):
    windows = TrainingWindows(PASS_THROUGH, np.arange(256), context=32, stride=stride)
    assert len(windows.sizes) == count
    rows = np.concatenate([windows.batch(np.arange(count), shift) for shift in range(stride)])
    assert set(rows[:, 0]) == set(range(224))
    assert (np.diff(rows) == 1).all()
