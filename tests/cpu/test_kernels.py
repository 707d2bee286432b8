"""The written kernels against NumPy, on sizes that fall between tiles, and on every thread count."""

import numpy as np
import pytest

import glassgrad as gg
from glassgrad.nn import functional as F
from glassgrad.nn.quantized import Quantized
from glassgrad.plugins.backends.cpu import CpuBackend, lowering


def on(backend, function, *arrays, **options):
    with gg.use_backend(backend, **options):
        return function(*map(gg.tensor, arrays)).numpy()


@pytest.mark.parametrize("seed", range(60))
def test_matmul_of_any_size_and_layout(seed):
    rng = np.random.default_rng(seed)
    rows, columns, depth = (int(rng.choice([1, 2, 5, 7, 13, 33, 64, 97, 515, 1100])) for _ in range(3))
    turn_a, turn_b = rng.integers(2, size=2)
    a = rng.standard_normal((depth + 3, rows + 1) if turn_a else (rows + 1, depth + 3), np.float32)
    b = rng.standard_normal((columns + 2, depth) if turn_b else (depth, columns + 2), np.float32)

    def product(a, b):
        return (a.T if turn_a else a)[1:, 3:] @ (b.T if turn_b else b)[:, :-2]

    exact = product(a.astype(float), b.astype(float))
    np.testing.assert_allclose(on("cpu", product, a, b, threads=1 + seed % 5), exact, atol=2e-5 * depth**0.5)


@pytest.mark.parametrize("rows", [6, 7, 16, 17, 33, 36, 37, 70, 256])
@pytest.mark.parametrize("turned", [False, True])
def test_few_rows_against_a_batch_of_weights(rows, turned):
    rng = np.random.default_rng(rows)
    a = rng.standard_normal((2, rows, 521), np.float32)
    b = rng.standard_normal((2, 531, 521) if turned else (2, 521, 531), np.float32)

    def product(a, b):
        return a @ (b.mT if turned else b)

    alone, shared = (on("cpu", product, a, b, threads=threads) for threads in (1, 5))
    np.testing.assert_allclose(alone, product(a.astype(float), b.astype(float)), atol=2e-5 * 521**0.5)
    np.testing.assert_array_equal(shared, alone)


@pytest.mark.parametrize("seed", range(12))
def test_attention_with_any_spans(seed):
    rng = np.random.default_rng(seed)
    batch, queries, keys, heads, width = (int(rng.choice(sizes)) for sizes in SIZES)
    q, k, v = (rng.standard_normal((batch, n, heads, width), np.float32) for n in (queries, keys, keys))
    start, stop = rng.integers(-3, keys + 3, (2, batch, queries)).astype([np.int32, np.int64][seed % 2])

    def everything(q, k, v):
        gg.manual_seed(seed)
        inputs = [gg.tensor(x, requires_grad=True) for x in (q, k, v)]
        out = F.attention(*inputs, gg.nn.Span(start, stop), dropout=0.25 * (seed % 3 == 0))
        out.backward(q)
        return gg.cat([x.flatten() for x in [out.detach(), *(x.grad for x in inputs)]])

    np.testing.assert_allclose(on("cpu", everything, q, k, v), on("numpy", everything, q, k, v), atol=1e-4)


@pytest.mark.parametrize("rows", [1, 3, 5, 7, 17, 49, 97, 300])
@pytest.mark.parametrize("job", ["linear", "int8", "int4", "attention"])
def test_kernels_keep_within_the_scratch_that_they_ask_for(job, rows):
    with gg.use_backend(CpuBackend(threads=1)) as backend:
        x, weight = gg.randn(rows, 528), gg.randn(203, 528)
        weight = Quantized.of(weight, int(job[-1])) if "int" in job else weight
        if job == "attention":
            step = gg.compile(lambda: F.attention(*(y.reshape(1, -1, 3, 176) for y in (x, weight, weight))))
        else:
            step = gg.compile(lambda: F.linear(x, weight))
        plan = step.plan()
        asked = max(launch.scratch for action in plan.actions for launch in lowering.lower(plan, action, 1))
        backend.team.reserve(asked + 2**20, 0)
        backend.team._scratch[:] = 171
        step()
    assert (backend.team._scratch[0, asked:] == 171).all()


SIZES = [1, 3], [1, 1, 16, 45], [1, 17, 200], [1, 3], [3, 32, 80]


@pytest.mark.parametrize("shape", [(30_000_000,), (3000, 10_000)])
def test_long_sums_keep_their_digits(shape):
    total = on("cpu", lambda x: x.sum(), np.full(shape, 0.1, np.float32))
    assert total == pytest.approx(3e6, rel=5e-5)


@pytest.mark.parametrize(
    ("name", "low", "high"), [("exp", -85, 88), ("tanh", -10, 10), ("erf", -5, 5), ("log", 0, 9)]
)
def test_elementary_functions_are_good_to_a_few_ulps(name, low, high):
    x = np.concatenate([np.linspace(low, high, 50_001)[1:], np.geomspace(1e-20, 1, 1000)]).astype(np.float32)
    function = getattr(gg.Tensor, name)
    np.testing.assert_allclose(on("cpu", function, x), on("numpy", function, x.astype(float)), rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64])
def test_floats_become_integers_towards_zero_and_within_range(dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.float32([2.9, -0.9, 2**31 - 128, 1e30, np.inf, -1e30, -np.inf, np.nan])
    expected = [2, 0, 2**31 - 128, most, most, least, least, 0]
    assert on("cpu", lambda x: x.to(dtype), x).tolist() == expected
    assert on("cpu", lambda x: x.to(dtype), np.float32(-2.9)) == max(-2, least)


def test_a_large_transposed_matrix_is_uploaded_as_it_is():
    x = np.random.default_rng(0).standard_normal((37, 300), np.float32).T
    np.testing.assert_array_equal(on("cpu", lambda x: x, x), x)


@pytest.mark.parametrize("bad", [-1, 5, 2**40])
def test_a_bad_id_stops_the_step_before_the_update(bad):
    with gg.use_backend("cpu"):
        table = gg.nn.Embedding(5, 4096)
        optimiser, before = gg.optim.SGD(table.parameters(), lr=1.0), table.weight.numpy()

        @gg.compile
        def step(ids):
            optimiser.zero_grad()
            table(ids).sum().backward()
            optimiser.step()

        with pytest.raises(IndexError, match=f"{bad} is not between 0 and 4"):
            step(np.array([0] * 50 + [bad]))
        np.testing.assert_array_equal(table.weight.numpy(), before)
        step(np.array([0] * 51))
        np.testing.assert_allclose(table.weight.numpy()[0], before[0] - 51)


def test_a_users_op_is_not_taken_for_a_built_in_of_the_same_name():
    class Attention(gg.Op, register=False):
        def forward(self, x):
            return x * 2

    assert on("cpu", Attention(), np.ones(3)).tolist() == [2, 2, 2]


@pytest.mark.parametrize("shape", [(1, 20), (20, 1), (1, 1)])
@pytest.mark.parametrize("dim", [0, 1, None])
def test_a_reduction_with_its_inputs_shape_does_not_overwrite_it(shape, dim):
    def function(x):
        return (gg.cat([x]).sum(dim, keepdim=True) + 1).reshape(-1, 1) @ gg.ones(1, 1)

    x = np.arange(1.0, 1 + np.prod(shape)).reshape(shape)
    np.testing.assert_allclose(on("cpu", gg.compile(function), x).ravel(), x.sum(dim).ravel() + 1)
