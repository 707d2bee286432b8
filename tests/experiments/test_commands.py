"""The command words, on models that the same command trained."""

import json
import math
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import sacrebleu
from PIL import Image

import glassgrad as gg
from glassgrad.experiments.console import log
from glassgrad.experiments.data import DigitSettings, PairSettings, load_digits, read_pairs
from glassgrad.plugins.models.lm import LanguageModel


def result(run="run"):
    return json.loads(Path(run, "result.json").read_bytes())


def test_translate_and_evaluate(train, glassgrad, tiny_translator):
    finished = train(*tiny_translator, "train.steps=150", "optim.lr=0.01")
    assert "built-in sample of model-written" in finished.err and "| glassgrad translate run" in finished.out

    own = json.loads(glassgrad("evaluate", "run", "--json").out)
    assert own["loss"] == pytest.approx(result()["val_loss"])
    assert (own["bleu"], own["chrf"]) == (result()["bleu"], result()["chrf"])

    sources, references = zip(*list(read_pairs(PairSettings()))[::50])
    Path("in.txt").write_text("\n".join(sources), encoding="utf-8")
    Path("pairs.tsv").write_text(
        "".join(f"{a}\t{b}\n" for a, b in zip(sources, references)), encoding="utf-8"
    )
    lines = glassgrad("translate", "run", "in.txt", "--beam", "3").out.splitlines()
    scored = json.loads(glassgrad("evaluate", "run", "--data", "pairs.tsv", "--beam", "3", "--json").out)
    assert 0 < scored["bleu"] == pytest.approx(sacrebleu.corpus_bleu(lines, [references]).score)
    assert scored["chrf"] == pytest.approx(sacrebleu.corpus_chrf(lines, [references]).score)
    assert "tok:13a" in scored["bleu_signature"]

    untidy = f"\ufeff{sources[0]}\r\n\r\n  \n{sources[1]}".encode()
    piped = glassgrad("translate", "run", "--beam", "3", stdin=untidy).out
    assert piped.splitlines() == [lines[0], "", "", lines[1]]
    assert glassgrad("translate", "run").out == ""
    assert "warning" in glassgrad("translate", "run", "--max-tokens", "1", stdin=untidy).err
    assert "--encoding" in glassgrad("translate", "run", stdin="café".encode("cp1252"), check=False).error
    Path("old.txt").write_text("café\tcafé", encoding="cp1252")
    for reading in (["translate", "run"], ["evaluate", "run", "--data"]):
        assert "--encoding" in glassgrad(*reading, "old.txt", check=False).error
    Path("open.csv").write_text('a,"b\nc,d\n')
    assert (
        "--quotes" in glassgrad("evaluate", "run", "--data", "open.csv", "--separator=,", check=False).error
    )
    glassgrad("evaluate", "run", "--data", "open.csv", "--separator=,", "--no-quotes")
    assert "cannot generate" in glassgrad("generate", "run", "--prompt", "a", check=False).error


def test_evaluate_reads_a_table_the_way_round_that_the_run_did(train, glassgrad, tiny_translator):
    pairs = list(read_pairs(PairSettings()))[::20]
    Path("p.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in pairs), encoding="utf-8")
    train(*tiny_translator, "data.path=p.tsv", "data.columns=[2,1]")
    inherited, backwards, forwards = (
        glassgrad("evaluate", "run", "--data", "p.tsv", *columns.split()).out
        for columns in ("", "--columns 2 1", "--columns 1 2")
    )
    assert inherited == backwards != forwards
    assert "cannot be fine-tuned" in glassgrad("model=gpt2", "model.pretrained=run", check=False).error


def test_generate_evaluate_and_export(train, glassgrad, tiny_lm):
    invitation = train(*tiny_lm, "train.steps=30").out.split("Try next:\n")[1].splitlines()[0]
    glassgrad(*shlex.split(invitation)[1:])

    prompt, greedy = "Où, I'm a=b ${lr} 1.10", ["--tokens", "40", "--temperature", "0"]
    expected = gg.load("run").generate(prompt, tokens=40, temperature=0)
    assert expected.startswith(prompt) and len(expected) > len(prompt)
    Path("prompt.txt").write_text(prompt + "\n", encoding="utf-8")
    assert glassgrad("generate", "run", "--prompt", prompt, *greedy).out == expected + "\n"
    assert glassgrad("generate", "run", "--file", "prompt.txt", *greedy).out == expected + "\n"
    rows = glassgrad("generate", "run", "--lines", "--json", *greedy, stdin=f"1\n{prompt}\n".encode()).out
    assert json.loads(rows.splitlines()[1]) == {"prompt": prompt, "continuation": expected[len(prompt) :]}
    refused = glassgrad("generate", "run", "--prompt", "1", "--top-p", "7", check=False)
    assert "top_p" in refused.error and refused.out == ""

    text = Path("text.txt").read_text()
    Path("tenth.txt").write_text(text[-math.ceil(len(text) / 10) :])
    scored = json.loads(glassgrad("evaluate", "run", "--data", "tenth.txt", "--json").out)
    assert scored["loss"] == pytest.approx(result()["val_loss"], rel=1e-5)
    assert scored["perplexity"] == pytest.approx(math.exp(scored["loss"]))

    Path("code").mkdir()
    shutil.copy("tenth.txt", "code/tenth.py")
    assert json.loads(glassgrad("evaluate", "run", "--data=code", "--pattern=*.py", "--json").out) == scored

    glassgrad("export", "run", "alone")
    assert "is taken" in glassgrad("export", "run", "alone", check=False).error
    shutil.rmtree("run")
    Path("text.txt").unlink()
    assert glassgrad("generate", "alone", "--prompt", prompt, *greedy).out == expected + "\n"
    assert "give --data" in glassgrad("evaluate", "alone", check=False).error


def test_a_message_waits_for_the_end_of_streamed_text(train, glassgrad, tiny_lm, monkeypatch):
    def stream(*_, **__):
        yield " two"
        log.info("Compiling.")
        yield " three"

    train(*tiny_lm, "train.steps=1")
    monkeypatch.setattr(LanguageModel, "stream", stream)
    monkeypatch.setattr(sys, "stderr", sys.stdout)  # as on a terminal
    assert glassgrad("generate", "run", "--prompt", "one").out == "one two three\nCompiling.\n"


def test_classify(train, glassgrad):
    assert "built-in sample" in train("model=mlp").err
    assert result()["accuracy"] > 0.85
    assert json.loads(glassgrad("evaluate", "run", "--json").out)["accuracy"] == result()["accuracy"]
    assert all(Image.open(f"run/{name}.png").width > 300 for name in ("confusion", "mistakes"))

    digits = load_digits(DigitSettings()).train[:20]
    names = [f"digit ({place}).png" for place in range(len(digits))]
    for name, image in zip(names, digits.images):
        Image.fromarray(255 - image).resize((140, 140)).save(name)
    rows = [json.loads(line) for line in glassgrad("classify", "run", *names, "--json").out.splitlines()]
    assert [row["image"] for row in rows] == names
    assert np.mean([row["label"] for row in rows] == digits.labels) >= 0.85
    assert "missing.png" in glassgrad("classify", "run", "missing.png", check=False).error


def test_a_missing_run_is_named(glassgrad):
    assert "nowhere is not a run" in glassgrad("resume", "nowhere", check=False).error
    assert "no/such/folder" in glassgrad("translate", "./no/such/folder", check=False).error


def test_own_pairs_with_an_overlong_one(train, tiny_translator):
    rows = [f"number {n}\tnuméro {n}\n" for n in range(40)]
    Path("my pairs (1).tsv").write_text("".join(["long " * 50 + "\tlong\n", *rows]), encoding="utf-8")
    finished = train(*tiny_translator, "data.path=my pairs (1).tsv", "data.first=30", "data.max_length=20")
    assert "over 20 tokens (data.max_length): 1." in finished.err and "built-in" not in finished.err
