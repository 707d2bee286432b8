"""Packing, beam search and the limits of `Transformer.translate`."""

import itertools
import warnings

import numpy as np
import pytest
from models.tiny import LETTERS, SHAPE, assert_all_close, gradients, random_ids, translator

import glassgrad as gg
from glassgrad.plugins.models.decoding import CutShortWarning
from glassgrad.plugins.models.packing import bucket
from glassgrad.plugins.models.tokenizers import Characters
from glassgrad.plugins.models.transformer import Transformer
from glassgrad.plugins.models.translating import TargetDecoder, best_hypotheses

pytestmark = pytest.mark.filterwarnings("ignore::glassgrad.plugins.models.decoding.CutShortWarning")

WORDS = ["abc", "ba", "dec", "c", "ebad", "add", "cab", "bead", "ed", "dace"]


@pytest.fixture(scope="module")
def reverser():
    """A model that has learned to write `WORDS` backwards."""
    gg.manual_seed(0)
    model = Transformer.for_tokenizers(LETTERS, LETTERS, **SHAPE)
    optimiser = gg.optim.Adam(model.parameters(), lr=1e-2)

    @gg.compile
    def step(batch):
        optimiser.zero_grad()
        model.loss(batch).backward()
        optimiser.step()

    batch = model.batch(LETTERS.encode_batch(WORDS), LETTERS.encode_batch(word[::-1] for word in WORDS))
    for _ in range(150):
        step(batch)
    return model


def forced_log_probabilities(model, source, targets):
    """Each target's log-probability for each of its tokens and then the end token, with no cache."""
    batch = model.batch([source] * len(targets), targets)
    with gg.no_grad():
        scores = gg.compile(model)(batch).log_softmax(-1).numpy()
    chosen = scores[np.arange(len(scores)), batch.labels]
    return np.split(chosen, np.cumsum([len(target) + 1 for target in targets]))[:-1]


def test_buckets_are_few_and_waste_little():
    sizes = np.arange(256, 8193)
    rounded = np.array([bucket(int(size)) for size in sizes])
    assert (rounded >= sizes).all() and (rounded <= sizes * 1.125).all()
    assert len(set(rounded)) <= 41


def test_a_pair_is_the_same_alone_and_in_a_batch(backend):
    model, sources, targets = translator(), random_ids([2, 30, 9]), random_ids([11, 3, 20], seed=1)
    logits = gg.compile(model)
    together = logits(model.batch(sources, targets)).numpy()
    start = 0
    for source, target in zip(sources, targets):
        length = len(target) + 1
        alone = logits(model.batch([source], [target])).numpy()[:length]
        np.testing.assert_allclose(together[start : start + length], alone, atol=1e-5)
        start += length


def test_accumulated_batches_equal_one_large_batch():
    sources, targets = random_ids([2, 3, 9, 30]), random_ids([2, 3, 9, 30], seed=1)

    def accumulated(size):
        model = translator()
        step = gg.compile(lambda batch: (model.loss(batch, "sum") / 48).backward())
        for start in range(0, 4, size):
            step(model.batch(sources[start : start + size], targets[start : start + size]))
        return gradients(model)

    whole = accumulated(4)
    assert_all_close(accumulated(2), whole)
    assert_all_close(accumulated(1), whole)


def test_the_end_token_is_learned_so_translations_stop(reverser):
    with warnings.catch_warnings(action="error"):
        for beam in (1, 4):
            assert reverser.translate(WORDS, beam) == [word[::-1] for word in WORDS]


def test_one_line_out_for_each_line_in(reverser):
    assert reverser.translate(["", "abc", "  \t", "dec\n"]) == ["", "cba", "", "ced"]
    assert reverser.translate("abc") == "cba"
    assert reverser.translate([]) == []


def test_a_translation_never_holds_a_line_break():
    tokenizer = Characters(["a", "\n"])
    model = translator(tokenizer)
    model.head.bias.assign(np.array([0, 0, 0, 0, 50], np.float32))
    assert model.translate("a", max_tokens=3) == "  "


def test_cached_greedy_search_follows_the_full_pass(backend):
    tokenizer = Characters(list("abcdefghijklmno"))
    model = translator(tokenizer)
    model.head.bias.assign(-50.0 * (np.arange(tokenizer.size) <= tokenizer.end_id))
    ids = tokenizer.encode(model.translate("abcde", max_tokens=12))
    logits = gg.compile(model)(model.batch([tokenizer.encode("abcde")], [ids])).numpy()
    assert logits[:12].argmax(-1).tolist() == ids and len(set(ids)) > 1


@pytest.mark.parametrize("beam", [1, 4])
def test_batch_size_does_not_change_the_text(beam):
    model = translator(seed=3)
    sentences = [LETTERS.decode(ids) for ids in random_ids([n % 7 + 1 for n in range(20)])]
    alone = model.translate(sentences, beam, batch_size=1)
    assert len(set(alone)) > 5
    assert model.translate(sentences, beam, batch_size=3) == alone
    assert model.translate(sentences, beam, batch_size=20) == alone


@pytest.mark.parametrize("beam", [1, 5])
def test_sentences_that_outlast_their_batch_keep_their_hypotheses(beam, monkeypatch):
    model, sources = translator(seed=3), random_ids([1] * 13 + [9, 2, 14, 3] + [1] * 15)
    model.head.bias.assign(-50.0 * (np.arange(LETTERS.size) == LETTERS.end_id))  # so each runs to its limit
    alone = [best_hypotheses(model, [source], beam, 1.0, None, model.decoder.caches)[0] for source in sources]
    rows, advance = [], TargetDecoder.advance
    monkeypatch.setattr(TargetDecoder, "advance", lambda *x: rows.append(len(x[1].tokens)) or advance(*x))
    together = best_hypotheses(model, sources, beam, 1.0, None, model.decoder.caches)
    assert rows[-1] <= rows[0] // 4
    assert [x.ids for x in together] == [x.ids for x in alone]
    assert [x.score for x in together] == pytest.approx([x.score for x in alone], abs=1e-5)


@pytest.mark.parametrize("length_penalty", [0.0, 1.0, 2.0])
def test_a_wide_beam_equals_brute_force(length_penalty):
    tokenizer, limit = Characters(["a"]), 4
    words = [token for token in range(tokenizer.size) if token != tokenizer.end_id]
    targets = [list(ids) for length in range(limit + 1) for ids in itertools.product(words, repeat=length)]
    model = translator(tokenizer)
    model.head.bias.assign(np.array([0, 0, -1, 0], np.float32))
    sources = [[3], [0, 3], [3, 3, 1], [1, 0, 0, 3]]
    found = best_hypotheses(model, sources, 128, length_penalty, limit, model.decoder.caches)
    for source, hypothesis in zip(sources, found):
        steps = [step[:limit] for step in forced_log_probabilities(model, source, targets)]
        scores = [step.sum() / len(step) ** length_penalty for step in steps]
        assert hypothesis.ids == targets[np.argmax(scores)]
        assert hypothesis.score == pytest.approx(max(scores), abs=1e-4)


def test_a_cut_is_reported_with_its_lines(reverser):
    with pytest.warns(CutShortWarning, match="lines 2, 4: translation cut short"):
        assert reverser.translate(["c", "ebad", "", "dace"], max_tokens=3) == ["c", "dab", "", "eca"]


def test_a_source_over_max_length_is_translated_in_parts_and_reported():
    model = translator(Characters(list("abcdefghijklmno")), max_length=5)
    parts = model.translate(["abcd", "efgh", "i"])
    with pytest.warns(CutShortWarning, match="line 1: over 4 tokens"):
        assert model.translate("abcdefghi") == "".join(parts)
    with pytest.raises(gg.UserError, match="max_length is 5"):
        model.batch([[3] * 5], [[3]])


@pytest.mark.parametrize(
    "bad", [{"beam": 0}, {"batch_size": 0}, {"max_tokens": 0}, {"length_penalty": np.nan}]
)
def test_bad_arguments_are_named(reverser, bad):
    with pytest.raises(gg.UserError, match=next(iter(bad))):
        reverser.translate("abc", **bad)


def test_sharing_all_embeddings_needs_one_vocabulary():
    with pytest.raises(gg.UserError, match="one vocabulary"):
        Transformer.for_tokenizers(Characters(["a"]), Characters(["b"]), share_embeddings="all")
