"""Whole models give the loss and gradients of PyTorch's own layers with the same weights."""

import math

import numpy as np
import pytest
from models.tiny import LETTERS, assert_all_close, gradients, language_model, random_ids, scramble, translator

import glassgrad as gg
from glassgrad.plugins.models.mlp import MLP


@pytest.fixture
def oracle(torch):
    return lambda model: Oracle(torch, model)


class Oracle:
    """A copy of a model's weights, run by PyTorch one sequence at a time."""

    def __init__(self, torch, model):
        self.torch, self.F, self.config = torch, torch.nn.functional, model.config
        self.w = {name: torch.tensor(p.numpy(), requires_grad=True) for name, p in model.named_parameters()}

    def check(self, model, batch, expected):
        def step(model, batch):
            loss = model.loss(batch)
            loss.backward()
            return loss

        expected.backward()
        assert gg.compile(step)(model, batch).item() == pytest.approx(expected.item(), rel=1e-5)
        assert_all_close(gradients(model), {name: w.grad.numpy() for name, w in self.w.items()})

    def sinusoidal(self, x):
        length, width = x.shape
        table = [
            [(math.cos if i % 2 else math.sin)(p / 10000 ** ((i - i % 2) / width)) for i in range(width)]
            for p in range(length)
        ]
        return x * math.sqrt(width) + self.torch.tensor(table)

    def linear(self, name, x):
        return self.F.linear(x, self.w[f"{name}.weight"], self.w.get(f"{name}.bias"))

    def norm(self, name, x):
        if self.config.norm == "rms":
            return self.F.rms_norm(x, x.shape[-1:], self.w[f"{name}.weight"], 1e-5)
        return self.F.layer_norm(x, x.shape[-1:], self.w[f"{name}.weight"], self.w.get(f"{name}.bias"))

    def stack(self, name, depth, x, memory=None, hidden=None):
        """torch.nn's encoder or decoder layers. `hidden[i, j]` hides key j from query i."""
        nn, config = self.torch.nn, self.config
        kind = nn.TransformerEncoderLayer if memory is None else nn.TransformerDecoderLayer
        layer = kind(
            config.width, config.heads, config.hidden, 0.0, config.activation, norm_first=config.pre_norm
        )
        norms = ["attention_norm", *["cross_norm"] * (memory is not None), "feed_forward_norm"]
        names = {f"norm{place}.": [norm] for place, norm in enumerate(norms, 1)} | {
            "self_attn.in_proj_": ["attention.qkv"],
            "self_attn.out_proj.": ["attention.out"],
            "linear1.": ["feed_forward.up"],
            "linear2.": ["feed_forward.down"],
        }
        if memory is not None:
            names |= {
                "multihead_attn.in_proj_": ["cross.q", "cross.kv"],
                "multihead_attn.out_proj.": ["cross.out"],
            }
        for block in range(depth):
            weights = {
                theirs + part: self.torch.cat([self.w[f"{name}.blocks.{block}.{o}.{part}"] for o in ours])
                for theirs, ours in names.items()
                for part in ("weight", "bias")
            }
            inputs = (x, hidden) if memory is None else (x, memory, hidden)
            x = self.torch.func.functional_call(layer, weights, inputs, strict=True)
        return self.norm(f"{name}.norm", x) if config.pre_norm else x

    def future(self, length, window=None):
        distance = self.torch.arange(length)[:, None] - self.torch.arange(length)
        return (distance < 0) | (distance >= (window or length))

    def loss(self, logits, labels):
        labels = self.torch.tensor([label for row in labels for label in row])
        return self.F.cross_entropy(
            self.torch.cat(logits), labels, label_smoothing=self.config.label_smoothing
        )


@pytest.mark.parametrize(
    "options",
    [
        {"pre_norm": False},
        {"pre_norm": True, "share_embeddings": "all", "label_smoothing": 0.1},
        {"pre_norm": True, "share_embeddings": "target"},
    ],
    ids=str,
)
def test_transformer(backend, oracle, options):
    model = translator(**options)
    sources, targets = random_ids([3, 9, 0, 5]), random_ids([7, 2, 4, 0], seed=1)
    o = oracle(model)
    target_table = o.w["target_embedding.weight"]
    source_table = o.w.get("source_embedding.weight", target_table)
    logits = []
    for source, target in zip(sources, targets):
        memory = o.stack("encoder", 2, o.sinusoidal(source_table[[*source, LETTERS.end_id]]))
        x = o.sinusoidal(target_table[[LETTERS.begin_id, *target]])
        x = o.stack("decoder", 2, x, memory, o.future(len(x)))
        logits.append(o.linear("head", x) if "head.weight" in o.w else x @ target_table.T)
    o.check(model, model.batch(sources, targets), o.loss(logits, [[*t, LETTERS.end_id] for t in targets]))


@pytest.mark.parametrize(
    "options",
    [
        {"positions": "learned"},
        {"positions": "learned", "window": 3, "label_smoothing": 0.1},
        {"positions": "sinusoidal", "pre_norm": False, "tie_embeddings": False, "activation": "relu"},
    ],
    ids=str,
)
def test_language_model(backend, oracle, options):
    model, windows = language_model(**options), random_ids([13, 6, 13])
    o = oracle(model)
    logits = []
    for window in windows:
        x = o.w["embedding.weight"][window[:-1]]
        x = (
            x + o.w["positions.table.weight"][: len(x)]
            if options["positions"] == "learned"
            else o.sinusoidal(x)
        )
        x = o.stack("decoder", 2, x, hidden=o.future(len(x), options.get("window")))
        logits.append(x @ o.w.get("head.weight", o.w["embedding.weight"]).T)
    o.check(model, model.batch(windows, rows=4), o.loss(logits, [window[1:] for window in windows]))


def test_rotary_positions_and_rms_norm(backend, oracle, transformers):
    llama = transformers.models.llama.modeling_llama
    rotary = llama.LlamaRotaryEmbedding(transformers.LlamaConfig(hidden_size=16, num_attention_heads=2))
    model = language_model(positions="rotary", norm="rms", bias=False, activation="silu")
    windows, o = np.array(random_ids([13] * 4)), oracle(model)
    x = o.w["embedding.weight"][windows[:, :-1]]
    for block in ("decoder.blocks.0", "decoder.blocks.1"):
        qkv = o.linear(f"{block}.attention.qkv", o.norm(f"{block}.attention_norm", x))
        q, k, v = qkv.unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        q, k = llama.apply_rotary_pos_emb(q, k, *rotary(x, o.torch.arange(12)[None]))
        mixed = o.F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + o.linear(f"{block}.attention.out", mixed.transpose(1, 2).flatten(2))
        hidden = o.linear(f"{block}.feed_forward.up", o.norm(f"{block}.feed_forward_norm", x))
        x = x + o.linear(f"{block}.feed_forward.down", o.F.silu(hidden))
    logits = o.linear("embedding", o.norm("decoder.norm", x))
    o.check(model, model.batch(windows), o.loss(list(logits), windows[:, 1:].tolist()))


def test_mlp(backend, oracle):
    model = scramble(MLP(MLP.Config(inputs=12, hidden=(8, 6), classes=4, label_smoothing=0.1)))
    images, labels = np.random.default_rng(0).integers(0, 256, (5, 3, 4), np.uint8), [0, 3, 1, 1, 2]
    o = oracle(model)
    x = o.torch.tensor(images).flatten(1) / 255
    logits = o.linear("head", o.linear("layers.1", o.linear("layers.0", x).relu()).relu())
    o.check(model, model.batch(images, labels, rows=8), o.loss([logits], [labels]))
    np.testing.assert_allclose(model.probabilities(images), logits.softmax(-1).detach().numpy(), atol=1e-6)
