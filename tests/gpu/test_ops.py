"""Every op, and the shapes that GPU kernels get wrong, against the float64 reference."""

import numpy as np
import pytest
from engine.test_random_graphs import compare

import glassgrad as gg
from glassgrad import ops, testing
from glassgrad.passes import fuse

BUILT_IN = sorted(x.name for x in gg.registry.ops.entries() if x.module.startswith("glassgrad."))
KEY, FIRST_ROW = np.array(2**40 + 7), np.array(5)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def check(function, *arrays, gradients=True, tolerance=1e-4, **how):
    wide = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in arrays]
    narrow = [x.astype(np.float32) if x.dtype.kind == "f" else x for x in arrays]
    found = testing.evaluate(function, narrow, gradients=gradients, compiled=True, **how)
    with np.errstate(all="ignore"):
        expected = testing.evaluate(function, wide, "numpy", gradients=gradients)
    for name in expected:
        testing.assert_close(found[name], expected[name], tolerance, name)
    return found


@pytest.mark.parametrize("name", BUILT_IN)
def test_examples(name, gpu):
    """All of an op's examples as one plan, which the simulator compiles at one go."""
    op = gg.registry.ops[name]
    cases = [(op(**x.settings), x.arrays(np.random.default_rng(n))) for n, x in enumerate(op.examples)]

    def every_example(*inputs):
        inputs = iter(inputs)
        return [y for call, arrays in cases for y in gg.op.as_tuple(call(*(next(inputs) for _ in arrays)))]

    arrays = [x for _, arrays in cases for x in arrays]
    for strided in (False, True):
        check(every_example, *arrays, gradients=hasattr(op, "backward"), strided=strided)


@pytest.mark.parametrize("name", ["layer_norm", "reshape", "put_rows", "linear"])
def test_eager(name, gpu):
    testing.check_op(gg.registry.ops[name], gpu)


@pytest.mark.parametrize("seed", range(2000, 2008))
def test_random_programs(seed, gpu, monkeypatch):
    monkeypatch.setattr(fuse, "LEAST_PART", 8)  # so that small sums go in parts too
    compare(seed, gpu, [()], np.float32, 2e-4)


@pytest.mark.parametrize(
    "rows, columns", [(1, 1), (700, 3), (301, 64), (17, 1024), (260, 2052), (9, 50257), (3, 0), (0, 4)]
)
def test_folds_of_every_kind_in_one_loop(rows, columns, gpu):
    def folds(x):
        centred = x - x.sum(-1, keepdim=True) / max(columns, 1)
        return centred, centred.square().sum(0), centred.square().sum(), (x * 2).abs().sum(0)

    check(folds, normal(rows, columns), gradients=False)


def test_the_greatest_of_a_wide_row_is_found_wherever_it_is(gpu):
    places = [0, 1, 255, 256, 32768, 50256]
    logits = normal(len(places), 50257)
    logits[range(len(places)), places] = 9
    assert gg.compile(lambda x: (x * 1.7 + x * 0.3).argmax(-1))(logits).tolist() == places


def test_views_that_start_off_a_16_byte_boundary(gpu):
    values = normal(6, 16)
    x = gg.tensor(values)
    for start in range(4):
        part, expected = x[1:, start : start + 8], values[1:, start : start + 8]
        testing.assert_close((part + 1).numpy(), expected + 1)
        testing.assert_close((part @ part.mT).numpy(), expected @ expected.T)
        rows = x.flatten()[start : start + 32].reshape(4, 8)
        testing.assert_close(rows[[3, 0]].numpy(), rows.numpy()[[3, 0]])


def test_infinities_nan_and_awkward_integers(gpu):
    def of_floats(a, b):
        return a.maximum(b), a.minimum(b), a.amax(), a / b, a < b, a != b, a.exp(), a.tanh()

    floats = np.array([np.nan, np.inf, -np.inf, 0, -1.5, 2], np.float32)
    check(of_floats, floats[:, None], floats, gradients=False)
    integers = np.array([-(2**40), -7, -1, 0, 3, 31, 32, 64, 2**40])
    check(lambda a, b: (a // b, a % b, a >> b), integers[:, None], integers)
    check(
        lambda a, b: (a // b, a % b),
        np.array([-7.5, -3, 0.25, 9])[:, None],
        np.array([-2, 0.5, 3]),
        gradients=False,
    )


def test_products_of_every_layout(gpu):
    def products(a, b, row):
        stretched = row.expand(7, 6)
        return a @ b, a[:, ::2] @ b[1], b.mT @ a.mT, a.transpose(0, 1) @ b[0], stretched @ b, a[..., :1] @ row

    check(products, normal(2, 3, 7, 6), normal(3, 6, 5), normal(1, 6))


def test_embedding_gradients_with_many_repeats_are_the_same_each_time(cuda):
    ids = np.random.default_rng(0).zipf(1.5, 900) % 50
    with gg.use_backend(cuda()):
        first, second = (check(ops.embedding, ids, normal(50, 131))["gradient 1"] for _ in range(2))
    assert first.tobytes() == second.tobytes()


def test_the_last_of_many_writes_to_a_row_wins(gpu):
    rows = np.random.default_rng(0).integers(40, size=600)
    check(ops.put_rows, normal(50, 12), rows, normal(600, 12), gradients=False)


def packed_spans(lengths):
    stops = np.repeat(np.cumsum(lengths), lengths)
    return stops - np.repeat(lengths, lengths), stops


@pytest.mark.parametrize("precision, tolerance", [("fp32", 1e-4), ("tf32", 1e-2), ("bf16", 1e-1)])
def test_attention(precision, tolerance, cuda):
    start, stop = packed_spans([3, 40, 1, 17, 9])
    scattered = np.random.default_rng(0).integers(-5, 80, size=(2, 70)).astype(np.int32)

    def attend(q, k, v):
        def over(q, start, stop):
            return ops.attention(q, k, v, start, stop, KEY, FIRST_ROW, scale=0.2, dropout=0.1)

        return over(q, start, stop), over(q, *scattered), over(q[:, :3], 2, np.array([[70], [0]]))

    with gg.use_backend(cuda(precision)):
        check(attend, *normal(3, 2, 70, 1, 48), tolerance=tolerance)


def test_attention_stores_no_scores(device):
    def step(x):
        ops.attention(x, x, x, 0, gg.arange(4096) + 1, scale=1.0).sum().backward()

    x = gg.nn.Parameter(np.zeros((1, 4096, 1, 16), np.float32))
    assert gg.compile(step).plan(x).arena_bytes < 4096 * 4096 // 4


def test_positions_beyond_2_to_the_31(gpu):
    def far_end():
        return gg.arange(2**33).reshape(2**17, 2**16)[-2:, -5:] + 1

    if gpu.name == "metal":
        pytest.skip("MLX would make the whole range")
    assert gg.compile(far_end)()[-1, -1].item() == 2**33
