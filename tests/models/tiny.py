"""Tiny models with random weights, in a few shapes so that compiled kernels are shared between tests."""

import numpy as np

from glassgrad.plugins.models.lm import LanguageModel
from glassgrad.plugins.models.tokenizers import Characters
from glassgrad.plugins.models.transformer import Transformer

LETTERS = Characters(list("abcdefghijklm \n"))
SHAPE = {"width": 16, "heads": 2, "hidden": 24}


def scramble(model, seed=0, scale=0.3):
    """Move every parameter off its initial value, so that no zero bias or unit gain hides a mistake."""
    rng = np.random.default_rng(seed)
    weights = model.state_dict()
    for name, values in weights.items():
        is_gain = name.endswith("norm.weight")
        weights[name] = (is_gain + scale * rng.standard_normal(values.shape)).astype(np.float32)
    model.load_state_dict(weights)
    return model


def translator(tokenizer=LETTERS, seed=0, **options):
    return scramble(Transformer.for_tokenizers(tokenizer, tokenizer, **SHAPE | options), seed)


def language_model(tokenizer=LETTERS, seed=0, **options):
    return scramble(
        LanguageModel.for_tokenizer(tokenizer, **SHAPE | {"blocks": 2, "context": 16} | options), seed
    )


def random_ids(lengths, seed=0):
    """Any ids at all, the special ones and 0 among them."""
    rng = np.random.default_rng(seed)
    return [rng.integers(0, LETTERS.size, length).tolist() for length in lengths]


def gradients(model):
    return {name: p.grad.numpy() for name, p in model.named_parameters() if p.requires_grad}


def assert_all_close(ours, theirs, atol=2e-5):
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-3, atol=atol, err_msg=name)
