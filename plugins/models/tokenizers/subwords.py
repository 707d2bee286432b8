"""Subwords: byte-pair encoding by SentencePiece, set up so that decoding gives back the exact text."""

import io
import json
from collections import Counter
from collections.abc import Iterable
from typing import Self

from glassgrad import UserError
from glassgrad.plugins.models.tokenizers.base import BEGIN, END, UNKNOWN, Tokenizer

DEFAULT_SIZE = 8000
_FIXED_IDS = END + 1 + 256 + 1  # the special ids, every byte, and the newline
_SPACE_MARK = "\u2581"  # how SentencePiece writes a space
_SAMPLE_CHARACTERS = 16_000_000
_SAMPLE_LINE = 1000  # characters; the trainer skips lines of over 4,192 bytes


class Subwords(Tokenizer):
    """Keeps case, spaces and newlines in any script. A character with no id is spelled in bytes.

    With `leading_space`, a text is encoded as if a space came before it, so that the first word
    of a sentence has the ids that it has elsewhere.
    """

    def __init__(self, model: bytes, leading_space: bool = True) -> None:
        import sentencepiece

        self._model = model
        self._processor = sentencepiece.SentencePieceProcessor()
        self._processor.load_from_serialized_proto(model)
        self.leading_space = leading_space
        self.pieces = [self._bytes_of(token) for token in range(self._processor.get_piece_size())]
        self._mark_ids = [self._processor.piece_to_id(f"<0x{byte:02X}>") for byte in _SPACE_MARK.encode()]

    @classmethod
    def train(cls, texts: Iterable[str], size: int | None = None, leading_space: bool = True) -> Self:
        """Learn at most `size` ids. A small corpus gives fewer; the same corpus gives the same ones."""
        import sentencepiece

        size = size or DEFAULT_SIZE
        if size < _FIXED_IDS + 2:
            raise UserError(f"a subword vocabulary needs a size of {_FIXED_IDS + 2} or more, not {size}")
        lines = _even_sample(texts, prefix=" " if leading_space else "")
        # Where the script has more characters than fit, the rarer ones are left to be spelled in bytes.
        counts = Counter("".join(lines))
        rare = {ord(character): None for character, _ in counts.most_common()[size - _FIXED_IDS - 1 :]}
        lines = [line.translate(rare) for line in lines] if rare else lines
        if not any(map(str.strip, lines)):
            raise UserError("there is no text to learn subwords from")
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=model,
            model_type="bpe",
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=1.0,
            byte_fallback=True,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            allow_whitespace_only_pieces=True,
            add_dummy_prefix=False,
            user_defined_symbols=["\n"],
            unk_id=UNKNOWN,
            bos_id=BEGIN,
            eos_id=END,
            minloglevel=2,
        )
        return cls(model.getvalue(), leading_space)

    def encode(self, text: str) -> list[int]:
        # The user's own U+2581 would come back as a space, so it is spelled in bytes.
        first, *rest = map(self._processor.encode, self._as_input(text).split(_SPACE_MARK.encode()))
        return first + [token for part in rest for token in self._mark_ids + part]

    def encode_batch(self, texts: Iterable[str]) -> list[list[int]]:
        texts = list(texts)
        rows = self._processor.encode(list(map(self._as_input, texts)))  # on every core
        return [self.encode(text) if _SPACE_MARK in text else row for text, row in zip(texts, rows)]

    def files(self, name: str) -> dict[str, bytes]:
        fields = {"kind": "subwords", "leading_space": self.leading_space}
        return {f"{name}.json": json.dumps(fields).encode(), f"{name}.model": self._model}

    def _as_input(self, text: str) -> bytes:
        spaced = " " + text if text and self.leading_space else text
        return spaced.encode(errors="replace")  # a command line can hold lone surrogates

    def _bytes_of(self, token: int) -> bytes:
        piece = self._processor.id_to_piece(token)
        if self._processor.is_byte(token):
            return bytes.fromhex(piece[3:5])
        return b"" if token in (UNKNOWN, BEGIN, END) else piece.replace(_SPACE_MARK, " ").encode()


def _even_sample(texts: Iterable[str], prefix: str) -> list[str]:
    """Lines from all through the corpus, in bounded memory: each time it is full, every other one goes."""
    lines = (
        prefix + line[start : start + _SAMPLE_LINE]
        for text in texts
        for line in text.split("\n")
        for start in range(0, len(line), _SAMPLE_LINE)
    )
    kept: list[str] = []
    stride, characters = 1, 0
    for index, line in enumerate(lines):
        # Two lines at a time, or a corpus that alternates between two languages would lose one of them.
        if index // 2 % stride == 0:
            kept.append(line)
            characters += len(line)
            if characters > _SAMPLE_CHARACTERS:
                kept = [line for place, line in enumerate(kept) if place // 2 % 2 == 0]
                stride, characters = stride * 2, sum(map(len, kept))
    return kept
