"""Words and characters: split the text, and look each part up in a table."""

import json
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Self

import regex

from glassgrad import UserError
from glassgrad.plugins.models.tokenizers.base import END, UNKNOWN, Tokenizer

_PUNCTUATION = regex.compile(r"(?=[,.!?])")
_LETTERS = regex.compile(r"[\p{L}\p{M}]+")

# `punctuation` and `letters` are those of Dive into Deep Learning, for translation and for The Time Machine.
WORD_SPLITTERS: dict[str, Callable[[str], list[str]]] = {
    "none": str.split,
    "punctuation": lambda text: _PUNCTUATION.sub(" ", text.lower()).split(),
    "letters": lambda text: _LETTERS.findall(text.lower()),
}


class _Lookup(Tokenizer):
    def __init__(self, tokens: Sequence[str], unknown: str, joiner: str) -> None:
        self.tokens = list(tokens)
        self._ids = {token: index for index, token in enumerate(tokens, start=END + 1)}
        unknown_piece, *pieces = ((joiner + token).encode() for token in (unknown, *tokens))
        self.pieces = [unknown_piece, b"", b"", *pieces]
        self.leading_space = bool(joiner)

    @abstractmethod
    def split(self, text: str) -> Iterable[str]:
        """The tokens of `text`, known or not."""

    def encode(self, text: str) -> list[int]:
        look_up = self._ids.get
        return [look_up(token, UNKNOWN) for token in self.split(text)]

    def _commonest(self, texts: Iterable[str], size: int | None, min_count: int) -> list[str]:
        counts: Counter[str] = Counter()
        for text in texts:
            counts.update(self.split(text))
        kept = [token for token, count in counts.items() if count >= min_count]
        if not kept:
            raise UserError(f"the text gives an empty vocabulary, with min_count={min_count}")
        kept.sort(key=lambda token: (-counts[token], token))
        return kept if size is None else kept[: size - (END + 1)]

    def _json(self, name: str, **fields: str) -> dict[str, bytes]:
        return {f"{name}.json": json.dumps({**fields, "tokens": self.tokens}, ensure_ascii=False).encode()}


class Words(_Lookup):
    """One id for each word. Decoding joins words with spaces, and writes an unknown one as `<unk>`.

    `normalise` is `punctuation` (lower case, with `,.!?` split off), `letters` (lower case,
    everything but letters dropped) or `none` (split at white space).
    """

    def __init__(self, tokens: Sequence[str], normalise: str = "punctuation") -> None:
        if normalise not in WORD_SPLITTERS:
            raise UserError(f"normalise must be one of {', '.join(WORD_SPLITTERS)}, not {normalise!r}")
        super().__init__(tokens, unknown="<unk>", joiner=" ")
        self.normalise = normalise

    @classmethod
    def train(
        cls, texts: Iterable[str], size: int | None = None, min_count: int = 1, normalise: str = "punctuation"
    ) -> Self:
        """Keep the words seen `min_count` times or more, commonest first, up to `size` ids."""
        return cls(cls([], normalise)._commonest(texts, size, min_count), normalise)

    def split(self, text: str) -> list[str]:
        return WORD_SPLITTERS[self.normalise](text)

    def files(self, name: str) -> dict[str, bytes]:
        return self._json(name, kind="words", normalise=self.normalise)


class Characters(_Lookup):
    """One id for each character. One that training never saw decodes as U+FFFD."""

    def __init__(self, tokens: Sequence[str]) -> None:
        super().__init__(tokens, unknown="\ufffd", joiner="")

    @classmethod
    def train(cls, texts: Iterable[str], size: int | None = None, min_count: int = 1) -> Self:
        """Keep the characters seen `min_count` times or more, commonest first, up to `size` ids."""
        return cls(cls([])._commonest(texts, size, min_count))

    def split(self, text: str) -> str:
        return text

    def files(self, name: str) -> dict[str, bytes]:
        return self._json(name, kind="characters")
