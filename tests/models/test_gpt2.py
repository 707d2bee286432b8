"""GPT-2 against transformers: config fields, weight files, LoRA, export, and the published model."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from models.tiny import scramble
from safetensors.numpy import load_file, save_file

import glassgrad as gg
from glassgrad.plugins.models.gpt2 import ACTIVATIONS

IDS = np.random.default_rng(0).integers(0, 257, (2, 12))
PUBLISHED = "openai-community/gpt2"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "theirs"


@pytest.fixture
def make(torch, transformers, folder):
    """Save a tiny random GPT-2 with transformers, with a tokenizer of single bytes, and return it."""

    def make(dtype="float32", shard="1GB", **fields):
        from tokenizers.pre_tokenizers import ByteLevel

        torch.manual_seed(0)
        shape = {"vocab_size": 257, "n_positions": 16, "n_embd": 16, "n_head": 2, "n_layer": 2}
        config = transformers.GPT2Config(**shape | fields, bos_token_id=256, eos_token_id=256)
        model = transformers.GPT2LMHeadModel(config).eval().requires_grad_(False)
        for parameter in model.parameters():
            parameter += 0.4 * torch.randn_like(parameter)
        model.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size=shard)
        vocabulary = {token: i for i, token in enumerate([*sorted(ByteLevel.alphabet()), "<|endoftext|>"])}
        transformers.GPT2Tokenizer(vocab=vocabulary, merges=[]).save_pretrained(folder)
        return model.float()

    return make


@pytest.fixture
def assert_same_logits(torch):
    def check(ours, theirs, ids=IDS, atol=2e-5):
        with torch.no_grad():
            expected = theirs(torch.tensor(ids)).logits.numpy()
        np.testing.assert_allclose(gg.compile(ours)(ids).numpy(), expected, rtol=0, atol=atol)

    return check


def rewrite_weights(folder, change):
    save_file(change(load_file(folder / "model.safetensors")), folder / "model.safetensors")


def rewrite_config(folder, **fields):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | fields))


@pytest.mark.parametrize(
    "fields",
    [{"activation_function": name} for name in ACTIVATIONS]
    + [{"n_inner": 24}, {"layer_norm_epsilon": 0.1}, {"tie_word_embeddings": False}, {"vocab_size": 320}],
    ids=str,
)
def test_config_fields_are_honoured(make, folder, assert_same_logits, fields):
    theirs = make(**fields)
    assert_same_logits(gg.load(folder, backend="numpy"), theirs)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("activation_function", "quick_gelu"),
        ("scale_attn_weights", False),
        ("scale_attn_by_inverse_layer_idx", True),
        ("add_cross_attention", True),
        ("pruned_heads", {"0": [1]}),
    ],
)
def test_or_refused_by_name(make, folder, field, value):
    make()
    rewrite_config(folder, **{field: value})
    with pytest.raises(gg.UserError, match=field):
        gg.load(folder)


@pytest.mark.parametrize("form", [{"dtype": "float16"}, {"dtype": "bfloat16"}, {"shard": "8KB"}], ids=str)
def test_half_precision_and_shards(make, folder, assert_same_logits, form):
    theirs = make(**form)
    assert ("shard" in form) == (len(list(folder.glob("*.safetensors"))) > 1)
    assert_same_logits(gg.load(folder), theirs)


WTE = "transformer.wte.weight"
VALID_FILES = {
    "no prefix": lambda w: {name.removeprefix("transformer."): values for name, values in w.items()},
    "mask buffers": lambda w: (
        w
        | {"transformer.h.0.attn.bias": np.ones((1, 1, 16, 16), bool), "h.1.attn.masked_bias": np.array(-1e4)}
    ),
    "tied head stored too": lambda w: w | {"lm_head.weight": w[WTE]},
    "only the head stored": lambda w: {"lm_head.weight": w.pop(WTE)} | w,
}
BAD_FILES = {
    r"lacks the weight h\.1\.mlp\.c_fc\.bias": lambda w: {
        n: v for n, v in w.items() if "1.mlp.c_fc.b" not in n
    },
    r"h\.2\.ln_1\.bias": lambda w: w | {"h.2.ln_1.bias": np.zeros(16, np.float32)},
    r"wte\.weight is \[200, 16\]": lambda w: w | {WTE: w[WTE][:200]},
    "tie_word_embeddings": lambda w: w | {"lm_head.weight": w[WTE] + 1},
}


@pytest.mark.parametrize("kind", VALID_FILES)
def test_valid_weight_files(make, folder, assert_same_logits, kind):
    theirs = make()
    rewrite_weights(folder, VALID_FILES[kind])
    assert_same_logits(gg.load(folder), theirs)


@pytest.mark.parametrize("message", BAD_FILES)
def test_wrong_weights_fail_by_name(make, folder, message):
    make()
    rewrite_weights(folder, BAD_FILES[message])
    with pytest.raises(gg.UserError, match=message):
        gg.load(folder)


def test_files_that_are_not_weights_say_what_they_are(make, folder):
    make()
    weights = folder / "model.safetensors"
    pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 548105171\n"
    for content, message in [
        (weights.read_bytes()[:-100], "cut off"),
        (b"", "cut off"),
        (pointer, "LFS pointer"),
    ]:
        weights.write_bytes(content)
        with pytest.raises(gg.UserError, match=message):
            gg.load(folder)
    weights.rename(folder / "pytorch_model.bin")
    with pytest.raises(gg.UserError, match="pickled"):
        gg.load(folder)


def test_a_missing_shard_and_another_architecture_are_named(make, folder):
    make(shard="8KB")
    shard = next(folder.glob("model-00002-*"))
    shard.unlink()
    with pytest.raises(gg.UserError, match=shard.name):
        gg.load(folder)
    rewrite_config(folder, model_type="llama")
    with pytest.raises(gg.UserError, match="a llama model"):
        gg.load(folder)


def test_a_name_that_the_hub_lacks_gets_one_line(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        settings = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path)}
        inherited = {k: v for k, v in os.environ.items() if not re.search("^hf_|_proxy$", k.lower())}
        script = "import glassgrad as gg\ntry: gg.load('nobody/nothing')\nexcept gg.UserError as e: print(e)"
        said = subprocess.check_output([sys.executable, "-c", script], env=inherited | settings, cwd=tmp_path)
        hub.shutdown()
    (line,) = said.decode().splitlines()
    assert line.startswith("nobody/nothing is not a folder here") and "404" in line


def losses_of(model, batch, steps, **settings):
    optimiser = gg.optim.AdamW([p for p in model.parameters() if p.requires_grad], **settings)

    @gg.compile
    def step(batch):
        optimiser.zero_grad()
        loss = model.loss(batch)
        loss.backward()
        optimiser.step()
        return loss

    return [step(batch).item() for _ in range(steps)]


def test_lora_starts_as_the_base_and_trains_only_its_adapters(make, folder, assert_same_logits):
    theirs = make()
    model = gg.load(folder).set_options(lora_rank=2)
    assert_same_logits(model, theirs)
    before = model.state_dict()
    losses = losses_of(model, model.batch(IDS), 5, lr=0.02)
    changed = {name for name, values in model.state_dict().items() if (values != before[name]).any()}
    assert changed == {name for name in before if ".lora_" in name} and len(changed) == 16
    assert losses[-1] < losses[0]


@pytest.mark.parametrize("tied", [True, False])
def test_export_merges_lora_and_loads_in_transformers(
    make, folder, tmp_path, transformers, assert_same_logits, tied
):
    make(tie_word_embeddings=tied, activation_function="gelu", n_inner=24)
    scramble(gg.load(folder).set_options(lora_rank=2, lora_alpha=3.0)).save(tmp_path / "ours")
    shutil.rmtree(folder)
    model = gg.load(tmp_path / "ours")
    model.export_hf(tmp_path / "out")
    theirs, report = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path / "out", output_loading_info=True
    )
    assert not any(report.values())
    assert_same_logits(gg.load(tmp_path / "out"), theirs)
    for rank in (2, 4, 0):
        assert_same_logits(model.set_options(lora_rank=rank), theirs)
    assert all(parameter.requires_grad for parameter in model.parameters())
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "out").encode(
        "Où?"
    ) == model.tokenizer.encode("Où?")
    with pytest.raises(gg.UserError, match="not an empty folder"):
        model.export_hf(tmp_path / "ours")


def test_export_refuses_what_transformers_would_compute_differently(make, folder, tmp_path):
    make()
    base = gg.load(folder)
    model = type(base).for_tokenizer(base.tokenizer, width=16, heads=2, blocks=1, window=4)
    with pytest.raises(gg.UserError, match="window=4"):
        model.export_hf(tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_set_options_reaches_every_dropout(make, folder, assert_same_logits):
    theirs = make()
    model = gg.load(folder).train()
    assert (model(IDS).numpy() != model(IDS).numpy()).any()
    assert_same_logits(model.set_options(dropout=0.0), theirs)


def test_options_that_the_weights_depend_on_cannot_change(make, folder):
    make()
    with pytest.raises(gg.UserError, match="heads cannot be 4"):
        gg.load(folder).set_options(heads=4)


@pytest.fixture
def published(real_data):
    """GPT-2 124M. Like the public data sets, it is a download, so it is tested where they are."""
    return gg.load(PUBLISHED)


def test_published_logits_and_greedy_text(published, transformers, assert_same_logits):
    theirs = transformers.AutoModelForCausalLM.from_pretrained(PUBLISHED)
    tokenizer = transformers.AutoTokenizer.from_pretrained(PUBLISHED)
    inputs = tokenizer("Hello, I'm a language model, and", return_tensors="pt")
    assert_same_logits(published, theirs, inputs.input_ids.numpy(), atol=1e-3)
    expected = tokenizer.decode(theirs.generate(**inputs, max_new_tokens=20, do_sample=False)[0])
    assert published.generate("Hello, I'm a language model, and", tokens=20, temperature=0) == expected


def test_the_ten_losses_that_llm_c_publishes(published, real_data):
    reference = json.loads((real_data / "gpt2_ten_steps.json").read_text())
    model = published.set_options(dropout=0.0).train()
    batch = model.batch([reference["tokens"][start : start + 65] for start in range(0, 256, 64)])
    losses = losses_of(model, batch, 10, lr=1e-4, weight_decay=0.01)
    np.testing.assert_allclose(losses, reference["published_by_llm_c"], rtol=0, atol=2e-3)
