"""What every model promises a program that embeds it: checkpoints, threads, light imports, clear errors."""

import copy
import gc
import json
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from models.tiny import LETTERS, language_model, random_ids, scramble, translator
from PIL import Image

import glassgrad as gg
from glassgrad.plugins.models.mlp import MLP

pytestmark = pytest.mark.filterwarnings("ignore::glassgrad.plugins.models.decoding.CutShortWarning")

TEXTS = [LETTERS.decode(ids) for ids in random_ids([3, 4, 5, 6, 7, 6, 5, 4])]
IMAGES = np.random.default_rng(0).integers(0, 256, (8, 1, 28, 28), np.uint8)


def classifier(**options):
    return scramble(MLP(MLP.Config(**options)), scale=0.05)


JOBS = {
    "transformer": (translator, lambda model, i: model.translate(TEXTS[i], beam=4)),
    "lm": (language_model, lambda model, i: model.generate(TEXTS[i], 20, seed=i, stop_at_end=False)),
    "mlp": (classifier, lambda model, i: model.classify(IMAGES[i])),
}


@pytest.mark.parametrize("name", JOBS)
def test_a_moved_checkpoint_gives_the_same_output(tmp_path, name):
    make, job = JOBS[name]
    model = make(dropout=0.5)
    model.save(tmp_path / "here")
    loaded = gg.load((tmp_path / "here").rename(tmp_path / "there"))
    assert loaded.config == model.config
    assert job(loaded, 0) == job(model, 0)


@pytest.mark.parametrize("name", JOBS)
def test_threads_get_their_own_answers_without_dropout(name):
    make, job = JOBS[name]
    plain, training = make(), make(dropout=0.5)
    expected = [job(plain, i) for i in range(8)]
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(lambda i: job(training, i % 8), range(24))) == expected * 3
    assert all(module.training for module in training.modules())


@pytest.mark.parametrize("name", ["transformer", "lm"])
def test_a_model_runs_on_its_own_backend(tmp_path, name):
    make, job = JOBS[name]
    model = make()
    model.save(tmp_path / "model")
    assert job(gg.load(tmp_path / "model", backend="numpy"), 0) == job(model, 0)


def test_a_copy_is_independent_and_a_dropped_model_is_freed():
    model, job = language_model(), JOBS["lm"][1]
    text = job(model, 0)
    twin, original = copy.deepcopy(model), weakref.ref(model)
    scramble(model, seed=1)
    del model
    gc.collect()
    assert job(twin, 0) == text and original() is None


def test_inference_follows_the_weights_as_they_change():
    model, job = language_model(), JOBS["lm"][1]
    before = job(model, 0)
    assert job(scramble(model, seed=1), 0) == job(language_model(seed=1), 0) != before


def test_label_smoothing_is_for_training_only():
    batch = language_model().batch(random_ids([13] * 4))
    with gg.use_backend("numpy"):
        plain, smoothed = language_model(), language_model(label_smoothing=0.3)
        assert smoothed.loss(batch).item() != plain.loss(batch).item() == smoothed.eval().loss(batch).item()


def test_loading_imports_neither_hydra_nor_mlflow(tmp_path):
    language_model().save(tmp_path / "model")
    script = (
        "import sys, glassgrad as gg; gg.load(sys.argv[1], backend='numpy').generate('a', 2);"
        "print(sorted({'hydra', 'omegaconf', 'mlflow', 'torch', 'huggingface_hub'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, "model"], cwd=tmp_path, text=True) == "[]\n"


def test_classify_takes_files_pictures_and_arrays(tmp_path):
    model, picture = classifier(), np.full((90, 70), 255, np.uint8)
    picture[15:75, 30:38] = 0
    Image.fromarray(picture).save(path := tmp_path / "one.png")
    prediction = model.classify(path)
    assert model.classify([str(path), Image.fromarray(picture)]) == [prediction, model.classify(picture)]
    assert model.classify(Image.fromarray(picture)) == prediction
    assert [p.label for p in model.classify(IMAGES / 255)] == model.probabilities(IMAGES).argmax(1).tolist()
    with pytest.raises(gg.UserError, match="784"):
        model.probabilities(IMAGES[..., :20])


@pytest.mark.parametrize(
    "bad",
    [
        {"heads": 3},
        {"width": 0},
        {"blocks": 1.5},
        {"dropout": 1.0},
        {"norm": "batch"},
        {"positions": "alibi"},
        {"activation": "gleu"},
        {"window": 0},
        {"lora_rank": -1},
    ],
    ids=str,
)
def test_a_bad_option_is_named(bad):
    with pytest.raises(gg.UserError, match=next(iter(bad))):
        language_model(**bad)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("lm", {"blocks": 10**9}),
        ("lm", {"context": 10**12}),
        ("lm", {"context": 2**20, "width": 2**12, "positions": "sinusoidal"}),
        ("lm", {"vocab_size": 10**12}),
        ("transformer", {"decoder_blocks": 10**9}),
        ("transformer", {"width": 10**10}),
        ("mlp", {"hidden": [8] * 10**5}),
    ],
)
def test_a_checkpoint_with_absurd_sizes_is_refused_before_it_is_built(tmp_path, name, sizes):
    JOBS[name][0]().save(tmp_path / "model")
    saved = json.loads((path := tmp_path / "model" / "config.json").read_bytes())
    path.write_text(json.dumps(saved | {"config": saved["config"] | sizes}))
    with pytest.raises(gg.UserError, match="limit"):
        gg.load(tmp_path / "model")
