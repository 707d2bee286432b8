"""Splitting, tokenising and caching."""

import gzip
import random
import re
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from glassgrad import UserError
from glassgrad.experiments.data import PairSettings, TextSettings, load_pairs, load_text, read_pairs, text
from glassgrad.experiments.data.cache import made_once
from glassgrad.plugins.models.tokenizers import Characters, TokenizerSettings

SUBWORDS, WORDS, CHARACTERS = map(TokenizerSettings, ("subwords", "words", "characters"))


def decoded(data, split):
    return [
        (data.source_tokenizer.decode(split.source[i]), data.target_tokenizer.decode(split.target[i]))
        for i in range(len(split))
    ]


def test_the_sample_of_pairs_is_whole_and_everyday_forms_are_trained_on():
    data = load_pairs(PairSettings(), SUBWORDS)
    train = decoded(data, data.train)
    assert 1000 <= len(train) + len(data.validation) <= 1100
    assert sorted(train + data.validation.texts) == sorted(read_pairs(PairSettings()))
    assert ("I am cold.", "J'ai froid.") in train
    assert "model-written" in data.notes[0]
    for _, french in train + data.validation.texts:
        assert not re.search(r"\b(je|ne|le|la|ce|ma|ta) [aeéèiou]", french, re.IGNORECASE)


def test_no_source_is_on_two_sides_and_no_pair_is_lost(write):
    forms = ("Sentence {}.", "Sentence {}.", "sentence  {}!")
    pairs = [(form.format(i), f"Phrase {i} {j}.") for j, form in enumerate(forms) for i in range(2000)]
    path = write("p.tsv", "".join(f"{source}\t{target}\n" for source, target in pairs))
    data = load_pairs(PairSettings(path=path, validation=0.1, test=30, most_held_out=300), SUBWORDS)
    splits = [decoded(data, split) for split in (data.train, data.validation, data.test)]
    assert list(map(len, splits)) == [5670, 300, 30]
    assert sorted(pair for split in splits for pair in split) == sorted(pairs)
    numbers = [{re.search(r"\d+", source)[0] for source, _ in split} for split in splits]
    assert sum(map(len, numbers)) == 2000
    assert splits[1:] == [data.validation.texts, data.test.texts]


@pytest.mark.parametrize("form", ["{}\t{}\n", "{},{}\n"])
def test_every_row_left_out_is_reported_to_the_run(write, form):
    rows = [form.format(f"say {i}" if i < 50 or i % 10 == 0 else "", f"dis {i}") for i in range(100)]
    notes = load_pairs(PairSettings(path=write("p.csv", "".join(rows))), WORDS).notes
    assert notes == ["p.csv: left out 45 rows without both sentences (first on line 52)"]


def test_held_out_words_are_not_in_the_vocabulary(write):
    path = write("p.tsv", "".join(f"say {letter}\tdis {letter}\n" for letter in "abcdefghij"))
    data = load_pairs(PairSettings(path=path, shared_vocabulary=False), WORDS)
    assert decoded(data, data.validation) == [("say <unk>", "dis <unk>")]
    assert data.source_tokenizer.encode("dis") == [data.source_tokenizer.unknown_id]


def test_too_few_pairs_to_split(write):
    path = write("p.tsv", "Go.\tVa !\nGo!\tAllez !\n")
    with pytest.raises(UserError, match="2 pairs with 1 different sources"):
        load_pairs(PairSettings(path=path), WORDS)
    assert len(load_pairs(PairSettings(path=path, validation=0), WORDS).train) == 2


def test_a_models_own_tokenizers_are_used():
    own = (Characters(["H"]), Characters(["o", "B"]))
    data = load_pairs(PairSettings(), own)
    assert (data.source_tokenizer, data.target_tokenizer) == own
    assert (data.train.source.ids.max(), data.train.target.ids.max()) == (3, 4)


def test_the_translation_recipe_has_the_books_vocabularies(real_data):
    keys = PairSettings("tatoeba", first=512, validation=128, shared_vocabulary=False)
    data = load_pairs(keys, TokenizerSettings("words", min_count=2))
    assert (len(data.train), len(data.validation)) == (512, 128)
    # The book's rules give 195 and 213, counting an id for padding.
    assert (data.source_tokenizer.size, data.target_tokenizer.size) == (194, 212)
    assert decoded(data, data.train)[0] == ("go .", "va !")


@pytest.mark.parametrize(("dataset", "language"), [("multi30k", "fr"), ("multi30k_raw", "de")])
def test_multi30k_keeps_its_own_splits(real_data, dataset, language):
    data = load_pairs(PairSettings(dataset, language), WORDS)
    assert (len(data.train), len(data.validation), len(data.test)) == (29_000, 1014, 1000)


def test_the_time_machine_has_the_books_words(real_data):
    data = load_text(TextSettings("timemachine"), TokenizerSettings("words", normalise="letters"))
    assert (data.tokenizer.size - 3, len(data.tokens)) == (4579, 32_775)
    assert data.tokenizer.decode(data.tokens[:7]) == "the time machine by h g wells"


def test_tiny_shakespeare_is_split_as_nanogpt_splits_it(real_data):
    data = load_text(TextSettings("tinyshakespeare"), CHARACTERS)
    assert (data.tokenizer.size - 3, len(data.train), len(data.validation)) == (65, 1_003_854, 111_540)


def test_the_sample_of_text():
    data = load_text(TextSettings(), CHARACTERS)
    assert len(data.tokens) > 300_000
    assert "statement" in data.tokenizer.decode(data.tokens[:50_000])
    assert "built-in sample" in data.notes[0]


@pytest.mark.parametrize("tokenizer", [SUBWORDS, WORDS, CHARACTERS], ids=lambda settings: settings.kind)
def test_streaming_gives_the_ids_of_the_whole_text(write, monkeypatch, tokenizer):
    monkeypatch.setattr(text, "_BLOCK", 50)
    story = "".join(
        random.Random(0).choices(["The", "cat", "été", ".", " ", " ", "  ", "\n", "\n\n"], k=9000)
    )
    data = load_text(TextSettings(path=write("t.txt", "\ufeff" + story.replace("\n", "\r\n"))), tokenizer)
    assert data.tokens.tolist() == data.tokenizer.encode(story)


def test_a_folder_is_read_in_order_with_the_end_id_between_files(write, tmp_path):
    contents = {"b.md": "two", "a.TXT": "one", "c/d.txt.gz": gzip.compress(b"three"), "empty.txt": ""}
    for name, content in {**contents, "photo.jpg": b"\xff\xd8", ".git/x.txt": "no", "e.py": "code"}.items():
        write(f"My Notes (2024)/{name}", content)
    folder = str(tmp_path / "My Notes (2024)")
    data = load_text(TextSettings(path=folder), WORDS)
    assert [data.tokenizer.token(token).strip() for token in data.tokens] == [
        "one",
        "<end>",
        "two",
        "<end>",
        "three",
    ]
    assert "read 4 of 6 files" in data.notes[0]
    assert load_text(TextSettings(path=folder, pattern="*.py"), CHARACTERS).tokenizer.tokens == list("cdeo")


@pytest.mark.parametrize(
    ("content", "message"),
    [("", "holds no text"), (" \n", "holds no text"), ("a", "too little"), (b"caf\xe9", "data.encoding")],
)
def test_unusable_text_is_named(write, content, message):
    with pytest.raises(UserError, match=message):
        load_text(TextSettings(path=write("t.txt", content)), CHARACTERS)


def test_memory_does_not_grow_with_the_text(write):
    def peak(repeats):
        path = write("t.txt", "a single line with no end, " * repeats)
        tracemalloc.start()
        assert len(load_text(TextSettings(path=path), WORDS).tokens) == 7 * repeats
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert peak(60_000) * 1.5 > peak(240_000)


def test_a_corpus_is_made_once_for_each_content(write, monkeypatch):
    passes = []
    make = text._write_tokens
    monkeypatch.setattr(text, "_write_tokens", lambda *arguments: passes.append(make(*arguments)))
    first = load_text(TextSettings(path=write("a.txt", "some words")), CHARACTERS)
    moved = load_text(TextSettings(path=write("b.txt", "some words")), CHARACTERS)
    load_text(TextSettings(path=write("b.txt", "some words")), first.tokenizer)  # as resuming does
    assert (len(passes), moved.digest) == (1, first.digest)
    assert isinstance(moved.tokens.base, np.memmap)
    edited = load_text(TextSettings(path=write("a.txt", "some wordz")), CHARACTERS)
    assert edited.digest != first.digest
    assert edited.tokenizer.decode(edited.tokens) == "some wordz"


def test_an_interrupted_corpus_is_made_again_and_only_by_one(cache):
    def fail(folder):
        (folder / "half").touch()
        raise OSError(28, "No space left on device")

    with pytest.raises(UserError, match="No space left"):
        made_once("key", fail)
    made = []
    with ThreadPoolExecutor(4) as pool:
        folders = set(pool.map(lambda _: made_once("key", made.append), range(8)))
    assert len(made) == len(folders) == 1
    assert not list(cache.rglob("half"))


def test_it_works_with_no_writable_cache(write, monkeypatch):
    monkeypatch.setenv("GLASSGRAD_CACHE", str(Path(write("a file", ""), "cache")))
    assert len(load_text(TextSettings(path=write("t.txt", "0123456789")), CHARACTERS).train) == 9
