"""The KV cache, sampling, stopping and streaming of `LanguageModel.generate`."""

import numpy as np
import pytest
from models.tiny import LETTERS, language_model, random_ids

import glassgrad as gg
from glassgrad.plugins.models.decoding import Choice
from glassgrad.plugins.models.generating import TextDecoder
from glassgrad.plugins.models.sampling import Sampler
from glassgrad.plugins.models.tokenizers import Characters, Subwords, Words

VARIANTS = [
    {"positions": "learned"},
    {"positions": "sinusoidal", "pre_norm": False, "tie_embeddings": False, "activation": "relu"},
    {"positions": "rotary", "norm": "rms", "bias": False, "activation": "silu", "window": 3},
]
PROMPTS = ["a", "abc def ghi", "", "mlkj", "abcdefghijklm abcdefghijklm"]


@pytest.fixture(scope="module")
def model():
    return language_model()


def full_pass(model, ids):
    """The logits after each of `ids`, with no cache. Ids that follow cannot matter, so one shape serves."""
    padded = np.zeros((1, model.config.context), np.int32)
    padded[0, : len(ids)] = ids
    with gg.no_grad():
        return model(padded).numpy()[0, : len(ids)]


def scripted(monkeypatch, tokenizer, ids):
    """A model that draws `ids` in turn."""
    script = iter(ids)
    monkeypatch.setattr(Sampler, "draw", lambda *_: next(script))
    return language_model(tokenizer)


@pytest.mark.parametrize("options", VARIANTS, ids=lambda options: options["positions"])
def test_twelve_tokens_whole_singly_and_as_five_and_seven(backend, options):
    model, ids = language_model(**options), np.array(random_ids([12]), np.int32)
    read = gg.compile(lambda ids, positions, caches: model.decode(ids, positions, caches))
    whole = gg.compile(model.decode)(ids).numpy()
    for sizes in ([1] * 12, [5, 7]):
        caches = model.decoder.caches(1, 16)
        runs = np.split(np.arange(12, dtype=np.int32), np.cumsum(sizes)[:-1])
        parts = [read(ids[:, run], run[None], caches).numpy() for run in runs]
        np.testing.assert_allclose(np.concatenate(parts, 1), whole, atol=1e-5)


@pytest.mark.parametrize("options", VARIANTS, ids=lambda options: options["positions"])
def test_unequal_rows_slide_past_the_context_each_by_itself(options):
    model, rows = language_model(**options), random_ids([2, 9, 20])
    with gg.use_backend("numpy"):
        reference = language_model(**options)
    decoder = TextDecoder(model, rows, capacity=16)
    logits, seen = decoder.start(), [2, 9, 16]
    for tokens in random_ids([3] * 16, seed=1):
        for row, count, found in zip(rows, seen, logits):
            np.testing.assert_allclose(found, full_pass(reference, row[-count:])[-1], atol=1e-4)
        logits = decoder.advance(Choice(np.array(tokens, np.int32)))
        rows = [[*row, token] for row, token in zip(rows, tokens)]
        seen = [count + 1 if count < 16 else 12 for count in seen]


def test_a_prompt_gives_the_same_text_alone_and_in_a_batch(model):
    options = {"tokens": 30, "temperature": 0, "repetition_penalty": 3.0, "stop_at_end": False}
    together = model.generate(PROMPTS, **options)
    assert together == [model.generate(prompt, **options) for prompt in PROMPTS]
    assert all(text.startswith(prompt) and len(text) > len(prompt) for prompt, text in zip(PROMPTS, together))


def test_a_seed_repeats_whatever_the_batch_size(model):
    texts = model.generate(PROMPTS, 30, seed=1, stop_at_end=False)
    assert model.generate(PROMPTS, 30, seed=1, stop_at_end=False, batch_size=1) == texts
    assert model.generate(PROMPTS, 30, seed=2, stop_at_end=False) != texts
    assert model.generate(PROMPTS, 30, stop_at_end=False) != model.generate(PROMPTS, 30, stop_at_end=False)


def test_first_tokens_follow_the_distribution(model):
    logits = full_pass(model, LETTERS.encode("abc"))[-1]
    expected = np.exp(logits) / np.exp(logits).sum()
    texts = model.generate(["abc"] * 2000, 1, seed=0, include_prompt=False, batch_size=100)
    for token in range(LETTERS.end_id + 1, LETTERS.size):
        mean = 2000 * expected[token]
        assert abs(texts.count(LETTERS.decode([token])) - mean) < 4 * np.sqrt(mean) + 1


@pytest.mark.parametrize("seed", range(20))
def test_the_sampler_agrees_with_transformers(torch, transformers, seed):
    rng = np.random.default_rng(seed)
    logits, seen = 3 * rng.standard_normal(50, np.float32), rng.integers(0, 50, 12).tolist()
    sampler = Sampler(rng.uniform(0.3, 2), int(rng.integers(1, 60)), rng.uniform(0.1, 1), rng.uniform(0.7, 2))
    processors = transformers.LogitsProcessorList(
        [
            transformers.RepetitionPenaltyLogitsProcessor(sampler.repetition_penalty),
            transformers.TemperatureLogitsWarper(sampler.temperature),
            transformers.TopKLogitsWarper(sampler.top_k),
            transformers.TopPLogitsWarper(sampler.top_p),
        ]
    )
    expected = processors(torch.tensor([seen]), torch.tensor(logits)[None]).softmax(-1)[0].numpy()
    tokens, weights = sampler.candidates(sampler.penalised(logits, seen))
    np.testing.assert_allclose(np.bincount(tokens, weights / weights.sum(), len(logits)), expected, atol=1e-5)


def test_the_end_token_stops_a_text_unless_told_not_to(monkeypatch):
    ids = [*LETTERS.encode("ab"), LETTERS.end_id, *LETTERS.encode("cd")]
    assert scripted(monkeypatch, LETTERS, ids).generate("m", 5) == "mab"
    assert scripted(monkeypatch, LETTERS, ids).generate("m", 5, stop_at_end=False) == "mabcd"


@pytest.mark.parametrize(
    ("stop", "expected"),
    [("abc", "d ab "), (["fg", "c"], "d ab ab"), ("fgh", "d ab abc fg"), ("m", "d ab abc fg"), ("d", "")],
)
def test_no_part_of_a_stop_string_is_streamed(monkeypatch, stop, expected):
    ids = LETTERS.encode("d ab abc fg")
    assert "".join(scripted(monkeypatch, LETTERS, ids).stream("m", len(ids), stop=stop)) == expected


def test_streaming_never_splits_a_character(monkeypatch):
    tokenizer = Subwords.train(["plain words only"], 300, leading_space=False)
    ids = tokenizer.encode("é🙂語")
    assert len(ids) == 9
    assert list(scripted(monkeypatch, tokenizer, ids).stream("plain", 9)) == ["é", "🙂", "語"]


def test_words_are_spaced_after_any_prompt(monkeypatch):
    tokenizer = Words(["time", "machine"])
    for prompt, expected in [("The", "The time machine"), ("The ", "The time machine"), ("", "time machine")]:
        assert scripted(monkeypatch, tokenizer, [3, 4]).generate(prompt, 2) == expected


def test_streams_can_be_interleaved(model):
    options = {"tokens": 24, "seed": 5, "stop_at_end": False}
    first, second = model.stream("abc", **options), model.stream("def", **options)
    opening = next(first)
    assert "def" + "".join(second) == model.generate("def", **options)
    assert "abc" + opening + "".join(first) == model.generate("abc", **options)


def test_odd_prompts_come_back_unchanged():
    model = language_model(Characters(list("abcdefghijklmno")))
    assert model.generate("Où ${x} 🙂", 3, seed=0).startswith("Où ${x} 🙂")
    assert model.generate("abc", 0) == "abc"
    assert model.generate([]) == []


@pytest.mark.parametrize(
    "bad",
    [
        {"tokens": -1},
        {"temperature": -1},
        {"top_k": 0},
        {"top_p": 1.5},
        {"repetition_penalty": 0},
        {"stop": ""},
    ],
)
def test_bad_arguments_are_named(model, bad):
    with pytest.raises(gg.UserError, match=next(iter(bad))):
        model.generate("abc", **bad)
