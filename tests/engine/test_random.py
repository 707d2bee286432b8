"""Random numbers follow their distributions, repeat with a seed, and are the same everywhere."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

import glassgrad as gg

COUNT = 100_000


def test_draws_follow_their_distributions(backend):
    assert stats.kstest(gg.rand(COUNT).numpy(), "uniform").pvalue > 0.001
    assert stats.kstest(gg.randn(COUNT).numpy(), "norm").pvalue > 0.001
    counts = np.bincount(gg.randint(3, 10, (COUNT,)).numpy())
    assert len(counts) == 10 and not counts[:3].any() and stats.chisquare(counts[3:]).pvalue > 0.001


def test_neighbouring_elements_draws_and_seeds_are_unrelated(backend):
    first, second = gg.rand(COUNT).numpy(), gg.rand(COUNT).numpy()
    gg.manual_seed(1)
    rows = [first, second, gg.rand(COUNT).numpy(), *(np.roll(first, shift) for shift in (1, 2, 64, 65536))]
    assert np.abs(np.corrcoef(rows) - np.eye(len(rows))).max() < 4 / np.sqrt(COUNT)


def test_one_elements_draws_over_time_are_uniform(backend):
    draw = gg.compile(lambda: gg.rand(()))
    assert stats.kstest([draw().item() for _ in range(500)], "uniform").pvalue > 0.001


def test_dropout_keeps_the_mean_and_backward_uses_the_same_mask(backend):
    x = gg.ones(COUNT, requires_grad=True)
    y = gg.nn.functional.dropout(x, 0.2)
    gg.rand(1)
    y.sum().backward()
    assert set(np.unique(y)) == {0, 1.25} and abs(y.numpy().mean() - 1) < 0.005
    assert_array_equal(x.grad, y)


def test_every_backend_and_thread_count_draws_the_same():
    draws = []
    for name, options in [("numpy", {}), ("cpu", {"threads": 1}), ("cpu", {})]:
        with gg.use_backend(name, **options):
            gg.manual_seed(5)
            draws.append(gg.rand(COUNT).numpy())
    assert_array_equal(draws[1:], [draws[0]] * 2)


def test_a_saved_state_continues_the_same(backend):
    def draws():
        return [gg.rand(3).tolist(), gg.nn.Linear(2, 2).weight.tolist()]

    draws()
    state, expected = gg.get_rng_state(), draws()
    gg.manual_seed(9)
    assert draws() != expected
    gg.set_rng_state(state)
    assert draws() == expected


@pytest.mark.parametrize("wrap", [lambda function: function, gg.compile])
def test_parts_of_a_batch_get_the_masks_of_the_whole(backend, wrap):
    def dropped(x):
        mixed = gg.nn.functional.attention(x, x, x, gg.nn.Span.causal(5), dropout=0.3)
        return gg.nn.functional.dropout(mixed.flatten(2), 0.3)

    x, dropped, parts = gg.randn(4, 5, 2, 8), wrap(dropped), []
    for first in (0, 2):
        with gg.fork_rng(), gg.rows_from(5 * first):
            parts.append(dropped(x[first : first + 2]))
    np.testing.assert_allclose(gg.cat(parts), dropped(x), atol=1e-6)
