"""The recipes on their real data: the quick ones in full, the others in a short form."""

import json
import math
import re
from pathlib import Path

import pytest

import glassgrad as gg

pytestmark = pytest.mark.usefixtures("real_data")


def result():
    return json.loads(Path("run/result.json").read_bytes())


def test_translation(train, spawn):
    train("experiment=translation")
    assert result()["steps"] == 120 and result()["train_loss"] <= 0.395
    out, _ = spawn("translate", "run").communicate("go .\ni lost .\ni'm home .\n")
    assert out.splitlines() == ["va !", "j'ai perdu .", "je suis chez moi ."]


def test_time_machine(train, glassgrad, real_data):
    finished = train("experiment=time_machine")
    assert result()["steps"] == 140 and 0.0222 <= result()["val_loss"] <= 0.04
    assert float(re.search(r"arena of ([\d.]+) MB", finished.err)[1]) <= 40
    book = re.findall("[a-z]+", (real_data / "timemachine/timemachine.txt").read_text("utf-8").lower())
    greedy = ["--prompt", "the time machine", "--tokens", "50", "--temperature", "0"]
    assert glassgrad("generate", "run/last", *greedy).out.split() == book[:53]


def test_shakespeare_fast(train):
    train("experiment=shakespeare_fast", "seed=3")
    assert result()["val_loss"] <= 1.898


def test_mnist(train, glassgrad, real_data):
    train("experiment=mnist")
    assert result()["steps"] == 5000 and result()["scored_on"] == "test" and result()["accuracy"] >= 0.955
    scored = glassgrad("evaluate", "run", "--data", real_data / "mnist", "--json")
    assert json.loads(scored.out)["accuracy"] == result()["accuracy"]


@pytest.mark.parametrize(
    "recipe", ["mnist_wide", "time_machine_char", "shakespeare_char", "multi30k", "tatoeba"]
)
def test_a_short_form_learns(recipe, train):
    train(
        f"experiment={recipe}",
        "train.steps=16",
        "train.batch_size=16",
        "train.eval_batches=1",
        "score.beam=2",
    )
    config = gg.load("run").config
    choices = next(
        getattr(config, key) for key in ("classes", "vocab_size", "target_vocab_size") if hasattr(config, key)
    )
    assert result()["val_loss"] < math.log(choices)


def test_gpt2_with_lora_exports_to_transformers(train, glassgrad, transformers):
    short = ["train.steps=2", "train.batch_size=1", "train.eval_batches=1", "sample.tokens=2"]
    train("experiment=gpt2", "model.lora_rank=4", *short)
    assert result()["val_loss"] < 6
    glassgrad("export", "run", "out", "--format", "hf")
    ours = glassgrad("generate", "run", "--prompt", "ROMEO:", "--tokens", "5", "--temperature", "0").out
    tokenizer = transformers.AutoTokenizer.from_pretrained("out")
    model = transformers.AutoModelForCausalLM.from_pretrained("out")
    ids = model.generate(**tokenizer("ROMEO:", return_tensors="pt"), max_new_tokens=5, do_sample=False)
    assert ours == tokenizer.decode(ids[0]) + "\n"
