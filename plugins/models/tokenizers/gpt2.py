"""GPT-2's byte-level BPE, run by tiktoken from the files of a Hugging Face folder."""

import json
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

from glassgrad.plugins.models.tokenizers.base import Tokenizer

_END_OF_TEXT = "<|endoftext|>"
_PATTERN = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s++$|\s+(?!\S)|\s"

# The files write a byte that is blank or unprintable as the next character from U+0100 on.
_HIDDEN_BYTES = [byte for byte in range(256) if byte == ord(" ") or not chr(byte).isprintable()]
_TO_LATIN_1 = dict(enumerate(_HIDDEN_BYTES, start=0x100))


class GPT2Tokenizer(Tokenizer):
    """Gives the ids that transformers gives, except that `<|endoftext|>` in a text stays text.

    It keeps the files that it was made from, and saves them unchanged.
    """

    FILES = (
        "vocab.json",
        "merges.txt",
        "tokenizer.json",
        "tokenizer_config.json",
        "added_tokens.json",
        "special_tokens_map.json",
    )
    unknown_id = None

    def __init__(self, files: dict[str, bytes]) -> None:
        import tiktoken

        self._files = files
        config = json.loads(files.get("tokenizer_config.json", b"{}"))
        vocabulary, merges, added = _tables(files, config)
        ids = vocabulary | {token["content"]: token["id"] for token in added}
        self.begin_id, self.end_id = (ids[_content(config.get(key))] for key in ("bos_token", "eos_token"))
        self.leading_space = bool(config.get("add_prefix_space"))

        # tiktoken merges in order of id, so that must be the order of the merges.
        merged = [vocabulary[left + right] for left, right in merges]
        if any(earlier > later for earlier, later in pairwise(merged)):
            raise ValueError("its ids are not in the order of its merges")
        mergeable = set(merged)
        ranks = {
            token.translate(_TO_LATIN_1).encode("latin-1"): index
            for token, index in vocabulary.items()
            if len(token) == 1 or index in mergeable
        }
        if sum(len(piece) == 1 for piece in ranks) != 256:
            raise ValueError("it lacks an id for some bytes")
        self._added_words = {token["content"]: token["id"] for token in added if not token.get("special")}
        self._encoding = tiktoken.Encoding(
            "gpt2", pat_str=_PATTERN, mergeable_ranks=ranks, special_tokens=self._added_words
        )
        pieces = {index: piece for piece, index in ranks.items()}
        pieces |= {index: word.encode() for word, index in self._added_words.items()}
        self.pieces = [pieces.get(index, b"") for index in range(max(ids.values()) + 1)]

    @classmethod
    def from_folder(cls, folder: Path) -> Self:
        """Read `tokenizer.json`, or `vocab.json` with `merges.txt`."""
        return cls({name: (folder / name).read_bytes() for name in cls.FILES if (folder / name).is_file()})

    def encode(self, text: str) -> list[int]:
        if self.leading_space and text and not text.startswith(" "):
            text = " " + text
        return self._encoding.encode(text, allowed_special="all", disallowed_special=())

    def files(self, name: str) -> dict[str, bytes]:
        return self._files


def _content(token: str | dict[str, Any] | None) -> str:
    return token["content"] if isinstance(token, dict) else token or _END_OF_TEXT


def _tables(
    files: dict[str, bytes], config: dict[str, Any]
) -> tuple[dict[str, int], list[list[str]], list[dict[str, Any]]]:
    """The vocabulary, the merges and the added tokens, from either form of the files."""
    if "tokenizer.json" in files:
        whole = json.loads(files["tokenizer.json"])
        splitter = whole.get("pre_tokenizer") or {}
        if whole.get("normalizer") or splitter.get("type") != "ByteLevel":
            raise ValueError("it is not a byte-level BPE of GPT-2's kind")
        merges = [merge.split(" ") if isinstance(merge, str) else merge for merge in whole["model"]["merges"]]
        return whole["model"]["vocab"], merges, whole.get("added_tokens", [])
    lines = files["merges.txt"].decode().splitlines()
    merges = [line.split(" ") for line in lines if line and not line.startswith("#version")]
    described = config.get("added_tokens_decoder", {})
    added = [{**token, "id": int(index)} for index, token in described.items()] or [
        {"content": content, "id": index, "special": True}
        for content, index in json.loads(files.get("added_tokens.json", b"{}")).items()
    ]
    return json.loads(files["vocab.json"]), merges, added
