"""What the benchmarks of features, commands and serving work on: the same models for both sides, and text."""

import json
import warnings
from pathlib import Path
from typing import Any

import sentencepiece
import transformers

from glassgrad.experiments.data.public import fetch
from glassgrad.plugins.models.tokenizers import Subwords
from glassgrad.plugins.models.transformer import Transformer

GPT2 = "openai-community/gpt2"
VOCABULARY, WIDTH, HEADS, HIDDEN, BLOCKS = 6000, 200, 5, 600, 3


def text() -> str:
    """Tiny Shakespeare."""
    return fetch("tinyshakespeare", "input.txt").read_text("utf-8")


def lines(count: int) -> list[str]:
    """Its first lines of speech."""
    return [line for line in text().splitlines() if line and not line.endswith(":")][:count]


def hush() -> None:
    """No progress bars, and no warnings that random weights' translations are cut short."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    warnings.simplefilter("ignore")


def save_gpt2(folder: Path) -> None:
    """Write `gpt2`, which both sides read. By its name, they would also wait for the hub."""
    transformers.AutoModelForCausalLM.from_pretrained(GPT2).save_pretrained(folder / "gpt2")
    transformers.AutoTokenizer.from_pretrained(GPT2).save_pretrained(folder / "gpt2")


def save_translators(folder: Path) -> None:
    """Write `translator`, and a `marian` of its size and vocabulary.

    Random weights never end a sentence, so both write as many tokens as they are allowed.
    """
    tokenizer = Subwords.train([text()], VOCABULARY)
    sizes = {"width": WIDTH, "heads": HEADS, "hidden": HIDDEN, "share_embeddings": "all"}
    ours = Transformer.for_tokenizers(
        tokenizer, tokenizer, **sizes, encoder_blocks=BLOCKS, decoder_blocks=BLOCKS
    )
    ours.save(folder / "translator")

    pieces, vocabulary = str(folder / "translator" / "source.model"), folder / "vocab.json"
    names = sentencepiece.SentencePieceProcessor(pieces).id_to_piece(list(range(tokenizer.size)))
    vocabulary.write_text(json.dumps({name: i for i, name in enumerate([*names, "<pad>"])}), "utf-8")
    transformers.MarianTokenizer(pieces, pieces, str(vocabulary)).save_pretrained(folder / "marian")

    halves = {"layers": BLOCKS, "attention_heads": HEADS, "ffn_dim": HIDDEN}
    config: dict[str, Any] = {f"{x}_{key}": n for x in ("encoder", "decoder") for key, n in halves.items()}
    config |= {"vocab_size": tokenizer.size + 1, "d_model": WIDTH, "activation_function": "relu"}
    config |= dict.fromkeys(["pad_token_id", "decoder_start_token_id"], tokenizer.size)
    config |= dict.fromkeys(["eos_token_id", "forced_eos_token_id"], tokenizer.end_id)
    transformers.MarianMTModel(transformers.MarianConfig(**config)).save_pretrained(folder / "marian")
