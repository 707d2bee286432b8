import json
import shutil

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from glassgrad import UserError
from glassgrad.plugins.models.tokenizers import (
    Characters,
    GPT2Tokenizer,
    Subwords,
    TokenizerSettings,
    Words,
    load_tokenizer,
    subwords,
    train_tokenizer,
)

CORPUS = [
    "The cat sat on the mat.",
    "Le chat était là\u202f!",
    "猫が座った。",
    "a <unk> <s> </s>\n\n    b",
] * 5
AWKWARD = [
    "",
    "  two  spaces, a\ttab and a trailing one ",
    "Line one.\n\n\tLine two.\r\n",
    "I'LL say it's 1234567 o'clock",
    "Où est le café\xa0? 👩‍👩‍👧 مرحبا नमस्ते 日本語",
    "<s></s><unk><0x41> \u2581 ﬁ e\u0301",
]
seeded = settings(max_examples=200, derandomize=True, deadline=None, database=None)


@pytest.fixture(scope="module", params=[True, False], ids=["sentences", "running text"])
def pieces(request):
    return Subwords.train(CORPUS, 400, leading_space=request.param)


@pytest.fixture(scope="module")
def gpt2_folder(transformers):
    from huggingface_hub import snapshot_download

    return snapshot_download("openai-community/gpt2", allow_patterns=list(GPT2Tokenizer.FILES))


@pytest.fixture(scope="module")
def gpt2(gpt2_folder):
    return load_tokenizer(gpt2_folder)


@pytest.fixture(scope="module")
def their_gpt2(transformers, gpt2_folder):
    return transformers.GPT2Tokenizer.from_pretrained(gpt2_folder)


@pytest.mark.parametrize(
    ("normalise", "words"),
    [
        ("punctuation", ["i'm", "home", ",", "café", "2", "!"]),
        ("letters", ["i", "m", "home", "café"]),
        ("none", ["I'm", "home,", "Café", "2", "!"]),
    ],
)
def test_words_are_normalised(normalise, words):
    text = "I'm  home, Café 2\u202f!"
    tokenizer = Words.train([text], normalise=normalise)
    assert tokenizer.decode(tokenizer.encode(text)) == " ".join(words)
    assert len(tokenizer.encode(text)) == len(words)


@pytest.mark.parametrize("limit", [{"min_count": 2}, {"size": 5}])
def test_rare_words_are_unknown(limit):
    tokenizer = Words.train(["a a a b b c"], **limit)
    assert tokenizer.size == 5
    assert tokenizer.encode("c") == [tokenizer.unknown_id]
    assert tokenizer.decode(tokenizer.encode("c b a")) == "<unk> b a"


def test_an_unseen_character_is_unknown():
    tokenizer = Characters.train(["ab \n"])
    assert tokenizer.decode(tokenizer.encode(" aé\nb")) == " a\ufffd\nb"


@seeded
@given(text=st.text() | st.sampled_from(AWKWARD))
@example(text="\u2581 \u2581")
def test_subwords_give_back_any_text(pieces, text):
    ids = pieces.encode(text)
    assert pieces.decode(ids) == text
    assert pieces.encode_batch([text, "cat"]) == [ids, pieces.encode("cat")]
    assert not {pieces.unknown_id, pieces.begin_id, pieces.end_id} & set(ids)


def test_subwords_learn_words_and_repeat_exactly(pieces):
    assert len(pieces.encode("The cat sat")) == 3
    assert Subwords.train(CORPUS, 400, pieces.leading_space).digest == pieces.digest


@pytest.mark.parametrize("corpus", ["a", "".join(map(chr, range(0x4E00, 0x5E00))), "word " * 5000])
def test_subwords_train_on_one_letter_a_large_script_and_one_long_line(corpus):
    tokenizer = Subwords.train([corpus], 500)
    assert tokenizer.size <= 500
    assert tokenizer.decode(tokenizer.encode(corpus)) == corpus
    assert len(tokenizer.encode(corpus)) < len(corpus.encode()) + 1


def test_the_sample_of_a_large_corpus_covers_both_languages_and_the_end(monkeypatch):
    monkeypatch.setattr(subwords, "_SAMPLE_CHARACTERS", 2000)
    tokenizer = Subwords.train(["early", "matin"] * 5000 + ["later", "soir"] * 5000, 400)
    assert [len(tokenizer.encode(word)) for word in ("early", "matin", "later", "soir")] == [1] * 4


@pytest.mark.parametrize("kind", ["words", "characters", "subwords"])
def test_saved_and_loaded(kind, tmp_path):
    first = train_tokenizer(CORPUS, TokenizerSettings(kind, normalise="none"))
    second = train_tokenizer(["other text"], TokenizerSettings(kind), sentences=False)
    first.save(tmp_path, "source")
    second.save(tmp_path, "target")
    assert first.digest != second.digest
    for name, tokenizer in {"source": first, "target": second}.items():
        loaded = load_tokenizer(tmp_path, name)
        assert loaded.digest == tokenizer.digest
        assert loaded.encode_batch(CORPUS + AWKWARD) == tokenizer.encode_batch(CORPUS + AWKWARD)


@pytest.mark.parametrize("kind", ["words", "characters", "subwords"])
def test_text_that_looks_special_stays_text(kind):
    text = "<unk> <s> </s> <begin> <end> <|endoftext|>"
    tokenizer = train_tokenizer([text], TokenizerSettings(kind))
    ids = tokenizer.encode(text)
    assert not {tokenizer.unknown_id, tokenizer.begin_id, tokenizer.end_id} & set(ids)
    assert tokenizer.decode([tokenizer.begin_id, *ids, tokenizer.end_id]) == text


def test_a_stream_never_splits_a_character(pieces):
    stream = pieces.stream(after=pieces.encode("cat"))
    ids = pieces.encode("cat 🙂")[1:]
    assert [stream.push(token) for token in ids] == [" ", "", "", "", "🙂"]
    assert stream.flush() == ""
    assert pieces.decode(ids[:-1]).strip() == "\ufffd"


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: TokenizerSettings("bpe"), "subwords, words or characters"),
        (lambda: TokenizerSettings(size=-1), "size"),
        (lambda: TokenizerSettings(min_count=0), "min_count"),
        (lambda: Words.train(["a"], normalise="nfc"), "normalise"),
        (lambda: Words.train(["a b"], min_count=2), "empty vocabulary"),
        (lambda: Subwords.train(["a"], 100), "262 or more"),
        (lambda: Subwords.train([" \n"]), "no text"),
        (lambda: Words(["a"]).decode([-1]), "outside"),
        (lambda: Words(["a"]).decode([4]), "outside"),
    ],
)
def test_mistakes_are_named(attempt, message):
    with pytest.raises(UserError, match=message):
        attempt()


@pytest.mark.parametrize("file", ["vocabulary.json", "vocabulary.model"])
@pytest.mark.parametrize("kept", [0, 20])
def test_a_missing_or_damaged_tokenizer_is_named(pieces, tmp_path, file, kept):
    with pytest.raises(UserError, match="has no tokenizer"):
        load_tokenizer(tmp_path)
    pieces.save(tmp_path)
    (tmp_path / file).write_bytes((tmp_path / file).read_bytes()[:kept])
    with pytest.raises(UserError, match="damaged"):
        load_tokenizer(tmp_path)


@seeded
@given(text=st.text() | st.text(" \n\t'sa1.é") | st.sampled_from(AWKWARD))
def test_gpt2_equals_transformers(gpt2, their_gpt2, text):
    assert gpt2.encode(text) == their_gpt2.encode(text, split_special_tokens=True)
    assert gpt2.decode(gpt2.encode(text)) == text


def test_gpt2_equals_transformers_on_a_book(gpt2, their_gpt2, real_data):
    text = (real_data / "timemachine/timemachine.txt").read_text(encoding="utf-8")
    assert gpt2.encode(text) == their_gpt2.encode(text)


def test_gpt2s_end_token_in_a_text_stays_text(gpt2):
    assert (gpt2.size, gpt2.begin_id, gpt2.end_id) == (50257, 50256, 50256)
    ids = gpt2.encode("a<|endoftext|>b")
    assert gpt2.end_id not in ids
    assert gpt2.decode(ids) == "a<|endoftext|>b"


@pytest.mark.parametrize("files", [["vocab.json", "merges.txt"], ["tokenizer.json"]])
def test_gpt2_travels_in_either_form(transformers, gpt2, gpt2_folder, tmp_path, files):
    for file in files:
        shutil.copy(f"{gpt2_folder}/{file}", tmp_path)
    load_tokenizer(tmp_path).save(tmp_path / "export")
    expected = gpt2.encode_batch(AWKWARD)
    assert load_tokenizer(tmp_path / "export").encode_batch(AWKWARD) == expected
    assert transformers.GPT2Tokenizer.from_pretrained(tmp_path / "export")(AWKWARD).input_ids == expected


def test_gpt2_with_added_tokens(transformers, gpt2_folder, tmp_path):
    theirs = transformers.GPT2Tokenizer.from_pretrained(gpt2_folder)
    theirs.add_special_tokens({"pad_token": "[PAD]"})
    theirs.add_tokens(["glassgrad"])
    theirs.save_pretrained(tmp_path)
    ours = load_tokenizer(tmp_path)
    assert ours.size == len(theirs)
    assert ours.encode("I use glassgrad daily") == theirs.encode("I use glassgrad daily")
    assert ours.decode(ours.encode("glassgrad [PAD]")) == "glassgrad [PAD]"


def test_another_family_of_tokenizer_is_refused(write, tmp_path):
    write("tokenizer.json", json.dumps({"pre_tokenizer": {"type": "BertPreTokenizer"}}))
    with pytest.raises(UserError, match="GPT-2's kind"):
        load_tokenizer(tmp_path)
