"""Every model trains and generates as it does on the reference, and its checkpoints go anywhere."""

import json
import threading

import numpy as np
import pytest
from models import tiny

import glassgrad as gg
from glassgrad import testing
from glassgrad.experiments.cli import main
from glassgrad.plugins.models.generating import TextDecoder
from glassgrad.plugins.models.gpt2 import GPT2
from glassgrad.plugins.models.mlp import MLP
from glassgrad.plugins.models.translating import TargetDecoder

IMAGES = np.random.default_rng(0).integers(256, size=(12, 28, 28), dtype=np.uint8)


def translator():
    model = tiny.translator(encoder_blocks=1, decoder_blocks=1, dropout=0.1, label_smoothing=0.1)
    batch = model.batch(tiny.random_ids([3, 9, 1]), tiny.random_ids([5, 2, 12], seed=1))
    return model, batch, lambda model: model.translate(["abc", "ma"], beam=2, max_tokens=4)


def writer(model):
    batch = model.batch(tiny.random_ids([17, 9, 17]))
    return model, batch, lambda model: model.generate(["abc", "m"], tokens=5, temperature=0)


def classifier():
    model = tiny.scramble(MLP(MLP.Config(hidden=(16,), dropout=0.1)), scale=0.05)
    return (
        model,
        model.batch(IMAGES, np.arange(12) % 10),
        lambda model: [x.label for x in model.classify(IMAGES)],
    )


MODELS = {
    "transformer": translator,
    "lm": lambda: writer(tiny.language_model(blocks=1, positions="rotary", norm="rms", window=5)),
    "gpt2": lambda: writer(
        tiny.scramble(GPT2.for_tokenizer(tiny.LETTERS, blocks=1, context=16, **tiny.SHAPE))
    ),
    "mlp": classifier,
}


def train(model, batch, steps=4):
    optimiser = gg.optim.AdamW(model.parameters(), lr=0.01)

    @gg.compile
    def step(batch):
        optimiser.zero_grad()
        (loss := model.loss(batch)).backward()
        return loss.detach(), optimiser.step(max_norm=1.0)

    gg.manual_seed(1)
    return np.array([[x.item() for x in outcome] for outcome in [step(batch) for _ in range(steps)]])


def test_every_model_is_here():
    assert MODELS.keys() == {
        x.name for x in gg.registry.models.entries() if x.module.startswith("glassgrad.")
    }


@pytest.mark.filterwarnings("ignore::glassgrad.plugins.models.decoding.CutShortWarning")
@pytest.mark.parametrize("name", MODELS)
def test_training_generating_and_checkpoints(name, gpu, tmp_path):
    with gg.use_backend("numpy"):
        expected = train(*MODELS[name]()[:2])
    model, batch, answer = MODELS[name]()
    testing.assert_close(train(model, batch), expected, 1e-3)
    assert expected[-1, 0] < expected[0, 0]

    model.save(tmp_path / "from_gpu")
    on_host = gg.load(tmp_path / "from_gpu", backend="numpy")
    on_host.save(tmp_path / "from_numpy")
    gg.load(tmp_path / "from_numpy", backend="cpu").save(tmp_path / "from_cpu")
    back = gg.load(tmp_path / "from_cpu", backend=gpu)
    assert back.backend is gpu
    np.testing.assert_equal(back.state_dict(), model.state_dict())
    assert answer(back) == answer(on_host)


@pytest.mark.parametrize("precision", ["tf32", "bf16"])
def test_lower_precisions_stay_close_and_keep_float32_weights(precision, cuda):
    def run(backend):
        with gg.use_backend(backend):
            model = tiny.language_model(blocks=1, width=32, hidden=64, bias=True)
            # Adam turns the rounding of a gradient near zero into a whole step, so later steps drift apart.
            return train(model, model.batch(tiny.random_ids([17] * 3)), steps=1), model.state_dict()

    (found, weights), (expected, _) = run(cuda(precision)), run("numpy")
    assert 1e-6 < np.abs(found / expected - 1).max() < {"tf32": 3e-3, "bf16": 3e-2}[precision]
    assert all(x.dtype == np.float32 for x in weights.values())
    assert any((x.view(np.uint32) & 0xFFFF).any() for x in weights.values())


@pytest.mark.filterwarnings("ignore::glassgrad.plugins.models.decoding.CutShortWarning")
@pytest.mark.parametrize("name", ["transformer", "gpt2"])
def test_each_further_token_is_one_graph_and_one_wait(name, device, monkeypatch):
    model, decoder = MODELS[name]()[0], {"transformer": TargetDecoder, "gpt2": TextDecoder}[name]
    advance, steps = decoder.advance, []

    def counted(*arguments):
        device.calls.clear()
        scores = advance(*arguments)
        steps.append([device.calls[kind] for kind in ("graph", "wait", "launch", "multiply")])
        return scores

    monkeypatch.setattr(decoder, "advance", counted)
    if name == "transformer":
        model.translate("abc", max_tokens=8)
    else:
        model.generate("abc", tokens=8, temperature=0, stop_at_end=False)
    assert steps[-4:] == [[1, 1, 0, 0]] * 4


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_mlx_compiles_a_training_step(name, mx):
    with gg.use_backend("numpy"):
        expected = train(*MODELS[name]()[:2])
    with gg.use_backend("metal", device="cpu"):
        mx.enable_compile()
        testing.assert_close(train(*MODELS[name]()[:2]), expected, 1e-3)


def test_threads_share_a_model(gpu):
    model, _, answer = MODELS["lm"]()
    answers = []
    threads = [threading.Thread(target=lambda: answers.append(answer(model))) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert answers == [answer(model)] * 3


def test_the_command_trains_and_reports_divergence(gpu, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    choice = ["backend=cuda", f"backend.name={gpu.name}", "backend.precision=fp32"]
    if gpu.name == "metal":
        choice = ["backend=metal", f"backend.device={gpu.device}"]
    short = [
        "model=mlp",
        "model.hidden=[16]",
        "train.steps=6",
        "train.batch_size=32",
        "tracking=none",
        *choice,
    ]
    main([*short, "run_dir=run"])
    assert json.loads((tmp_path / "run/result.json").read_bytes())["steps"] == 6
    with pytest.raises(SystemExit):
        main([*short, "run_dir=diverged", "optim.lr=1e30"])
    assert "is not finite at step 2" in capsys.readouterr().err
