"""GPT-2 (Radford et al. 2019): the language model with its settings, to and from Hugging Face folders."""

import re
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from glassgrad import UserError
from glassgrad.plugins.models import huggingface, lora
from glassgrad.plugins.models.lm import LanguageModel, LanguageModelConfig
from glassgrad.plugins.models.tokenizers import GPT2Tokenizer, Tokenizer, load_tokenizer


@dataclass(frozen=True, kw_only=True)
class GPT2Config(LanguageModelConfig):
    """The language model's options, with the values of GPT-2 124M."""

    vocab_size: int = 50257
    context: int = 1024
    blocks: int = 12
    width: int = 768
    heads: int = 12
    activation: str = "gelu_tanh"
    dropout: float = 0.1


# In each table the key is transformers' name, and the value ours.
FIELDS = {
    "vocab_size": "vocab_size",
    "n_positions": "context",
    "n_layer": "blocks",
    "n_embd": "width",
    "n_head": "heads",
    "n_inner": "hidden",
    "layer_norm_epsilon": "norm_eps",
    "resid_pdrop": "dropout",
    "attn_pdrop": "attention_dropout",
    "embd_pdrop": "embedding_dropout",
    "initializer_range": "init_std",
    "tie_word_embeddings": "tie_embeddings",
}
FIELD_ALIASES = {
    "max_position_embeddings": "context",
    "num_hidden_layers": "blocks",
    "hidden_size": "width",
    "num_attention_heads": "heads",
}
ACTIVATIONS = {
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_accurate": "gelu_tanh",
    "gelu": "gelu",
    "gelu_python": "gelu",
    "relu": "relu",
    "silu": "silu",
    "swish": "silu",
    "tanh": "tanh",
}
LAYERS = {
    "wte": "embedding",
    "wpe": "positions.table",
    "h": "decoder.blocks",
    "ln_1": "attention_norm",
    "attn.c_attn": "attention.qkv",
    "attn.c_proj": "attention.out",
    "ln_2": "feed_forward_norm",
    "mlp.c_fc": "feed_forward.up",
    "mlp.c_proj": "feed_forward.down",
    "ln_f": "decoder.norm",
    "lm_head": "head",
}

# What each side has only one value for; any other would change the maths.
THEY_MUST_HAVE = {
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "add_cross_attention": False,
    "pruned_heads": {},
    "quantization_config": None,
}
WE_MUST_HAVE = {
    "pre_norm": True,
    "norm": "layer",
    "positions": "learned",
    "bias": True,
    "window": None,
    "qk_norm": False,
}

MASK_BUFFER = re.compile(r"h\.\d+\.attn\.(masked_)?bias")  # older files store the causal mask
TRANSPOSED = re.compile(r"\.c_\w+\.weight$")  # transformers keeps these as [in, out]


class GPT2(LanguageModel):
    """Any size of GPT-2."""

    name = "gpt2"
    examples = [{"width": 32, "heads": 2, "blocks": 1, "context": 32}]
    Config = GPT2Config

    @classmethod
    def from_foreign(cls, source: str | PathLike[str]) -> Self | None:
        """Read a Hugging Face folder or hub name; `None` if `source` is neither."""
        description = huggingface.fetch(source, ["config.json"]) / "config.json"
        if not description.is_file() or "model_type" not in (fields := huggingface.read_json(description)):
            return None
        if fields["model_type"] != "gpt2":
            raise UserError(f"{source} is a {fields['model_type']} model; only the GPT-2 family can be read")
        model = cls(config_from(fields))
        folder = huggingface.fetch(source, [*huggingface.WEIGHT_FILES, *GPT2Tokenizer.FILES])
        model.load_assets(folder)
        model._read_weights(folder)
        return model.eval()

    def _read_weights(self, folder: Path) -> None:
        parameters = {their_name(name): parameter for name, parameter in self.named_parameters()}
        missing = set(parameters)
        for stored_name, stored in huggingface.read_weights(folder):
            name = stored_name.removeprefix("transformer.")
            if name == "lm_head.weight" and self.config.tie_embeddings:  # a file may hold either, or both
                name = "wte.weight"
            if MASK_BUFFER.fullmatch(name):
                continue
            if name not in parameters:
                raise UserError(
                    f"{folder} has the weight {stored_name}, which its config.json has no place for"
                )
            values = (stored.T if TRANSPOSED.search(name) else stored).astype(np.float32, copy=False)
            if values.shape != parameters[name].shape:
                raise UserError(
                    f"{folder}: {stored_name} is {list(stored.shape)}, which config.json does not fit"
                )
            if name not in missing and not np.array_equal(values, parameters[name].numpy()):
                raise UserError(f"{folder}: lm_head differs from wte, so set tie_word_embeddings to false")
            parameters[name].assign(values)  # not `adopt`: the backend's own memory is quicker to read
            missing.discard(name)
        if missing:
            more = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
            raise UserError(f"{folder} lacks the weight {min(missing)}{more}")

    def export_hf(self, folder: str | PathLike[str]) -> None:
        """Write a folder that transformers loads as `GPT2LMHeadModel`, with any adapters merged."""
        if not isinstance(self.tokenizer, GPT2Tokenizer):
            raise UserError("only a model with a GPT-2 tokenizer can be exported to transformers")
        if self.quantized():
            raise UserError("transformers cannot read quantised weights; export the original")
        fields = fields_from(self.config)
        fields |= {"bos_token_id": self.tokenizer.begin_id, "eos_token_id": self.tokenizer.end_id}
        weights = {}
        for name, values in lora.merged_weights(self).items():
            name = their_name(name)
            prefix = "" if name.startswith("lm_head") else "transformer."
            weights[prefix + name] = values.T if TRANSPOSED.search(name) else values
        huggingface.write_folder(Path(folder), fields, weights, self.tokenizer)


def pretrained_tokenizer(source: str | PathLike[str]) -> Tokenizer:
    """The tokenizer of a folder or hub name, without fetching any weights."""
    return load_tokenizer(huggingface.fetch(source, list(GPT2Tokenizer.FILES)))


def their_name(name: str) -> str:
    """transformers' name for one of our parameters."""
    for theirs, ours in LAYERS.items():
        name = re.sub(rf"(?<![^.]){re.escape(ours)}(?=\.)", theirs, name)
    return name


def config_from(fields: dict[str, Any]) -> GPT2Config:
    """Our config for the fields of a config.json. Each that changes the maths is honoured or refused."""
    for name, value in THEY_MUST_HAVE.items():
        if fields.get(name, value) != value:
            raise UserError(f"config.json has {name}={fields[name]!r}, which is not supported")
    if (activation := fields.get("activation_function", "gelu_new")) not in ACTIVATIONS:
        raise UserError(f"config.json has activation_function={activation!r}, which is not supported")
    options = {ours: fields[theirs] for theirs, ours in (FIELDS | FIELD_ALIASES).items() if theirs in fields}
    defaults: dict[str, Any] = {"attention_dropout": 0.1, "embedding_dropout": 0.1}  # not tied to resid_pdrop
    return GPT2Config(activation=ACTIVATIONS[activation], **defaults | options)


def fields_from(config: LanguageModelConfig) -> dict[str, Any]:
    """The fields of a config.json for our config."""
    for name, value in WE_MUST_HAVE.items():
        if getattr(config, name) != value:
            raise UserError(f"transformers' GPT-2 cannot have {name}={getattr(config, name)!r}")
    activations = [theirs for theirs, ours in ACTIVATIONS.items() if ours == config.activation]
    if not activations:
        raise UserError(f"transformers' GPT-2 cannot have activation={config.activation!r}")
    return {theirs: getattr(config, ours) for theirs, ours in FIELDS.items()} | {
        "model_type": "gpt2",
        "architectures": ["GPT2LMHeadModel"],
        "activation_function": activations[0],
        "attn_pdrop": config.attention_rate,
        "embd_pdrop": config.embedding_rate,
        "initializer_range": config.init_std or GPT2Config.init_std,
    }
