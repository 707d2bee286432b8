"""Quantised models: near the original, smaller, and the same after saving."""

import numpy as np
import pytest
from models.tiny import language_model, random_ids, translator

import glassgrad as gg
from glassgrad import testing
from glassgrad.experiments.cli import main
from glassgrad.nn.quantized import GROUPS, Quantized
from glassgrad.plugins.models.mlp import MLP


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("shape", [(1, 1), (37, 300), (16, 128)])
def test_each_weight_is_within_a_step(backend, bits, shape):
    weight = np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32) * np.arange(shape[0])[:, None]
    decoded = Quantized.of(gg.tensor(weight, gg.float32), bits).take(np.arange(shape[0])).numpy()
    step = 2 * np.arange(shape[0])[:, None] / (2**bits - 1)
    assert (np.abs(decoded - weight) <= step).all()
    assert np.abs(decoded - weight).mean() <= 0.25 * step.mean()  # what rounding to the nearest gives


@pytest.mark.parametrize("rows", [1, 2, 4, 7, 131])
@pytest.mark.parametrize("bits", GROUPS)
def test_the_product_is_that_of_the_decoded_weight(bits, rows):
    rng = np.random.default_rng(rows)
    balance = 2.0 ** rng.integers(3, size=1100)
    weight = Quantized.of(gg.tensor(rng.standard_normal((203, 1100))), bits, balance)
    steps = (4096 * rng.standard_normal((rows, 1100))).round().clip(-32767, 32767)
    steps[:, ::32] = 32767  # so that every input is a whole number of its group's steps
    x = steps / 2**14 * balance
    exact = x @ weight.take(np.arange(203)).numpy().T
    np.testing.assert_allclose(gg.nn.functional.linear(gg.tensor(x), weight).numpy(), exact, atol=1e-3)


@pytest.mark.parametrize("bits", GROUPS)
def test_an_outlier_coarsens_only_its_own_group_of_inputs(bits):
    rng = np.random.default_rng(0)
    values, x = rng.standard_normal((40, 384)), rng.standard_normal((9, 384))
    values[:, :128], x[:, 5] = 0, 1e5
    weight = Quantized.of(gg.tensor(values), bits)
    exact = x @ weight.take(np.arange(40)).numpy().T
    testing.assert_close(weight.project(gg.tensor(x)), exact, tolerance=2e-4)


@pytest.mark.parametrize("bits", GROUPS)
def test_a_row_depends_on_no_other_row(bits):
    weight = Quantized.of(gg.randn(70, 300), bits)
    x = np.random.default_rng(0).standard_normal((9, 300), np.float32)
    x[1, 7], x[2], x[3, 0] = np.nan, 0, np.inf
    together = weight.project(gg.tensor(x)).numpy()
    assert np.isnan(together[[1, 3]]).all() and not together[2].any()
    np.testing.assert_array_equal(together[8:], weight.project(gg.tensor(x[8:])).numpy())


def test_the_largest_codes_and_inputs_do_not_overflow():
    values = np.ones((16, 128), np.float32)
    values[:, 0] = 0
    found = Quantized.of(gg.tensor(values), 8).project(gg.tensor([[-3.0] * 128, [3.0] * 128]))
    np.testing.assert_allclose(found.numpy(), [[-381] * 16, [381] * 16], rtol=1e-4)


def test_a_large_matrix_is_encoded_as_its_rows_are():
    values = gg.randn(1100, 1000)
    whole, last = (Quantized.of(x, 4) for x in (values, values[-12:]))
    np.testing.assert_array_equal(whole.take(np.arange(1088, 1100)), last.take(np.arange(12)))


def test_an_id_in_the_last_panels_filler_is_out_of_range():
    with pytest.raises(IndexError):
        Quantized.of(gg.ones(19, 8), 8).take(np.array([19]))


def with_a_batch(kind):
    if kind == "mlp":
        model = MLP(MLP.Config(inputs=40, hidden=(24,)))
        return model, model.batch(np.random.default_rng(0).random((6, 40)), np.arange(6))
    if kind == "lm":
        return (model := language_model(lora_rank=2)), model.batch(random_ids([9, 9]))
    return (model := translator(share_embeddings="all")), model.batch(random_ids([3, 5]), random_ids([4, 2]))


@pytest.mark.parametrize(("bits", "tolerance"), [("int8", 0.01), ("int4", 0.1)])
@pytest.mark.parametrize("kind", ["mlp", "lm", "transformer"])
def test_a_model_keeps_its_loss_and_survives_saving(kind, bits, tolerance, tmp_path):
    with gg.use_backend("numpy"):
        model, batch = with_a_batch(kind)
        before = model.eval().loss(batch).item()
        after = model.quantize(bits).loss(batch).item()
        assert 0 < abs(after / before - 1) < tolerance
        assert set(model.quantized().values()) == {8, int(bits[-1])}
        model.save(tmp_path / "small")
        assert gg.load(tmp_path / "small").loss(batch).item() == after
        with pytest.raises(gg.UserError, match="quantised already"):
            model.quantize("int8")


def test_export_gives_what_the_flag_gives(tmp_path, capsys):
    language_model().save(full := str(tmp_path / "full"))
    main(["export", full, small := str(tmp_path / "small"), "--quantize", "int4"])
    assert 4 in gg.load(small).quantized().values()
    capsys.readouterr()
    for source in ([small], [full, "--quantize", "int4"]):
        main(["generate", *source, "--prompt", "abc", "--tokens", "30", "--seed", "0", "--json"])
    exported, flagged = capsys.readouterr().out.splitlines()
    assert exported == flagged


def test_gpt2_stays_within_its_stated_perplexity(real_data):
    text = (real_data / "timemachine/timemachine.txt").read_text("utf-8")[20_000:28_000]

    def perplexity(model):
        windows = np.reshape(model.tokenizer.encode(text)[: 6 * 257], (6, 257))
        with gg.no_grad():
            return np.exp(gg.compile(model.loss)(model.batch(windows)).item())

    full = perplexity(gg.load("openai-community/gpt2"))
    for kind, most in {"int8": 1.01, "int4": 1.08}.items():
        assert perplexity(gg.load("openai-community/gpt2").quantize(kind)) <= most * full
